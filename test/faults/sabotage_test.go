package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// The product has no switch for its safeguards, so they are taken out of its writes on their way to the API server.
func TestTheCheckerCanFail(t *testing.T) {
	for name, tc := range map[string]struct {
		safeguard, without string
		kind               kind
		broken             func(findings) []string
	}{
		"without compare-and-swap": {`"resourceVersion":"\d+"`, `"selfLink":null`, unkeyed, func(f findings) []string { return f.twoMatches }},
		"without sealing":          {`\\"sealed\\":true,`, ``, confirming, func(f findings) []string { return f.endedMatches }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			region := &sandbox.Region{Name: "eu", Cluster: sandboxtest.Cluster(t)}
			callers := &matchmakers{
				history: newHistory(), regions: map[string]*sandbox.Region{"eu": region}, namespace: sandboxtest.Namespace(t, region.Cluster),
				kinds: []kind{tc.kind}, matchLength: 2 * confirmWithin, pause: 100 * time.Millisecond,
			}
			require.NoError(t, region.Seed(t.Context(), callers.namespace, 40, func(_ int, s *agonesv1.GameServer) { s.Labels[agonesv1.FleetLabel] = fleet }))
			callers.witness(t, region, callers.namespace)
			config := rest.CopyConfig(region.Config)
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return saboteur{next, regexp.MustCompile(tc.safeguard), []byte(tc.without)}
			})
			for range 2 { // they do not gossip, so they compete
				callers.entries = append(callers.entries, entry{"eu", startAllocator(t, config, callers.namespace)})
			}
			stop := callers.start(t, 8)
			sandboxtest.Eventually(t, "the checker sees the broken promise", func() error {
				if len(tc.broken(callers.check())) == 0 {
					return errors.New("it finds nothing wrong")
				}
				return nil
			})
			stop()
			sandboxtest.Eventually(t, "the history is whole", func() error { return callers.caughtUp(t.Context(), region, callers.namespace) })
			require.NotEmpty(t, tc.broken(callers.check()))
		})
	}
}

type saboteur struct {
	next      http.RoundTripper
	safeguard *regexp.Regexp
	without   []byte
}

func (s saboteur) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodPatch {
		return s.next.RoundTrip(request)
	}
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	body = s.safeguard.ReplaceAll(body, s.without)
	request = request.Clone(request.Context())
	request.Body, request.GetBody, request.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
	return s.next.RoundTrip(request)
}

func startAllocator(t *testing.T, config *rest.Config, namespace string) billetv1.AllocatorClient {
	allocator, err := federation.New(federation.Options{
		Config: config, ClusterName: "eu", Namespace: namespace, Namespaces: []string{namespace}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	billetv1.RegisterAllocatorServer(server, allocator.Allocator())
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, allocator.Run(ctx)) })
	running.Go(func() { _ = server.Serve(listener) })
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(); server.Stop(); cancel(); running.Wait() })
	return billetv1.NewAllocatorClient(conn)
}
