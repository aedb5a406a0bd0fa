//go:build browser

package console_test

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// addRegion runs another region's allocator on a namespace of the first one's API server, and returns the link
// to it. The console cannot tell, and the browser gets the cores that more API servers would take.
func (w world) addRegion(t *testing.T, region sandbox.RegionOptions, roundTrip time.Duration, servers int) *link.Link {
	entry := w.Regions[0]
	require.NoError(t, entry.CreateNamespace(t.Context(), region.Name))
	require.NoError(t, entry.Seed(t.Context(), region.Name, servers, nil))
	identity, err := w.Issue(certs.Request{Name: region.Name, Role: certs.Region, Hosts: []string{ports.Loopback}})
	require.NoError(t, err)
	pool := new(ports.Pool)
	t.Cleanup(pool.Release)
	taken, err := pool.Take(2)
	require.NoError(t, err)

	allocator, err := proc.Start(proc.Spec{Path: sandboxtest.Programs(t).Billet, Log: filepath.Join(entry.LogDir(), region.Name+".log"),
		Args: []string{
			"allocator", "--kubeconfig=" + entry.Kubeconfig, "--cluster-name=" + region.Name, "--namespaces=" + region.Name, "--health-port=0",
			"--tls-dir=" + identity, "--bind-address=" + ports.Loopback, fmt.Sprint("--grpc-port=", taken[0]),
		}})
	require.NoError(t, err)
	t.Cleanup(allocator.Kill)
	route, err := link.Listen(ports.Addr(taken[1]), func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", ports.Addr(taken[0]))
	})
	require.NoError(t, err)
	t.Cleanup(route.Close)
	route.Delay(roundTrip, 0)

	require.NoError(t, entry.Client.Create(t.Context(), &multiclusterv1.GameServerAllocationPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: sandbox.Namespace, Name: region.Name,
			Labels: map[string]string{multiclusterv1.RegionLabel: region.Name}},
		Spec: multiclusterv1.PolicySpec{
			Priority: region.Priority, Weight: region.Weight,
			ConnectionInfo: multiclusterv1.ConnectionInfo{ClusterName: region.Name, Namespace: region.Name,
				AllocationEndpoints: []string{route.Addr()}},
		},
	}))
	return route
}
