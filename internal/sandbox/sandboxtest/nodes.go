package sandboxtest

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// Nodes gives a namespace Nodes of its own for the rest of the test, named after it. It also starts the
// cluster's garbage collection and namespace deletion, which then run for every test that shares it.
func Nodes(t testing.TB, cluster *sandbox.Cluster, namespace string, options node.Options) *node.Pool {
	t.Helper()
	require.NoError(t, cluster.StartControl())
	options.Name, options.Namespace, options.LogDir = cmp.Or(options.Name, namespace), namespace, t.TempDir()
	pool, err := node.Start(t.Context(), cluster.Config, options)
	require.NoError(t, err)
	t.Cleanup(func() {
		showLogs(t, namespace, options.LogDir)
		pool.Close()
	})
	return pool
}

func showLogs(t testing.TB, owner, dir string) {
	if t.Failed() {
		t.Log("\n" + sandbox.LogTails(owner, dir))
	}
}
