package gateway_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func TestAgonesRequestReachesTheBackEndInCanonicalForm(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way)
		arena := &allocation.GameServerSelector{MatchLabels: map[string]string{"agones.dev/fleet": "arena"}}
		patch := &allocation.MetaPatch{Labels: map[string]string{"mode": "duel"}}
		reply, headers, err := g.matchmaker().allocate(t.Context(),
			&allocation.AllocationRequest{Namespace: " Games", RequiredGameServerSelector: arena, MetaPatch: patch}, "idempotency-key", "match-1")
		require.NoError(t, err)
		requireProto(t, allocated().GetServer(), reply)
		requireProto(t, &billetv1.AllocateRequest{
			Key: "match-1",
			Allocation: &allocation.AllocationRequest{
				Namespace: "games", GameServerSelectors: []*allocation.GameServerSelector{arena}, Metadata: patch,
			},
		}, g.back.lastRequest())
		assert.Equal(t, []string{"eu"}, headers.Get("billet-cluster"))
		assert.Equal(t, []string{"us=FULL,eu=ALLOCATED"}, headers.Get("billet-attempts"))
	})
}

func TestBadRequestNamesItsFieldAndChangesNothing(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way)
		c := g.matchmaker()
		for want, r := range map[string]*allocation.AllocationRequest{
			"namespace: is required": {},
			"gameServerSelectors[0].gameServerState": {
				Namespace: "games", GameServerSelectors: []*allocation.GameServerSelector{{GameServerState: 7}},
			},
			"the limit": {Namespace: strings.Repeat("n", 1<<20)},
		} {
			_, _, err := c.allocate(t.Context(), r)
			requireFailure(t, err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, want)
		}
		assert.Zero(t, g.back.calls.Load())
	})
}

func TestNoServerHasTheConfiguredCodeOnTheAgonesAPIAlone(t *testing.T) {
	full := &billetv1.Failure{
		Reason:   billetv1.Failure_NO_SERVER,
		Attempts: []*billetv1.Attempt{{Cluster: "eu", Outcome: billetv1.Outcome_FULL}},
	}
	each(t, []transport{sharedGRPC, ownGRPC, http1}, func(t *testing.T, way transport) {
		for configured, want := range map[int]codes.Code{
			0: codes.ResourceExhausted, 200: codes.OK, 404: codes.NotFound, 503: codes.Unavailable, 418: codes.ResourceExhausted,
		} {
			c := open(t, way, failing(codes.ResourceExhausted, full), func(g *testGateway) { g.options.UnallocatedStatus = configured }).matchmaker()
			reply, headers, err := c.allocate(t.Context(), anyServer())
			assert.Equal(t, want, status.Code(err), "configured as %d", configured)
			assert.Empty(t, reply.GetGameServerName())
			assert.Equal(t, []string{"eu=FULL"}, headers.Get("billet-attempts"))
			assert.Equal(t, http.StatusTooManyRequests, c.post("/v1/allocate", `{"allocation":{"namespace":"games"}}`).code)
		}
		down := failing(codes.Unavailable, &billetv1.Failure{Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE})
		err := open(t, way, down, func(g *testGateway) { g.options.UnallocatedStatus = 200 }).matchmaker().try()
		requireFailure(t, err, codes.Unavailable, billetv1.Failure_CLUSTERS_UNAVAILABLE, "as the back end says")
	})
}

func TestAwkwardNamesDoNotCostTheAnswer(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way, func(g *testGateway) {
			g.back.onAllocate = func(context.Context, *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
				reply := allocated()
				reply.Cluster, reply.Replayed = "são\r\npaulo", true
				for range 500 {
					reply.Warnings = append(reply.Warnings, strings.Repeat("é", 500))
					reply.Attempts = append(reply.Attempts, &billetv1.Attempt{Cluster: "a,b=c", Outcome: billetv1.Outcome_UNKNOWN})
				}
				return reply, nil
			}
		})
		reply, headers, err := g.matchmaker().allocate(t.Context(), anyServer())
		require.NoError(t, err)
		assert.Equal(t, "arena-1", reply.GetGameServerName())
		assert.Equal(t, []string{"s%C3%A3o%0D%0Apaulo"}, headers.Get("billet-cluster"))
		assert.Equal(t, []string{"true"}, headers.Get("billet-replayed"))
		assert.Equal(t, strings.Repeat("a%2Cb%3Dc=UNKNOWN,", 16), headers.Get("billet-attempts")[0]+",")
		assert.Len(t, headers.Get("billet-warning"), 4)
	})
}

func TestDeadlineIsTheCallersOwn(t *testing.T) {
	t.Parallel()
	var left atomic.Int64
	c := open(t, http1, func(g *testGateway) {
		g.back.onAllocate = func(ctx context.Context, _ *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
			deadline, bounded := ctx.Deadline()
			if left.Store(0); bounded {
				left.Store(int64(time.Until(deadline)))
			}
			return allocated(), nil
		}
	}).matchmaker()
	const body = `{"namespace":"games"}`
	for header, want := range map[string]time.Duration{
		"": 0, "2H": 2 * time.Hour, "30M": 30 * time.Minute, "900000m": 15 * time.Minute,
		"600S": 10 * time.Minute, "600s": 10 * time.Minute, "300000ms": 5 * time.Minute,
	} {
		require.NoError(t, c.post("/gameserverallocation", body, "Grpc-Timeout", header).err())
		assert.InDelta(t, float64(want), float64(left.Load()), float64(want/5), "grpc-timeout: %s", header)
	}
	for _, header := range []string{"5", "soon", "-1S", "0S", "S", "99999999999999H"} {
		requireFailure(t, c.post("/gameserverallocation", body, "Grpc-Timeout", header).err(),
			codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "grpc-timeout")
	}
	_, err := c.billet().Allocate(t.Context(), &billetv1.AllocateRequest{Allocation: anyServer()})
	require.NoError(t, err)
	assert.Zero(t, left.Load(), "a gRPC call without a deadline is given none")
}

func TestAnswerThatComesAfterTheDeadlineIsStillSent(t *testing.T) {
	each(t, []transport{http1, http2}, func(t *testing.T, way transport) {
		c := open(t, way, func(g *testGateway) {
			g.back.onAllocate = func(ctx context.Context, _ *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
				<-ctx.Done()
				return allocated(), nil
			}
		}).matchmaker()
		reply, _, err := c.allocate(t.Context(), anyServer(), "grpc-timeout", "5m")
		require.NoError(t, err)
		assert.Equal(t, "arena-1", reply.GetGameServerName())
	})
}

func TestCallerWhoLeavesCancelsTheBackEnd(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		ctx, leave := context.WithCancel(t.Context())
		var cancelled atomic.Bool
		c := open(t, way, func(g *testGateway) {
			g.back.onAllocate = func(ctx context.Context, _ *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
				leave()
				<-ctx.Done()
				cancelled.Store(true)
				return nil, ctx.Err()
			}
		}).matchmaker()
		_, _, err := c.allocate(ctx, anyServer())
		require.Error(t, err)
		eventually(t, "the back end's context ends", cancelled.Load)
	})
}

func TestRESTWritesWhatAgonesClientsRead(t *testing.T) {
	t.Parallel()
	c := open(t, http1, func(g *testGateway) {
		g.back.onAllocate = func(context.Context, *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
			reply := allocated()
			reply.Server.Counters = map[string]*allocation.AllocationResponse_CounterStatus{
				"players": {Count: wrapperspb.Int64(0), Capacity: wrapperspb.Int64(8)},
			}
			return reply, nil
		}
	}).matchmaker()
	reply := c.post("/gameserverallocation", `{"namespace":"games"}`, "Content-Type", "application/x-www-form-urlencoded")
	assert.JSONEq(t, `{"gameServerName":"arena-1","ports":[{"name":"default","port":7000}],"address":"127.0.0.1",
		"nodeName":"","source":"local","addresses":[],"counters":{"players":{"count":"0","capacity":"8"}},"lists":{}}`, reply.body)
	assert.Equal(t, "application/json", reply.header.Get("Content-Type"))

	for _, tc := range []struct {
		method, path, body string
		http               int
		code               codes.Code
		text               string
	}{
		{"POST", "/gameserverallocation", `{"namespace":`, 400, codes.InvalidArgument, "ends early"},
		{"POST", "/gameserverallocation", ``, 400, codes.InvalidArgument, "namespace: is required"},
		{"POST", "/gameserverallocation?key=match-1", `{"namespace":"games"}`, 400, codes.InvalidArgument, "Idempotency-Key header"},
		{"POST", "/gameserverallocations", ``, 404, codes.NotFound, `did you mean "/gameserverallocation"?`},
		{"GET", "/gameserverallocation", ``, 501, codes.Unimplemented, "use POST"},
		{"POST", "/v1/allocate", `{"namespace":"games"}`, 400, codes.InvalidArgument, `put it inside "allocation"`},
		{"POST", "/v1/allocate", `{"allocation":{}}`, 400, codes.InvalidArgument, "allocation.namespace: is required"},
		{"GET", "/v1/status?namespce=games", ``, 400, codes.InvalidArgument, `did you mean "namespace"?`},
		{"GET", "/v1/status?namespace=a&namespace=b", ``, 400, codes.InvalidArgument, "twice"},
	} {
		reply, err := c.send(t.Context(), tc.method, tc.path, tc.body)
		require.NoError(t, err)
		assert.Equal(t, tc.http, reply.code, tc.path)
		requireFailure(t, reply.err(), tc.code, billetv1.Failure_INVALID_REQUEST, tc.text)
	}
	assert.EqualValues(t, 1, c.back.calls.Load())
}

func TestEveryRouteInTheOpenAPIFileReachesItsMethod(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../api/openapi/billet.swagger.json")
	require.NoError(t, err)
	var api struct {
		Paths map[string]map[string]json.RawMessage
	}
	require.NoError(t, json.Unmarshal(file, &api))
	const keyed, wrapped = `{"namespace":"games"}`, `{"allocation":{"namespace":"games"}}`
	calls := map[string]struct{ body, want string }{
		"/gameserverallocation": {keyed, `"gameServerName":"arena-1"`},
		"/v1/allocate":          {wrapped, `"cluster":"eu"`},
		"/v1/explain":           {wrapped, `"keyCluster":"explain"`},
		"/v1/lookup":            {keyed, `"cluster":"lookup"`},
		"/v1/confirm":           {keyed, `"cluster":"confirm"`},
		"/v1/release":           {keyed, `"cluster":"release"`},
		"/v1/status":            {"", `"cluster":"status"`},
		"/v1/matches":           {keyed, `"nextPageToken":"list"`},
		"/v1/watch":             {keyed, `{"result":{"events":[{"type":"SYNCED"`},
	}
	require.Len(t, api.Paths, len(calls))
	c := open(t, http2).matchmaker()
	for path, methods := range api.Paths {
		for method := range methods {
			reply, err := c.send(t.Context(), strings.ToUpper(method), path+"?namespace=games", calls[path].body, "Idempotency-Key", "match-1")
			require.NoError(t, err)
			require.NoError(t, reply.err(), path)
			assert.Contains(t, reply.body, calls[path].want)
		}
	}
}

func TestKeyHeaderIsHonouredOnBilletsAPI(t *testing.T) {
	t.Parallel()
	c := open(t, sharedGRPC).matchmaker()
	ctx := metadata.AppendToOutgoingContext(t.Context(), "idempotency-key", "match-1")
	_, err := c.billet().Allocate(ctx, &billetv1.AllocateRequest{Allocation: anyServer()}, grpc.UseCompressor("gzip"))
	require.NoError(t, err)
	requireProto(t, &billetv1.AllocateRequest{Allocation: anyServer(), Key: "match-1"}, c.back.lastRequest())
	_, err = c.billet().Allocate(ctx, &billetv1.AllocateRequest{Allocation: anyServer(), Key: "match-2"})
	requireFailure(t, err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "send one key")
}

func TestHealthAndReflection(t *testing.T) {
	each(t, grpcTransports, func(t *testing.T, way transport) {
		var loaded atomic.Bool
		c := open(t, way, func(g *testGateway) {
			g.options.Ready = func() error {
				if !loaded.Load() {
					return errors.New("still loading")
				}
				return nil
			}
		}).matchmaker()
		serving := func() bool {
			reply, err := healthv1.NewHealthClient(c.conn).Check(t.Context(), &healthv1.HealthCheckRequest{})
			require.NoError(t, err)
			return reply.GetStatus() == healthv1.HealthCheckResponse_SERVING
		}
		assert.False(t, serving())
		loaded.Store(true)
		eventually(t, "health follows readiness", serving)
		c.Drain()
		assert.False(t, serving())
		require.EqualError(t, c.Ready(), "shutting down")
		require.NoError(t, c.try(), "a draining gateway still serves")

		stream, err := reflectionv1.NewServerReflectionClient(c.conn).ServerReflectionInfo(t.Context())
		require.NoError(t, err)
		for _, service := range []string{"allocation.AllocationService", "billet.v1.Allocator"} {
			require.NoError(t, stream.Send(&reflectionv1.ServerReflectionRequest{
				MessageRequest: &reflectionv1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service},
			}))
			reply, err := stream.Recv()
			require.NoError(t, err)
			assert.NotEmpty(t, reply.GetFileDescriptorResponse().GetFileDescriptorProto(), service)
		}
	})
}

// BenchmarkAllocate is the cost of the gateway alone, client included: the back end answers at once.
func BenchmarkAllocate(b *testing.B) {
	request := &allocation.AllocationRequest{
		Namespace:           "games",
		GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": "arena"}}},
	}
	for _, way := range transports {
		b.Run(way.name, func(b *testing.B) {
			c := open(b, way).matchmaker()
			b.ReportAllocs()
			for b.Loop() {
				_, _, err := c.allocate(b.Context(), request, "idempotency-key", "match-1")
				require.NoError(b, err)
			}
		})
	}
}
