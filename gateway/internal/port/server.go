package port

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	// maxStreams is above a caller's share of calls, so that a client is told that it has too many, and does not queue them unseen.
	maxStreams     = 1 << 15
	maxHeaderBytes = 64 << 10
	// A fixed window spares gRPC the ping with which it measures the link on every call.
	// Bytes that nobody has asked for are not counted, so a stream may send ahead the least that gRPC allows.
	streamWindow = 64 << 10
	// gRPC's own transport reopens a connection's window as bytes arrive, and net/http as they are read.
	grpcWindow = 1 << 20
	httpWindow = 256 << 10
	// net/http keeps a buffer of the largest frame for the life of a connection.
	maxFrameBytes = 16 << 10
	// A client that stays silent for pingAfter, and then for pingTimeout, is gone.
	pingAfter   = 30 * time.Second
	pingTimeout = 20 * time.Second
	idleTimeout = 5 * time.Minute
)

// server serves one connection. Only serve and stop block.
type server interface {
	serve(net.Conn)
	// retire asks the client to make its next calls on a new connection.
	retire()
	// closeWhenIdle goes further, for a client that will not notice until it next calls.
	closeWhenIdle()
	stop()
}

// newServer prefers gRPC's own transport, which is faster, whenever the connection can carry nothing else.
func (p *Port) newServer(raw *conn, chain []*x509.Certificate) server {
	var client *x509.Certificate
	if len(chain) > 0 {
		client = chain[0]
	}
	if p.HTTP == nil || p.GRPC != nil && raw.onlyGRPC {
		return &grpcServer{server: p.GRPC(client,
			grpc.ConnectionTimeout(handshakeTimeout),
			grpc.MaxConcurrentStreams(maxStreams),
			grpc.MaxHeaderListSize(maxHeaderBytes),
			grpc.StaticStreamWindowSize(streamWindow),
			grpc.StaticConnWindowSize(grpcWindow),
			grpc.InTapHandle(noteHeaderBytes),
			grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout}),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		)}
	}
	s := &httpServer{port: p, client: client, rest: p.HTTP(client)}
	s.server = http.Server{
		Handler:   s,
		Protocols: new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameBytes,
			MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: httpWindow,
			SendPingTimeout: pingAfter, PingTimeout: pingTimeout,
		},
		ReadHeaderTimeout: handshakeTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          log.New(httpLog{p.Log}, "", 0),
	}
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetUnencryptedHTTP2(true) // over TLS too, as an http2Conn
	return s
}

type grpcServer struct {
	server  *grpc.Server
	retired sync.Once
}

func (s *grpcServer) serve(c net.Conn) { _ = s.server.Serve(newSoleListener(c)) }
func (s *grpcServer) closeWhenIdle()   { s.retired.Do(func() { go s.server.GracefulStop() }) }
func (s *grpcServer) stop()            { s.server.Stop() }

// retire waits, since a server that has yet to take up its connection would close it without a GOAWAY.
func (s *grpcServer) retire() { time.AfterFunc(noticePeriod, s.closeWhenIdle) }

// httpServer also carries gRPC, on a shared port. net/http then owns pings and GOAWAY.
type httpServer struct {
	port   *Port
	client *x509.Certificate
	server http.Server
	rest   http.Handler

	grpc      *grpc.Server
	startGRPC sync.Once

	retired, http2 atomic.Bool
}

func (s *httpServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.http2.Store(r.ProtoMajor == 2)
	if s.retired.Load() || r.ProtoMajor == 1 && s.port.Draining() {
		w.Header().Set("Connection", "close") // on HTTP/2, net/http sends GOAWAY instead
	}
	if s.port.GRPC != nil && r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		if s.startGRPC.Do(func() { s.grpc = s.port.GRPC(s.client) }); s.grpc != nil {
			s.grpc.ServeHTTP(w, withBodyAside(r))
		}
		return
	}
	s.rest.ServeHTTP(w, r)
}

func (s *httpServer) serve(c net.Conn) {
	if secure, ok := c.(*tls.Conn); ok && secure.ConnectionState().NegotiatedProtocol == "h2" {
		c = &http2Conn{Conn: c}
	}
	_ = s.server.Serve(newSoleListener(c))
}

// retire leaves an idle HTTP/1 connection open, since its client may be sending a request this instant.
func (s *httpServer) retire() {
	s.retired.Store(true)
	if s.http2.Load() {
		s.closeWhenIdle()
	}
}

// closeWhenIdle starts a shutdown, without waiting for its end.
func (s *httpServer) closeWhenIdle() {
	over, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.server.Shutdown(over)
}

func (s *httpServer) stop() {
	_ = s.server.Close()
	if s.startGRPC.Do(func() {}); s.grpc != nil {
		s.grpc.Stop()
	}
}

// httpLog keeps net/http's complaints about misbehaving clients out of the log, but not its report of a panic.
type httpLog struct{ log *slog.Logger }

func (h httpLog) Write(line []byte) (int, error) {
	text, level := strings.TrimSpace(string(line)), slog.LevelDebug
	if strings.Contains(text, "panic serving") {
		level = slog.LevelError
	}
	h.log.Log(context.Background(), level, text)
	return len(line), nil
}
