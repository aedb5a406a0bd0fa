// Package sandboxtest gives tests the sandbox.
//
//	func TestMain(m *testing.M) { sandboxtest.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		cluster := sandboxtest.Cluster(t)
//		namespace := sandboxtest.Namespace(t, cluster)
//		...
//	}
package sandboxtest

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/billet-project/billet/internal/sandbox"
)

var (
	inMain bool
	shared struct {
		once    sync.Once
		cluster *sandbox.Cluster
		err     error
	}
	namespaces atomic.Int64
	notInName  = regexp.MustCompile(`[^a-z0-9]+`)
)

// Main runs the tests and then ends what they shared. Call it from TestMain, which may then return.
func Main(m *testing.M) {
	inMain = true
	klog.SetLogger(logr.Discard()) // the stand-in nodes would tell of every Pod that goes mid-write
	m.Run()
	if shared.cluster != nil {
		shared.cluster.Close()
	}
}

// Cluster returns this test binary's API server, with Billet's resources installed. It starts on first use.
func Cluster(t testing.TB) *sandbox.Cluster {
	t.Helper()
	require.True(t, inMain, "add to this package: func TestMain(m *testing.M) { sandboxtest.Main(m) }")
	shared.once.Do(func() {
		shared.cluster, shared.err = sandbox.StartCluster(context.Background(), sandbox.ClusterOptions{})
	})
	require.NoError(t, shared.err)
	return shared.cluster
}

// OwnCluster starts an API server for one test, which may freeze it or change its resources.
func OwnCluster(t testing.TB, options sandbox.ClusterOptions) *sandbox.Cluster {
	t.Helper()
	cluster, err := sandbox.StartCluster(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// Namespace makes a namespace named after the test, with the service accounts "default" and "agones-sdk".
func Namespace(t testing.TB, cluster *sandbox.Cluster) string {
	t.Helper()
	words := notInName.ReplaceAllString(strings.ToLower(t.Name()), "-")
	name := strings.TrimLeft(fmt.Sprintf("%.40s-%d", words, namespaces.Add(1)), "-")
	require.NoError(t, cluster.CreateNamespace(t.Context(), name))
	return name
}

// Eventually waits until check returns nil. After a generous time it fails the test with check's last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, sandbox.Await(ctx, what, func(context.Context) error { return check() }))
}
