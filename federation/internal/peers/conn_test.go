package peers

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/network"
	"github.com/billet-project/billet/policy"
)

var match = claim.ID{1}

// farSide is an allocator on a network in memory, behind real TLS and gRPC. It holds the key match.
type farSide struct {
	network.Network
	peerv1.UnimplementedPeerServer
	allocation.UnimplementedAllocationServiceServer
	listener *bufconn.Listener
	// silent stops all its answers, and noHeartbeat only the heartbeat's. refusal, unless OK, is its answer to the peer service.
	silent, noHeartbeat atomic.Bool
	refusal             atomic.Uint32
}

func (f *farSide) Dial(ctx context.Context, _ string) (net.Conn, error) {
	return f.listener.DialContext(ctx)
}

func (f *farSide) Watch(stream peerv1.Peer_WatchServer) error {
	update := &peerv1.Update{
		Cluster: "eu", Capacity: &peerv1.Capacity{Revision: 7}, KeysComplete: true, KeysAdded: []*peerv1.KeyHolding{{Key: match.Bytes()}},
	}
	for watch := false; ; {
		ping, err := stream.Recv()
		if code := codes.Code(f.refusal.Load()); code != codes.OK || err != nil {
			return cmp.Or(err, status.Error(code, "not for you"))
		}
		watch = watch || ping.GetNamespace() != ""
		if !f.silent.Load() && (watch || !f.noHeartbeat.Load()) {
			update.Sequence, update.Now = ping.GetSequence(), time.Now().Add(time.Hour).UnixMilli()
			_ = stream.Send(update) // the next Recv fails too
		}
	}
}

func (f *farSide) Claim(ctx context.Context, _ *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	if f.silent.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: &allocation.AllocationResponse{GameServerName: "by-claim"}}, nil
}

func (*farSide) Allocate(context.Context, *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
	return &allocation.AllocationResponse{GameServerName: "by-agones"}, nil
}

// connect returns a route to a new farSide, once it has settled. Call it inside a bubble.
func connect(t *testing.T, host string, refusal codes.Code) (*farSide, *Route) {
	ca, err := certs.NewAuthority("test")
	require.NoError(t, err)
	bundle, err := ca.Issue(certs.Request{Name: "eu", Role: certs.Region, Hosts: []string{"eu.test"}})
	require.NoError(t, err)
	material, err := certs.Parse(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM)
	require.NoError(t, err)

	far := &farSide{listener: bufconn.Listen(1 << 20)}
	far.refusal.Store(uint32(refusal))
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(material.Certificate)))
	peerv1.RegisterPeerServer(server, far)
	allocation.RegisterAllocationServiceServer(server, far)
	go func() { _ = server.Serve(far.listener) }()
	t.Cleanup(server.Stop)

	log, held := slog.New(slog.DiscardHandler), &Keys{}
	conn := Dial(ConnConfig{
		Endpoint: host + ":443", TLS: trust{own: material.Certificate, roots: material.Roots}.config(), Network: far,
		OnChange: func() {}, Logger: log,
	})
	t.Cleanup(conn.Close)
	endpoint := &Endpoint{connection: conn.follow("games", held), log: log}
	route := &Route{Policy: &policy.Policy{Cluster: "eu"}, Endpoints: []*Endpoint{endpoint}, keys: held}
	route.Settle(t.Context())
	return far, route
}

func reasonOf(route *Route) string {
	endpoint, fault := route.Best(time.Now())
	if fault != nil {
		return string(fault.Reason)
	}
	reason, _ := endpoint.Cluster().Describe()
	return reason
}

func TestEachKindOfPeer(t *testing.T) {
	for refusal, want := range map[codes.Code]struct {
		reason, server string
		keepsKeys      bool
	}{
		codes.OK:               {"Connected", "by-claim", true},
		codes.Unimplemented:    {"AgonesOnly", "by-agones", false},
		codes.PermissionDenied: {"PeerServiceRefused", "by-agones", false},
	} {
		synctest.Test(t, func(t *testing.T) {
			_, route := connect(t, "eu.test", refusal)
			endpoint := route.Endpoints[0]
			assert.Equal(t, want.reason, reasonOf(route))
			assert.Equal(t, want.keepsKeys, route.MayHoldKeys())
			assert.Equal(t, want.keepsKeys, endpoint.Cluster().Capacity("games") != nil)

			answer := endpoint.Claim(t.Context(), &peerv1.ClaimRequest{})
			assert.Equal(t, want.server, answer.GetServer().GetGameServerName())
			assert.Equal(t, want.keepsKeys, answer.KeepsKeys)
			replay := endpoint.Claim(t.Context(), &peerv1.ClaimRequest{ReplayOnly: true})
			assert.Equal(t, want.keepsKeys, replay.GetServer() != nil, "Agones must never be sent a replay, as it would claim anew")
		})
	}
}

func TestSilenceEndsCallsAndKeepsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far, route := connect(t, "eu.test", codes.OK)
		endpoint := route.Endpoints[0]
		assert.InDelta(t, time.Hour, endpoint.View().ClockAhead, float64(beat))

		far.silent.Store(true)
		began := time.Now()
		answer := endpoint.Claim(t.Context(), &peerv1.ClaimRequest{})
		assert.Equal(t, billetv1.Outcome_UNKNOWN, answer.GetOutcome())
		assert.LessOrEqual(t, time.Since(began), silentBeats*beat)
		assert.Equal(t, "Unreachable", reasonOf(route))
		assert.False(t, endpoint.Claim(t.Context(), &peerv1.ClaimRequest{}).Sent)
		_, held := route.Hold(match)
		assert.True(t, held)

		far.silent.Store(false)
		time.Sleep(2 * dialBeats * beat)
		assert.Equal(t, "Connected", reasonOf(route))
	})
}

// callUntilDown makes a call every 10 ms, and returns how long they were served, which is limit at most.
func callUntilDown(t *testing.T, endpoint *Endpoint, limit time.Duration) time.Duration {
	began := time.Now()
	for time.Since(began) < limit && endpoint.Claim(t.Context(), &peerv1.ClaimRequest{}).GetServer() != nil {
		time.Sleep(10 * time.Millisecond)
	}
	return time.Since(began)
}

func TestAnsweredCallsExcuseALateHeartbeatForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far, route := connect(t, "eu.test", codes.OK)
		for range 2 {
			far.noHeartbeat.Store(true)
			require.Equal(t, 4*time.Second, callUntilDown(t, route.Endpoints[0], 4*time.Second))
			far.noHeartbeat.Store(false)
			require.Equal(t, time.Second, callUntilDown(t, route.Endpoints[0], time.Second))
		}
		far.noHeartbeat.Store(true)
		assert.InDelta(t, 5*time.Second, callUntilDown(t, route.Endpoints[0], time.Minute), float64(beat+10*time.Millisecond))
		assert.Equal(t, "Unreachable", reasonOf(route))
	})
}

func TestEarlierCallsDoNotDelayTheNewsOfSilence(t *testing.T) {
	for busy := time.Second; busy <= time.Second+beat; busy += 50 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			far, route := connect(t, "eu.test", codes.OK)
			require.Equal(t, busy, callUntilDown(t, route.Endpoints[0], busy))
			far.silent.Store(true)
			assert.LessOrEqual(t, callUntilDown(t, route.Endpoints[0], time.Minute), silentBeats*beat)
		})
	}
}

func TestAPeerThatStopsServingKeysStillHoldsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far, route := connect(t, "eu.test", codes.OK)
		far.refusal.Store(uint32(codes.Unimplemented))
		time.Sleep(2 * beat)
		require.Equal(t, "AgonesOnly", reasonOf(route))
		_, held := route.Hold(match)
		assert.True(t, held && route.MayHoldKeys())
	})
}

func TestAMisnamedPeerIsDownAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, route := connect(t, "us.test", codes.OK)
		assert.Equal(t, "WrongHostName", reasonOf(route))
		assert.Empty(t, route.Usable(time.Now()))
	})
}
