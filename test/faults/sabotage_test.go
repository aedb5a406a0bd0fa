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
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/promises"
)

// The product has no switch for its safeguards, so they are taken out of its writes on their way to the API server.
func TestTheCheckerCanFail(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		safeguard, without string
		kind               promises.Kind
		broken             promises.Promise
	}{
		"without compare-and-swap": {`"resourceVersion":"\d+"`, `"selfLink":null`, promises.Unkeyed, promises.OneMatchEach},
		"without sealing":          {`\\"sealed\\":true,`, ``, promises.Confirming, promises.NoMatchEnded},
		"without storing keys":     {`\\"key\\":\\"[\w-]+\\",`, ``, promises.Keyed, promises.OneServerPerKey},
		"without shutting down":    {`"state":"Shutdown"`, `"state":"Allocated"`, promises.Confirming, promises.NothingStranded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := sandboxtest.Cluster(t)
			w := &sabotaged{apiServers: apiServers{t, map[string]kube.WithWatch{"eu": cluster.Client}, sandboxtest.Namespace(t, cluster)}}
			config := rest.CopyConfig(cluster.Config)
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return saboteur{next, regexp.MustCompile(tc.safeguard), []byte(tc.without)}
			})
			for range 2 { // they do not gossip, so they compete
				w.allocators = append(w.allocators, startAllocator(t, config, w.namespace))
			}
			// Whether one run meets the race is a matter of timing.
			for seed := range uint64(10) {
				const servers = 40
				require.NoError(t, cluster.Seed(t.Context(), w.namespace, servers, func(_ int, s *agonesv1.GameServer) {
					s.Labels[agonesv1.FleetLabel] = promises.Fleet
				}))
				report, err := promises.Run(t.Context(), w, promises.Options{
					Seed: seed, Namespace: w.namespace, Local: true, Allocations: servers / 2,
					Callers: 8, Pause: 100 * time.Millisecond, Kinds: []promises.Kind{tc.kind},
				})
				if found := report.Broken(tc.broken); len(found) > 0 {
					t.Log(found[0])
					return
				}
				require.NoError(t, err)
			}
			t.Error("the checker found nothing wrong")
		})
	}
}

// sabotaged is one region whose allocators run in this process.
type sabotaged struct {
	apiServers
	allocators []billetv1.AllocatorClient
}

var errNotOffered = errors.New("this world has neither faults nor TLS")

func (s *sabotaged) Replicas() (replicas []promises.Replica) {
	for i := range s.allocators {
		replicas = append(replicas, promises.Replica{Region: "eu", Index: i})
	}
	return replicas
}

func (s *sabotaged) Entry(r promises.Replica) billetv1.AllocatorClient { return s.allocators[r.Index] }
func (*sabotaged) NewClient([]string, client.Options) (*client.Client, error) {
	return nil, errNotOffered
}
func (*sabotaged) Inflict(context.Context, promises.Fault) error { return errNotOffered }
func (*sabotaged) Heal(context.Context) error                    { return errNotOffered }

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
