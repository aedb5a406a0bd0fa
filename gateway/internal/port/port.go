// Package port serves gRPC, HTTP or both on a listener, and owns the life of each connection.
//
// Every connection gets a server of its own. Neither gRPC nor net/http can ask one connection
// to leave, but both can stop a whole server gracefully. Old age, a removed CA and shutdown
// therefore all end a connection the same way, without failing a call.
package port

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/billet-project/billet/internal/certs"
)

const (
	// noticePeriod is how long a busy HTTP/1 client has to see "Connection: close", and a new client to make its first call.
	noticePeriod = 200 * time.Millisecond
	// grace is how long a connection outlives its CA and, at shutdown, the last call.
	grace = time.Second
)

// Port is what to serve on one listener.
type Port struct {
	Listener net.Listener
	// Identity is nil for no TLS.
	Identity *certs.Source
	// ClientCAs is nil to ask for no client certificate.
	ClientCAs *certs.Source
	// GRPC registers the services for one client, whose certificate may be nil. Nil serves no gRPC.
	GRPC func(client *x509.Certificate, options ...grpc.ServerOption) *grpc.Server
	// HTTP returns the handler for one client. Nil serves only gRPC.
	HTTP   func(client *x509.Certificate) http.Handler
	MaxAge time.Duration
	// Draining reports that HTTP/1 clients should reconnect, and so reach another replica.
	Draining func() bool
	// Quiet reports that no call has been in flight for the given time.
	Quiet func(time.Duration) bool
	// Open counts connections and Refused counts failed handshakes.
	Open    metric.Int64UpDownCounter
	Refused metric.Int64Counter
	Log     *slog.Logger

	tls         *tls.Config
	refusalLogs rate.Sometimes
}

// Serve accepts connections until ctx ends, and returns when the last has left.
func (p *Port) Serve(ctx context.Context) error {
	p.tls = p.tlsConfig()
	p.refusalLogs = rate.Sometimes{First: 10, Interval: time.Minute}
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = p.Listener.Close() })

	acceptLogs := rate.Sometimes{Interval: time.Minute}
	for {
		raw, err := p.Listener.Accept()
		switch {
		case err == nil:
			connections.Go(func() { p.serve(ctx, &conn{Conn: raw, closed: make(chan struct{})}) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("serving on %s: %w", p.Listener.Addr(), err)
		default: // such as too many open files, which passes
			acceptLogs.Do(func() { p.Log.Warn("cannot accept connections", "address", p.Listener.Addr().String(), "error", err) })
			time.Sleep(noticePeriod)
		}
	}
}

// serve sees one connection through, from its handshake to its close.
func (p *Port) serve(ctx context.Context, raw *conn) {
	defer raw.Close()
	var trustChanged <-chan struct{}
	if p.ClientCAs != nil {
		trustChanged = p.ClientCAs.Changed()
	}
	stream, chain, err := p.handshake(ctx, raw)
	if err != nil {
		p.refuse(ctx, raw, err)
		return
	}
	verifiedAt := time.Now()
	p.Open.Add(ctx, 1)
	defer p.Open.Add(ctx, -1)

	server := p.newServer(raw, chain)
	defer server.stop()
	go server.serve(stream)

	// The jitter keeps connections that were opened together from leaving together.
	aged := time.After(p.MaxAge - rand.N(p.MaxAge/5+1))
	for {
		select {
		case <-raw.closed:
			return
		case <-aged:
			server.retire()
		case <-trustChanged:
			trustChanged = p.ClientCAs.Changed()
			if p.verify(chain, verifiedAt) != nil {
				p.Log.Info("closing a connection whose CA is no longer trusted",
					"client", chain[0].Subject.String(), "address", raw.RemoteAddr().String())
				dismiss(server, raw, func() bool { return true })
				return
			}
		case <-ctx.Done():
			dismiss(server, raw, func() bool { return p.Quiet(grace) })
			return
		}
	}
}

// dismiss asks the client to leave. It returns when the client has, or when the grace is over and mayCut agrees.
func dismiss(server server, raw *conn, mayCut func() bool) {
	server.retire()
	for wait := noticePeriod; ; wait = grace - noticePeriod {
		select {
		case <-raw.closed:
			return
		case <-time.After(wait):
		}
		if wait != noticePeriod && mayCut() {
			_ = raw.Close()
			return
		}
		server.closeWhenIdle()
	}
}
