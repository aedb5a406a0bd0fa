//go:build realcluster

package realcluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/certs"
)

// load is matchmakers that never retry, and one match being played. The servers are in us, and half the calls enter at eu.
type load struct {
	t     *testing.T
	calls atomic.Int64
	stop  func()
}

func startLoad(t *testing.T, name string) *load {
	played := startFleet(t, us, name+"-match", 1).allocate(t, eu)
	matchState := fmt.Sprintf(`kubectl get gameserver %[1]s -o jsonpath='{.metadata.uid} {.status.state} '
		kubectl get pod %[1]s -o jsonpath='{.metadata.uid} {..restartCount}'`, played.GameServerName)
	matchBefore := us.run(t, "%s", matchState)

	// Joining a shared server is a write like any allocation, and does not run out.
	shared := startFleet(t, us, name+"-shared", 1)
	shared.allocate(t, eu)
	request := &allocation.AllocationRequest{
		Namespace: "default", MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: true},
		GameServerSelectors: []*allocation.GameServerSelector{{
			MatchLabels: map[string]string{"agones.dev/fleet": shared.name}, GameServerState: allocation.GameServerSelector_ALLOCATED,
		}},
	}

	l := &load{t: t}
	ctx, cancel := context.WithCancel(bounded(t, 10*time.Minute))
	identity, err := certs.WatchDir(ctx, filepath.Join(eu.shell().Dir, lobby), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	var loops sync.WaitGroup
	var failures atomic.Int64
	repeat := func(what string, pause time.Duration, step func() error) {
		loops.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if err := step(); err != nil && failures.Add(1) <= 10 {
					t.Errorf("%s %s: %v", time.Now().Format("15:04:05.000"), what, err)
				}
			}
		})
	}
	call := func(connection *grpc.ClientConn) error {
		patience, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		_, err := allocation.NewAllocationServiceClient(connection).Allocate(patience, request)
		l.calls.Add(1)
		return err
	}
	for _, entry := range []region{eu, us} {
		for range 2 {
			kept := dial(t, entry, identity)
			t.Cleanup(func() { _ = kept.Close() })
			repeat("a kept connection to "+string(entry), 100*time.Millisecond, func() error { return call(kept) })
		}
		repeat("a new connection to "+string(entry), 200*time.Millisecond, func() error {
			fresh := dial(t, entry, identity)
			defer fresh.Close()
			return call(fresh)
		})
	}
	repeat("the match", 200*time.Millisecond, func() error {
		_, err := exchange(played.address(), "tick")
		return err
	})

	halt := func() { cancel(); loops.Wait() }
	t.Cleanup(halt)
	l.stop = func() {
		l.flow()
		require.NoError(t, ctx.Err(), "the load ended early")
		halt()
		t.Logf("%d allocations, %d failures", l.calls.Load(), failures.Load())
		require.Equal(t, matchBefore, us.run(t, "%s", matchState))
	}
	l.flow()
	return l
}

// flow waits for enough calls that every connection has been used many times over.
func (l *load) flow() {
	goal := l.calls.Load() + 150
	eventually(l.t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, l.calls.Load(), goal) })
}

// reloading is a matchmaker that reads its files again for each handshake.
type reloading struct {
	credentials.TransportCredentials
	identity *certs.Source
}

func (r reloading) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	current := r.identity.Current()
	config := &tls.Config{Certificates: []tls.Certificate{*current.Certificate}, RootCAs: current.Pool()}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, raw)
}

func dial(t *testing.T, entry region, identity *certs.Source) *grpc.ClientConn {
	connection, err := grpc.NewClient("passthrough:///"+entry.endpoint(),
		grpc.WithTransportCredentials(reloading{credentials.NewTLS(nil), identity}), grpc.WithDisableRetry())
	assert.NoError(t, err)
	return connection
}
