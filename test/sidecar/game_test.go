// Package sidecar_test runs the sidecar against a real API server, under a game Pod's own permissions.
package sidecar_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/rest"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/api/sdk/alpha"
	"github.com/billet-project/billet/api/sdk/beta"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/sidecar"
	"github.com/billet-project/billet/test/sidecar/rig"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

// game is a game's view of its sidecar.
type game struct {
	*rig.Rig
	t       testing.TB
	sdk     sdk.SDKClient
	beta    beta.SDKClient
	alpha   alpha.SDKClient
	link    *link
	sidecar *sidecar.Sidecar
}

// newGame runs a sidecar in this process, behind a link that can fail.
func newGame(t *testing.T, edits ...func(*agonesv1.GameServer)) *game {
	t.Parallel()
	return startGame(t, edits...)
}

func startGame(t *testing.T, edits ...func(*agonesv1.GameServer)) *game {
	r := rig.New(t, edits...)
	l := newLink(t, r.Config)
	ctx, stop := context.WithCancel(context.Background())
	running, err := sidecar.Start(ctx, sidecar.Options{
		Config: &rest.Config{Host: l.server.URL}, Namespace: r.Namespace, Name: rig.Name,
		GRPCAddr: "127.0.0.1:0", HTTPAddr: "127.0.0.1:0", ProbeAddr: "127.0.0.1:0",
		WriteInterval: 100 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		stop()
		assert.NoError(t, running.Wait())
	})
	g := connect(t, r, running.GRPCAddr())
	g.link, g.sidecar = l, running
	return g
}

func connect(t testing.TB, r *rig.Rig, addr string) *game {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &game{Rig: r, t: t, sdk: sdk.NewSDKClient(conn), beta: beta.NewSDKClient(conn), alpha: alpha.NewSDKClient(conn)}
}

func (g *game) ok(_ any, err error) {
	g.t.Helper()
	require.NoError(g.t, err)
}

func (g *game) ready()    { g.ok(g.sdk.Ready(g.t.Context(), &sdk.Empty{})) }
func (g *game) allocate() { g.ok(g.sdk.Allocate(g.t.Context(), &sdk.Empty{})) }
func (g *game) shutdown() { g.ok(g.sdk.Shutdown(g.t.Context(), &sdk.Empty{})) }

func (g *game) reserve(seconds int64) {
	g.ok(g.sdk.Reserve(g.t.Context(), &sdk.Duration{Seconds: seconds}))
}

func (g *game) label(key, value string) {
	g.ok(g.sdk.SetLabel(g.t.Context(), &sdk.KeyValue{Key: key, Value: value}))
}

// addRooms returns the count that the game is told.
func (g *game) addRooms(delta int64) int64 {
	counter, err := g.beta.UpdateCounter(g.t.Context(), &beta.UpdateCounterRequest{
		CounterUpdateRequest: &beta.CounterUpdateRequest{Name: "rooms", CountDiff: delta},
	})
	require.NoError(g.t, err)
	return counter.Count
}

// settled returns the server once every earlier call is stored or dropped. It follows them with a label.
func (g *game) settled() *agonesv1.GameServer {
	g.t.Helper()
	mark := rand.Text()
	g.label("settled", mark)
	return g.Await("earlier calls", func(server *agonesv1.GameServer) bool { return server.Labels["agones.dev/sdk-settled"] == mark })
}

// sees waits until the sidecar's watch shows the game such a server.
func (g *game) sees(done func(*sdk.GameServer) bool) {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), time.Minute)
	defer cancel()
	stream, err := g.sdk.WatchGameServer(ctx, &sdk.Empty{})
	require.NoError(g.t, err)
	for {
		server, err := stream.Recv()
		require.NoError(g.t, err)
		if done(server) {
			return
		}
	}
}

func (g *game) seesState(state agonesv1.State) {
	g.t.Helper()
	g.sees(func(server *sdk.GameServer) bool { return server.Status.State == string(state) })
}

// link is a proxy between the sidecar and the real API server.
type link struct {
	server *httptest.Server
	proxy  *httputil.ReverseProxy
	// outage is the HTTP status that answers everything, or 0.
	outage  atomic.Int32
	refused atomic.Int32
	writes  atomic.Int32
	// lagging makes watches deliver nothing.
	lagging atomic.Bool
	traps   chan chan *write
}

// write is a patch that the link has caught. The sidecar waits until it is answered or lost.
type write struct {
	// deliver passes it to the API server, and returns the status.
	deliver func() int
	answer  func()
	lose    func()
}

func newLink(t *testing.T, config *rest.Config) *link {
	target, err := url.Parse(config.Host)
	require.NoError(t, err)
	l := &link{proxy: httputil.NewSingleHostReverseProxy(target), traps: make(chan chan *write, 1)}
	l.proxy.Transport, err = rest.TransportFor(config)
	require.NoError(t, err)
	l.proxy.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	l.server = httptest.NewServer(l)
	t.Cleanup(l.server.Close)
	return l
}

func (l *link) fail(code int) {
	l.outage.Store(int32(code))
	l.server.CloseClientConnections()
}

func (l *link) heal() { l.outage.Store(0) }

// catch returns the first write after call.
func (l *link) catch(call func()) *write {
	trap := make(chan *write, 1)
	l.traps <- trap
	call()
	return <-trap
}

func (l *link) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if code := l.outage.Load(); code != 0 {
		l.refused.Add(1)
		http.Error(w, "no upstream", int(code))
		return
	}
	if r.URL.Query().Has("watch") {
		w = laggingWriter{w, l}
	}
	if r.Method == http.MethodPatch {
		l.writes.Add(1)
		select {
		case trap := <-l.traps:
			l.hold(w, r, trap)
			return
		default:
		}
	}
	l.proxy.ServeHTTP(w, r)
}

func (l *link) hold(w http.ResponseWriter, r *http.Request, trap chan *write) {
	body, _ := io.ReadAll(r.Body) // a short body fails at the API server
	detached := r.Clone(context.Background())
	detached.Body = io.NopCloser(bytes.NewReader(body))
	reply, answered := httptest.NewRecorder(), make(chan bool, 1)
	deliver := sync.OnceValue(func() int {
		l.proxy.ServeHTTP(reply, detached)
		return reply.Code
	})
	trap <- &write{deliver: deliver, answer: func() { answered <- true }, lose: func() { answered <- false }}
	select {
	case answer := <-answered:
		if answer {
			w.WriteHeader(deliver())
			_, _ = reply.Body.WriteTo(w)
			return
		}
	case <-r.Context().Done():
	}
	panic(http.ErrAbortHandler)
}

type laggingWriter struct {
	http.ResponseWriter
	link *link
}

func (w laggingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w laggingWriter) Write(data []byte) (int, error) {
	if w.link.lagging.Load() {
		return len(data), nil
	}
	return w.ResponseWriter.Write(data)
}
