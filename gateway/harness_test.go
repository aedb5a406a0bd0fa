package gateway_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/certs"
)

// transport is one of the ways by which a call can arrive.
type transport struct {
	name               string
	ownPorts, onlyGRPC bool
	rest, http2        bool
}

var (
	sharedGRPC = transport{name: "gRPC on a shared port"}
	nativeGRPC = transport{name: "gRPC alone on a shared port", onlyGRPC: true}
	ownGRPC    = transport{name: "gRPC on its own port", ownPorts: true}
	http1      = transport{name: "REST over HTTP1", rest: true}
	http2      = transport{name: "REST over HTTP2", rest: true, http2: true}

	grpcTransports = []transport{sharedGRPC, nativeGRPC, ownGRPC}
	transports     = []transport{sharedGRPC, nativeGRPC, ownGRPC, http1, http2}
)

func each(t *testing.T, ways []transport, test func(*testing.T, transport)) {
	t.Parallel()
	// These mostly wait, so they run together however few cores there are.
	var all sync.WaitGroup
	for _, way := range ways {
		all.Go(func() { t.Run(way.name, func(t *testing.T) { test(t, way) }) })
	}
	all.Wait()
}

// countingListener counts the connections that it accepts.
type countingListener struct {
	net.Listener
	accepted *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted.Add(1)
	}
	return conn, err
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// testGateway is a running gateway with its own CA.
type testGateway struct {
	*gateway.Gateway
	t        testing.TB
	way      transport
	back     *backEnd
	options  gateway.Options
	ca       *certs.Authority
	logs     logBuffer
	accepted atomic.Int64
	// stop begins the shutdown, and stopped closes when Run has returned.
	stop    context.CancelFunc
	stopped chan struct{}
}

func open(t testing.TB, way transport, adjust ...func(*testGateway)) *testGateway {
	g := &testGateway{t: t, way: way, back: &backEnd{}, ca: newCA(t, "federation"), stopped: make(chan struct{})}
	log := slog.New(slog.NewTextHandler(&g.logs, nil))
	g.options = gateway.Options{
		GRPC: g.listen(), Identity: certs.NewSource("identity", log), ClientCAs: certs.NewSource("CAs", log), Logger: log,
	}
	if g.options.REST = g.options.GRPC; way.ownPorts {
		g.options.REST = g.listen()
	}
	g.serveAs("eu")
	g.trust(g.ca)
	for _, change := range adjust {
		change(g)
	}
	var err error
	g.Gateway, err = gateway.New(g.back, g.back, g.options)
	require.NoError(t, err)
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	go func() {
		defer close(g.stopped)
		assert.NoError(t, g.Run(ctx))
	}()
	t.Cleanup(func() {
		g.stop()
		<-g.stopped
	})
	return g
}

func newCA(t testing.TB, name string) *certs.Authority {
	ca, err := certs.NewAuthority(name)
	require.NoError(t, err)
	return ca
}

func issue(t testing.TB, ca *certs.Authority, name string, role certs.Role) *tls.Certificate {
	bundle, err := ca.Issue(certs.Request{Name: name, Role: role})
	require.NoError(t, err)
	pair, err := tls.X509KeyPair(bundle.CertPEM, bundle.KeyPEM)
	require.NoError(t, err)
	return &pair
}

func (g *testGateway) listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(g.t, err)
	return countingListener{listener, &g.accepted}
}

func (g *testGateway) serveAs(name string) {
	bundle, err := g.ca.Issue(certs.Request{Name: name, Role: certs.Region, Hosts: []string{"127.0.0.1"}})
	require.NoError(g.t, err)
	require.NoError(g.t, g.options.Identity.Set(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM))
}

func (g *testGateway) trust(cas ...*certs.Authority) {
	var pem []byte
	for _, ca := range cas {
		pem = append(pem, ca.CertPEM()...)
	}
	require.NoError(g.t, g.options.ClientCAs.Set(nil, nil, pem))
}

func (g *testGateway) clientTLS(identity func() *tls.Certificate) *tls.Config {
	return &tls.Config{
		RootCAs:              g.options.Identity.Current().Pool(),
		ClientSessionCache:   tls.NewLRUClientSessionCache(1),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return identity(), nil },
	}
}

// caller has a gRPC connection and an HTTP client, both lazy.
type caller struct {
	*testGateway
	conn *grpc.ClientConn
	http *http.Client
	url  string
}

func (g *testGateway) matchmaker() caller { return g.as(issue(g.t, g.ca, "lobby", certs.Matchmaker)) }
func (g *testGateway) region() caller     { return g.as(issue(g.t, g.ca, "us", certs.Region)) }

func (g *testGateway) as(identity *tls.Certificate) caller {
	return g.with(g.clientTLS(func() *tls.Certificate { return identity }))
}

func (g *testGateway) with(config *tls.Config) caller {
	web := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: g.way.http2, MaxIdleConnsPerHost: 16}
	if g.way.onlyGRPC {
		config.NextProtos = []string{"h2", certs.OnlyGRPC}
	}
	creds, scheme := credentials.NewTLS(config), "https://"
	if g.options.DisableTLS {
		creds, scheme = insecure.NewCredentials(), "http://"
	}
	conn, err := grpc.NewClient("passthrough:///"+g.options.GRPC.Addr().String(), grpc.WithTransportCredentials(creds))
	require.NoError(g.t, err)
	g.t.Cleanup(func() {
		_ = conn.Close()
		web.CloseIdleConnections()
	})
	return caller{testGateway: g, conn: conn, http: &http.Client{Transport: web}, url: scheme + g.options.REST.Addr().String()}
}

func (c caller) billet() billetv1.AllocatorClient { return billetv1.NewAllocatorClient(c.conn) }
func (c caller) peer() peerv1.PeerClient          { return peerv1.NewPeerClient(c.conn) }

type restReply struct {
	code   int
	header http.Header
	body   string
}

func (c caller) send(ctx context.Context, method, path, body string, headers ...string) (restReply, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return restReply{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := c.http.Do(request)
	if err != nil {
		return restReply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return restReply{response.StatusCode, response.Header, string(text)}, err
}

func (c caller) post(path, body string, headers ...string) restReply {
	reply, err := c.send(c.t.Context(), http.MethodPost, path, body, headers...)
	require.NoError(c.t, err)
	return reply
}

// err reads a REST error back into the status that gRPC would have given.
func (r restReply) err() error {
	if r.code == http.StatusOK {
		return nil
	}
	var failed rpcstatus.Status
	if err := protojson.Unmarshal([]byte(r.body), &failed); err != nil {
		return errors.New(r.body)
	}
	return status.ErrorProto(&failed)
}

// allocate calls the Agones API over the gateway's transport, and returns the response's headers too.
func (c caller) allocate(
	ctx context.Context, r *allocation.AllocationRequest, headers ...string,
) (*allocation.AllocationResponse, metadata.MD, error) {
	if !c.way.rest {
		var header, trailer metadata.MD
		outgoing := metadata.AppendToOutgoingContext(ctx, headers...)
		reply, err := allocation.NewAllocationServiceClient(c.conn).Allocate(outgoing, r, grpc.Header(&header), grpc.Trailer(&trailer))
		return reply, metadata.Join(header, trailer), err
	}
	raw, err := c.send(ctx, http.MethodPost, "/gameserverallocation", protojson.Format(r), headers...)
	seen := metadata.MD{}
	for name, values := range raw.header {
		seen.Set(name, values...)
	}
	if err == nil {
		err = raw.err()
	}
	if err != nil {
		return nil, seen, err
	}
	reply := &allocation.AllocationResponse{}
	return reply, seen, protojson.Unmarshal([]byte(raw.body), reply)
}

func (c caller) try() error {
	_, _, err := c.allocate(context.Background(), anyServer())
	return err
}

func anyServer() *allocation.AllocationRequest {
	return &allocation.AllocationRequest{Namespace: "games"}
}

func failing(code codes.Code, failure *billetv1.Failure) func(*testGateway) {
	return func(g *testGateway) {
		failed, err := status.New(code, "as the back end says").WithDetails(failure)
		require.NoError(g.t, err)
		g.back.onAllocate = func(context.Context, *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
			return nil, failed.Err()
		}
	}
}

func requireFailure(t testing.TB, err error, code codes.Code, reason billetv1.Failure_Reason, text string) {
	t.Helper()
	require.Equal(t, code, status.Code(err), "%v", err)
	require.ErrorContains(t, err, text)
	require.NotEmpty(t, status.Convert(err).Details())
	require.Equal(t, reason, status.Convert(err).Details()[0].(*billetv1.Failure).GetReason())
}

func requireProto(t testing.TB, want, got proto.Message) {
	t.Helper()
	require.JSONEq(t, protojson.Format(want), protojson.Format(got))
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, time.Minute, 5*time.Millisecond, what)
}
