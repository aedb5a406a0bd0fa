package client

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/version"
)

// maxDoublings caps how long an entry region that keeps failing is set aside: 32 times the patience.
const maxDoublings = 5

// entry is one entry region.
type entry struct {
	endpoint, serverName string
	identity             *certs.Source
	dialer               func(context.Context, string) (net.Conn, error)
	log                  *slog.Logger
	// failed wakes tend when the region is set aside.
	failed chan struct{}

	mu sync.Mutex
	// link is nil once closed.
	link  *link
	aside bool
	// strikes counts the times set aside since the last answered call.
	strikes int
}

// link is a connection made with one version of the certificates.
type link struct {
	conn     *grpc.ClientConn
	material *certs.Material
	calls    sync.WaitGroup
	// recent is set once the replica at the far end has shown that it is newer than the first release.
	recent atomic.Bool
}

func newEntry(endpoint string, options Options, identity *certs.Source, log *slog.Logger) (*entry, error) {
	target, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	e := &entry{
		endpoint: target, serverName: options.ServerName, identity: identity, dialer: options.Dial,
		log: log.With("endpoint", target), failed: make(chan struct{}, 1),
	}
	e.link, err = e.dial()
	return e, err
}

func parseEndpoint(endpoint string) (string, error) {
	text := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(endpoint)), "https://"), "/")
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), "443"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	isName := host != "" && !strings.ContainsAny(host, "/,[]:") && !strings.ContainsFunc(host, unicode.IsSpace)
	if err != nil || number == 0 || !isName && net.ParseIP(host) == nil {
		return "", fmt.Errorf("endpoint %q is not a host and port, such as eu.example.com:443", endpoint)
	}
	return net.JoinHostPort(host, port), nil
}

func (e *entry) dial() (*link, error) {
	material := e.identity.Current()
	config := &tls.Config{ServerName: e.serverName, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", certs.OnlyGRPC}}
	made := &link{material: material}
	config.VerifyConnection = func(tls.ConnectionState) error {
		made.recent.Store(false) // each handshake may be with another replica
		return nil
	}
	if material.Certificate != nil {
		// Always present it, so that a region that distrusts it says so.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return material.Certificate, nil }
	}
	if len(material.Roots) > 0 {
		config.RootCAs = material.Pool()
	}
	scheme, dialer := "dns:///", grpc.DialOption(grpc.EmptyDialOption{})
	if e.dialer != nil {
		scheme, dialer = "passthrough:///", grpc.WithContextDialer(e.dialer)
	}
	conn, err := grpc.NewClient(scheme+e.endpoint, dialer,
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithUserAgent("billet-client/"+version.String()),
		grpc.WithDisableServiceConfig(),
		grpc.WithIdleTimeout(0),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute, Timeout: 10 * time.Second}),
		// gRPC's own backoff grows to two minutes, long after a region is back.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           grpcbackoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	if err != nil {
		return nil, fmt.Errorf("endpoint %q: %w", e.endpoint, err)
	}
	made.conn = conn
	conn.Connect()
	return made, nil
}

// connection returns a link made with the current certificates, and the caller then owes it a calls.Done.
// An older one closes after its last call.
func (e *entry) connection() (*link, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.link == nil {
		return nil, errClosed
	}
	if old := e.link; old.material != e.identity.Current() {
		fresh, err := e.dial()
		if err != nil {
			return nil, err
		}
		e.link = fresh
		go old.close()
	}
	e.link.calls.Add(1)
	return e.link, nil
}

func (l *link) close() {
	l.calls.Wait()
	_ = l.conn.Close() // fails only if closed already
}

func (e *entry) close() {
	e.mu.Lock()
	last := e.link
	e.link = nil
	e.mu.Unlock()
	if last != nil {
		last.close()
	}
}

func (e *entry) isAside() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.aside
}

func (e *entry) setAside(cause string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.aside {
		return
	}
	e.aside = true
	e.strikes++
	e.log.Warn("entry region set aside", "cause", cause)
	select {
	case e.failed <- struct{}{}:
	default:
	}
}

// answered records that a call got a real answer here.
func (e *entry) answered() {
	e.restore()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.strikes = 0
}

func (e *entry) restore() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.aside {
		e.log.Info("entry region back in use")
	}
	e.aside = false
}

// tend brings a region back by probing it, so that no match pays for finding out.
func (e *entry) tend(ctx context.Context, patience time.Duration) {
	for {
		e.mu.Lock()
		var rested <-chan time.Time
		if e.aside {
			rested = time.After(patience << min(max(e.strikes-1, 0), maxDoublings))
		}
		e.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-e.failed:
		case <-rested:
			link, err := e.connection()
			if err != nil {
				continue
			}
			if code := probe(ctx, link.conn, patience); code == codes.OK || code == codes.Unimplemented {
				e.restore()
			}
			link.calls.Done()
		}
	}
}

// probe asks for the region's gRPC health. Any code but DeadlineExceeded is a sign of life, or of a connection already failed.
func probe(ctx context.Context, conn *grpc.ClientConn, timeout time.Duration) codes.Code {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	health, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err == nil && health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return codes.Unavailable
	}
	return status.Code(err)
}
