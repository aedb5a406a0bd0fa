package peers

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/network"
	"github.com/billet-project/billet/policy"
)

// region serves many namespaces on a network in memory, behind real TLS and gRPC. Each holds the key match.
type region struct {
	network.Network
	peerv1.UnimplementedPeerServer
	listener *bufconn.Listener
	conn     *Conn
	// replica is 0 for a region of the first release, which forgets a stream that is not pinged.
	replica uint64
	// bytesPerSecond, if set, limits what comes back.
	bytesPerSecond int
	// before, if set, runs before each answer, and may hold it up, send more or end the stream.
	before func(namespace string, stream peerv1.Peer_WatchServer) error

	dials, streams, heartbeats, otherPings atomic.Int32
}

func (r *region) Dial(ctx context.Context, _ string) (net.Conn, error) {
	r.dials.Add(1)
	conn, err := r.listener.DialContext(ctx)
	if err == nil && r.bytesPerSecond > 0 {
		conn = slowConn{conn, r.bytesPerSecond}
	}
	return conn, err
}

type slowConn struct {
	net.Conn
	bytesPerSecond int
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	time.Sleep(time.Duration(n) * time.Second / time.Duration(c.bytesPerSecond))
	return n, err
}

func (r *region) Watch(stream peerv1.Peer_WatchServer) error {
	r.streams.Add(1)
	ping, err := stream.Recv()
	namespace := ping.GetNamespace()
	for last := time.Now(); err == nil; ping, err = stream.Recv() {
		if r.replica == 0 && time.Since(last) > 30*time.Second {
			return nil
		}
		if last = time.Now(); namespace == "" {
			r.heartbeats.Add(1)
		} else if ping.GetSequence() > 1 {
			r.otherPings.Add(1)
		}
		if r.before != nil {
			if err := r.before(namespace, stream); err != nil {
				return err
			}
		}
		update := &peerv1.Update{Sequence: ping.GetSequence(), Now: time.Now().UnixMilli(), Replica: r.replica, KeysComplete: true}
		if namespace != "" {
			update.KeysAdded = []*peerv1.KeyHolding{{Key: match.Bytes()}}
		}
		_ = stream.Send(update) // the next Recv fails too
	}
	return err
}

// start serves the region and connects to it. Call it inside a bubble.
func (r *region) start(t *testing.T, options ...grpc.ServerOption) *region {
	ca, err := certs.NewAuthority("test")
	require.NoError(t, err)
	bundle, err := ca.Issue(certs.Request{Name: "eu", Role: certs.Region, Hosts: []string{"eu.test"}})
	require.NoError(t, err)
	material, err := certs.Parse(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM)
	require.NoError(t, err)
	r.listener = bufconn.Listen(2 * flowWindow)
	server := grpc.NewServer(append(options, grpc.Creds(credentials.NewServerTLSFromCert(material.Certificate)))...)
	peerv1.RegisterPeerServer(server, r)
	go func() { _ = server.Serve(r.listener) }()
	r.conn = Dial(ConnConfig{
		Endpoint: "eu.test:443", TLS: trust{own: material.Certificate, roots: material.Roots}.config(), Network: r,
		OnChange: func() {}, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() {
		r.conn.Close()
		server.Stop()
		time.Sleep(time.Minute) // a bubble must outlast its sleepers
	})
	return r
}

func (r *region) route(namespace string) *Route {
	held := &Keys{}
	return &Route{Policy: &policy.Policy{Cluster: "eu"}, Endpoints: []*Endpoint{{connection: r.conn.follow(namespace, held)}}, keys: held}
}

func (r *region) routes(t *testing.T, count int) (routes []*Route) {
	for i := range count {
		routes = append(routes, r.route(fmt.Sprint("games-", i)))
	}
	for _, route := range routes {
		route.Settle(t.Context())
		require.Equal(t, "Connected", reasonOf(route))
		require.True(t, holds(route, match), "a route is not Up before it knows its keys")
	}
	return routes
}

func holds(route *Route, key claim.ID) bool {
	_, held := route.Hold(key)
	return held
}

// staysUp fails if a route is down at any moment of the time.
func staysUp(t *testing.T, during time.Duration, routes ...*Route) {
	t.Helper()
	began := time.Now()
	time.Sleep(during)
	for _, route := range routes {
		view := route.Endpoints[0].View()
		require.Equal(t, Up, view.Phase, view.Fault)
		require.False(t, view.Since.After(began), "it was down meanwhile")
	}
}

func TestNamespacesShareAHeartbeat(t *testing.T) {
	const namespaces, during = 300, 40 * time.Second
	for name, tc := range map[string]struct {
		replica               uint64
		leastPings, mostPings int32
	}{
		"no other pings":                    {replica: 7},
		"an older peer gets just a few too": {leastPings: namespaces * 2, mostPings: namespaces * 5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				far := (&region{replica: tc.replica}).start(t)
				staysUp(t, during, far.routes(t, namespaces)...)
				assert.EqualValues(t, 1, far.dials.Load())
				assert.EqualValues(t, 1+namespaces, far.streams.Load(), "no stream was forgotten")
				assert.InDelta(t, int(during/beat), far.heartbeats.Load(), 2)
				assert.GreaterOrEqual(t, far.otherPings.Load(), tc.leastPings)
				assert.LessOrEqual(t, far.otherPings.Load(), tc.mostPings)
			})
		})
	}
}

func TestOneNamespacesTroubleStaysThere(t *testing.T) {
	for _, tc := range []struct {
		reason  string
		trouble func(context.Context) error
	}{
		{"PeerServiceRefused", func(context.Context) error { return status.Error(codes.PermissionDenied, "not there") }},
		{"Unreachable", func(context.Context) error { return status.Error(codes.Internal, "broken there") }},
		{"Unreachable", func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }},
	} {
		synctest.Test(t, func(t *testing.T) {
			var troubled atomic.Bool
			far := (&region{before: func(namespace string, stream peerv1.Peer_WatchServer) error {
				if namespace == "games-0" && troubled.Load() {
					return tc.trouble(stream.Context())
				}
				return nil
			}}).start(t)
			routes := far.routes(t, 2)
			troubled.Store(true)
			staysUp(t, 6*time.Second, routes[1])
			assert.Equal(t, tc.reason, reasonOf(routes[0]))
			assert.True(t, holds(routes[0], match) && routes[0].MayHoldKeys())

			troubled.Store(false)
			staysUp(t, stuckBeats*beat, routes[1])
			assert.Equal(t, "Connected", reasonOf(routes[0]))
			assert.EqualValues(t, 1, far.dials.Load())
		})
	}
}

func TestManyRefusedNamespacesAreRetriedSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far := (&region{replica: 7, before: func(namespace string, _ peerv1.Peer_WatchServer) error {
			if namespace != "" {
				return status.Error(codes.PermissionDenied, "not there")
			}
			return nil
		}}).start(t)
		for i := range 20 {
			far.route(fmt.Sprint("games-", i))
		}
		time.Sleep(20 * beat)
		before := far.streams.Load()
		time.Sleep(60 * beat)
		assert.InDelta(t, 60*perBeat, far.streams.Load()-before, 60)
	})
}

func sendKeys(stream peerv1.Peer_WatchServer, from, count int) error {
	part := &peerv1.Update{}
	for i := range count {
		key := binary.BigEndian.AppendUint64(make([]byte, 8), uint64(from+i+1))
		part.KeysAdded = append(part.KeysAdded, &peerv1.KeyHolding{Key: key, Attempt: key})
	}
	return stream.Send(part)
}

func TestALongListOfKeysOnASlowLinkHoldsUpNobody(t *testing.T) {
	const parts, perPart = 50, 2000
	synctest.Test(t, func(t *testing.T) {
		var once sync.Once
		far := (&region{replica: 7, bytesPerSecond: 400_000, before: func(namespace string, stream peerv1.Peer_WatchServer) error {
			if namespace == "busy" {
				once.Do(func() {
					for i := 0; i < parts && sendKeys(stream, i*perPart, perPart) == nil; {
						i++
					}
				})
			}
			return nil
		}}).start(t)
		quiet := far.routes(t, 1)[0]
		busy := far.route("busy")
		staysUp(t, 5*time.Second, quiet)
		require.Equal(t, "Connecting", reasonOf(busy), "the list should still be on its way")
		assert.False(t, holds(busy, claim.ID{15: 1}), "half a list is not believed")
		assert.GreaterOrEqual(t, far.heartbeats.Load(), int32(5*time.Second/beat))

		staysUp(t, 15*time.Second, quiet)
		assert.Equal(t, "Connected", reasonOf(busy))
		count, _ := busy.keys.count()
		assert.Equal(t, parts*perPart+1, count)
	})
}

func TestTheOldStreamServesUntilTheNewHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first atomic.Pointer[peerv1.Peer_WatchServer]
		caughtUp := make(chan struct{})
		far := (&region{replica: 7, before: func(namespace string, stream peerv1.Peer_WatchServer) error {
			if namespace == "games-0" && !first.CompareAndSwap(nil, &stream) && *first.Load() != stream {
				select {
				case <-caughtUp:
				case <-stream.Context().Done():
				}
			}
			return nil
		}}).start(t, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 20 * time.Second}))
		routes := far.routes(t, 3)
		staysUp(t, 28*time.Second, routes...)
		require.EqualValues(t, 2, far.dials.Load())
		require.Positive(t, far.otherPings.Load(), "the new heartbeat cannot speak for the old connection")
		require.NoError(t, sendKeys(*first.Load(), 0, 1))
		synctest.Wait()
		assert.True(t, holds(routes[0], claim.ID{15: 1}))

		close(caughtUp)
		staysUp(t, beat, routes...)
		assert.Error(t, (*first.Load()).Context().Err(), "the old stream has ended")
		assert.False(t, holds(routes[0], claim.ID{15: 1}), "the new list replaces the old")
	})
}

func TestAnEndpointThatFallsSilentDoesNotHaveTheLastWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stream atomic.Pointer[peerv1.Peer_WatchServer]
		var silent atomic.Bool
		stale := (&region{replica: 7, before: func(namespace string, s peerv1.Peer_WatchServer) error {
			if namespace != "" {
				stream.Store(&s)
			} else if silent.Load() {
				<-s.Context().Done()
			}
			return nil
		}}).start(t)
		route := stale.routes(t, 1)[0]
		time.Sleep(beat / 2) // so that their beats alternate
		(&region{replica: 8}).start(t).conn.follow("games-0", route.keys).Settled(t.Context())
		require.NoError(t, (*stream.Load()).Send(&peerv1.Update{KeysRemoved: [][]byte{match.Bytes()}, KeysComplete: true}))
		synctest.Wait()
		require.False(t, holds(route, match))
		silent.Store(true)
		time.Sleep(beat)
		for range 4 * dialBeats {
			time.Sleep(beat / 4)
			require.True(t, holds(route, match))
		}
	})
}

func TestStockAgonesIsNotDownWhileCallsTakeAllItsStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowlyFull := func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
			time.Sleep(2 * beat)
			return nil, status.Error(codes.ResourceExhausted, "full")
		}
		far := &region{before: func(string, peerv1.Peer_WatchServer) error { return status.Error(codes.Unimplemented, "no") }}
		far.start(t, grpc.MaxConcurrentStreams(2), grpc.UnaryInterceptor(slowlyFull)).conn.Settled(t.Context())
		var calls sync.WaitGroup
		for range 40 {
			calls.Go(func() {
				_, err := peerv1.NewPeerClient(far.conn).Check(t.Context(), &peerv1.CheckRequest{})
				assert.Equal(t, codes.ResourceExhausted, status.Code(err), "%v", err)
			})
		}
		calls.Wait()
		assert.EqualValues(t, 1, far.dials.Load())
	})
}

func TestPoliciesThatLeadToOneNamespaceShareItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		far := (&region{replica: 7}).start(t)
		first, second := far.routes(t, 1)[0], far.routes(t, 1)[0]
		assert.EqualValues(t, 2, far.streams.Load())
		shared := far.conn.watches[0]
		far.conn.unfollow(shared, first.keys)
		assert.True(t, far.conn.prune())
		staysUp(t, time.Second, second)
		far.conn.unfollow(shared, second.keys)
		assert.False(t, far.conn.prune())
		assert.True(t, holds(second, match))
	})
}
