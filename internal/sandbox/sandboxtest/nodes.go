package sandboxtest

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/proc"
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

// showLogs prints, if the test failed, the end of each log: all of Billet's and the API server's, and a few Pods'.
func showLogs(t testing.TB, owner, dir string) {
	if !t.Failed() {
		return
	}
	const podsShown = 6
	logs, _ := os.ReadDir(dir)
	pods := 0
	for _, log := range slices.Backward(logs) {
		lines := 40
		if strings.HasPrefix(log.Name(), "pod_") {
			if pods++; pods > podsShown {
				continue
			}
			lines = 8
		} else if strings.HasPrefix(log.Name(), "kube-apiserver") {
			lines = 5
		}
		t.Logf("%s, %s:\n%s", owner, log.Name(), proc.Tail(filepath.Join(dir, log.Name()), lines))
	}
}
