package gateway_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/connectivity"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/certs"
)

// load returns once four callers are being answered. They call until the test ends, and fail it if any call fails.
func load(t *testing.T, c caller) {
	pace := rate.NewLimiter(2000, 4) // calls a second, which leaves the processor to other tests
	var answered, callers sync.WaitGroup
	for range 4 {
		answered.Add(1)
		callers.Go(func() {
			ok := assert.NoError(t, c.try())
			answered.Done()
			for ok && pace.Wait(t.Context()) == nil {
				ok = assert.NoError(t, c.try())
			}
		})
	}
	t.Cleanup(callers.Wait)
	answered.Wait()
}

func TestCallerWithoutATrustedCertificateGetsNothing(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way)
		brief, err := g.ca.Issue(certs.Request{Name: "brief", Role: certs.Matchmaker, Lifetime: time.Nanosecond})
		require.NoError(t, err)
		expired, err := tls.X509KeyPair(brief.CertPEM, brief.KeyPEM)
		require.NoError(t, err)
		for logged, identity := range map[string]*tls.Certificate{
			"didn't provide a certificate": {},
			"which is not trusted":         issue(t, newCA(t, "federation"), "lobby", certs.Matchmaker),
			"certificate has expired":      &expired,
		} {
			require.Error(t, g.as(identity).try(), logged)
			eventually(t, "the log says: "+logged, func() bool { return strings.Contains(g.logs.String(), logged) })
		}
		assert.Zero(t, g.back.calls.Load())
	})
}

func TestClientCertificateCanBeTrustedByItself(t *testing.T) {
	t.Parallel()
	g := open(t, http1)
	other := newCA(t, "other")
	listed, err := other.Issue(certs.Request{Name: "listed", Role: certs.Matchmaker})
	require.NoError(t, err)
	require.NoError(t, g.options.ClientCAs.Set(nil, nil, listed.CertPEM))
	pair, err := tls.X509KeyPair(listed.CertPEM, listed.KeyPEM)
	require.NoError(t, err)
	require.NoError(t, g.as(&pair).try())
	require.Error(t, g.as(issue(t, other, "sibling", certs.Matchmaker)).try())
}

func TestTLSCanBeLoosened(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		require.NoError(t, open(t, way, func(g *testGateway) { g.options.DisableMTLS = true }).as(&tls.Certificate{}).try())
		require.NoError(t, open(t, way, func(g *testGateway) { g.options.DisableTLS = true }).as(&tls.Certificate{}).try())
	})
}

func TestProbesAndHealthyCallsAreNotLogged(t *testing.T) {
	each(t, []transport{sharedGRPC, ownGRPC, http1}, func(t *testing.T, way transport) {
		g := open(t, way)
		for i := range 20 {
			probe, err := net.Dial("tcp", g.options.GRPC.Addr().String())
			require.NoError(t, err)
			require.NoError(t, probe.(*net.TCPConn).SetLinger(i%2)) // some balancers close with a reset
			require.NoError(t, probe.Close())
		}
		c := g.matchmaker()
		require.NoError(t, c.try())
		g.stop()
		<-g.stopped
		for line := range strings.Lines(g.logs.String()) {
			assert.Regexp(t, `msg=(serving|"certificates loaded")`, line)
		}
	})
}

func TestCleartextCallerIsToldToUseTLS(t *testing.T) {
	t.Parallel()
	c := open(t, http1).matchmaker()
	c.url = strings.Replace(c.url, "https", "http", 1)
	reply := c.post("/gameserverallocation", "{}")
	assert.Equal(t, http.StatusBadRequest, reply.code)
	assert.Contains(t, reply.body, "use https")
}

func TestConnectionsAgeOutWithoutFailingACall(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		// gRPC resends a call by itself only once, so on a starved machine a shorter age can end two connections under one call.
		g := open(t, way, func(g *testGateway) { g.options.MaxConnectionAge = 1500 * time.Millisecond })
		c := g.matchmaker()
		require.NoError(t, c.try())
		load(t, c)
		// HTTP/1 has a connection for each of the four callers.
		enough := map[bool]int64{true: 12, false: 4}[way == http1]
		eventually(t, "the client reconnects again and again", func() bool { return g.accepted.Load() >= enough })
	})
}

func TestWatchOutlivesItsConnectionsAge(t *testing.T) {
	each(t, grpcTransports, func(t *testing.T, way transport) {
		c := open(t, way, func(g *testGateway) { g.options.MaxConnectionAge = 500 * time.Millisecond }).region()
		old, err := watch(t.Context(), c, "games")
		require.NoError(t, err)
		require.True(t, c.conn.WaitForStateChange(t.Context(), connectivity.Ready), "GOAWAY comes though the stream is the only call")
		_, err = watch(t.Context(), c, "games")
		require.NoError(t, err)
		assert.GreaterOrEqual(t, c.accepted.Load(), int64(2))
		require.NoError(t, ping(old))
	})
}

func watch(ctx context.Context, c caller, namespace string) (peerv1.Peer_WatchClient, error) {
	stream, err := c.peer().Watch(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&peerv1.Ping{Namespace: namespace}) // Recv has the cause
	_, err = stream.Recv()
	return stream, err
}

func ping(stream peerv1.Peer_WatchClient) error {
	_ = stream.Send(&peerv1.Ping{}) // Recv has the cause
	_, err := stream.Recv()
	return err
}

func TestRemovedCALosesItsOpenConnections(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way)
		departing := newCA(t, "departing")
		g.trust(g.ca, departing)
		stays, goes := g.matchmaker(), g.as(issue(t, departing, "asia", certs.Region))
		require.NoError(t, goes.try())
		stream, err := watch(t.Context(), goes, "games")
		require.NoError(t, err)
		load(t, stays)

		g.trust(g.ca)
		_, err = stream.Recv()
		require.Error(t, err, "a stream that ignores GOAWAY is cut")
		eventually(t, "its calls are refused", func() bool { return goes.try() != nil })
	})
}

func TestWholeTrustRotatesUnderLoad(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		g := open(t, way)
		next := newCA(t, "next")
		var identity atomic.Pointer[tls.Certificate]
		var served atomic.Value
		identity.Store(issue(t, g.ca, "lobby", certs.Matchmaker))
		config := g.clientTLS(identity.Load)
		config.VerifyConnection = func(state tls.ConnectionState) error {
			served.Store(state.PeerCertificates[0].Subject.CommonName)
			return nil
		}
		c := g.with(config)
		require.NoError(t, c.try())
		if way != http1 { // whose pool may be dialling with the old certificate at the very moment
			load(t, c)
		}

		g.trust(g.ca, next)
		identity.Store(issue(t, next, "lobby", certs.Matchmaker))
		g.serveAs("eu-renewed")
		g.trust(next)
		eventually(t, "the client moves to a new connection", func() bool { return assert.NoError(t, c.try()) && served.Load() == "eu-renewed" })
	})
}

func TestStopAnswersEveryCallInFlight(t *testing.T) {
	each(t, transports, func(t *testing.T, way transport) {
		entered, finish := make(chan struct{}), make(chan struct{})
		g := open(t, way, func(g *testGateway) {
			g.back.onAllocate = func(ctx context.Context, _ *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
				close(entered)
				select {
				case <-finish:
					return allocated(), nil
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			}
		})
		stream, err := watch(t.Context(), g.region(), "games")
		require.NoError(t, err)
		silent, err := net.Dial("tcp", g.options.GRPC.Addr().String())
		require.NoError(t, err)
		defer silent.Close()
		answer, c := make(chan error), g.matchmaker()
		go func() { answer <- c.try() }()
		<-entered

		g.stop()
		// Gateways that stop later, with no call in flight, show when streams are cut. The first runs neck and neck with g.
		for range 2 {
			idle := open(t, way)
			cut, err := watch(t.Context(), idle.region(), "games")
			require.NoError(t, err)
			idle.stop()
			<-idle.stopped
			require.Error(t, ping(cut))
		}
		select {
		case <-g.stopped:
			t.Fatal("Run returned with a call in flight")
		default:
		}
		require.NoError(t, ping(stream), "heartbeats go on while a call is in flight")
		close(finish)
		require.NoError(t, <-answer)
		<-g.stopped // neither the open stream nor the silent socket holds it up
	})
}
