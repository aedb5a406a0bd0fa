// Package gateway serves the allocator's APIs: gRPC, REST and the Kubernetes aggregated API.
// It decides who may call what, and gives its back ends only valid requests in canonical form.
// It adds no deadline, and never withholds an answer that a back end has returned.
package gateway

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/console"
	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/gateway/internal/port"
	"github.com/billet-project/billet/gateway/internal/unserved"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/certs"
)

const (
	defaultConnectionAge = 10 * time.Minute
	// defaultUploadTimeout bounds a request's arrival, but not the work that follows.
	defaultUploadTimeout = 10 * time.Second
	refreshInterval      = 500 * time.Millisecond
)

// Options configure a Gateway.
type Options struct {
	// GRPC and REST may be the same listener, and either may be nil. Run closes them.
	GRPC, REST net.Listener
	// Identity is the server's certificate, from package identity. It is required unless DisableTLS is set.
	Identity *certs.Source
	// ClientCAs sign the callers' certificates. They are required unless DisableTLS or DisableMTLS is set.
	ClientCAs               *certs.Source
	DisableTLS, DisableMTLS bool
	// AccessRules is the path of a file that says who may do what. Unset, any trusted caller may do anything.
	AccessRules string
	// UnallocatedStatus is the HTTP status whose code the Agones API gives for "no server". Unset, it is 429.
	UnallocatedStatus int
	// MaxConnectionAge is when a client is asked to reconnect. Unset, it is 10 minutes.
	MaxConnectionAge time.Duration
	// Aggregated serves GameServerAllocation to the Kubernetes API server. Unset, it is off.
	Aggregated *Aggregated
	// Console serves the read-only page. Unset, it is off.
	Console *Console
	// Ready says why the back ends cannot serve yet. Unset, they always can.
	Ready func() error
	// Logger is the default one when unset.
	Logger *slog.Logger
	// AllocationLog gets one JSON line for each allocation, in one Write. It must be safe for concurrent use,
	// and must not block. Unset, no line is made.
	AllocationLog io.Writer

	// uploadTimeout lets tests shorten defaultUploadTimeout.
	uploadTimeout time.Duration
}

// Aggregated configures the port that an APIService points at.
type Aggregated struct {
	Listener net.Listener
	// Identity is this port's certificate. Unset, it is that of the other ports.
	Identity *certs.Source
	// ProxyCAs sign the certificate of the API server's front proxy, which is the only caller accepted.
	ProxyCAs *certs.Source
	// ProxyNames returns the common names that certificate may have. None allows any.
	ProxyNames func() []string
}

// Gateway serves the allocator's APIs.
type Gateway struct {
	allocator   billetv1.AllocatorServer
	peer        peerv1.PeerServer
	options     Options
	log         *slog.Logger
	rules       *access.File
	unallocated codes.Code
	health      *health.Server
	metrics     *metrics
	activity    activity
	budget      *inflight.Budget
	traffic     console.Traffic
	endings     unserved.Tally
	draining    atomic.Bool
	watches     map[access.Verb]*watchQuota
	// stopping is closed when Run's context ends.
	stopping <-chan struct{}
}

// New checks the options and reads the access rules. Nothing is served until Run.
func New(allocator billetv1.AllocatorServer, peer peerv1.PeerServer, options Options) (*Gateway, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	g := &Gateway{allocator: allocator, peer: peer, options: options, log: cmp.Or(options.Logger, slog.Default()), health: health.NewServer()}
	g.options.uploadTimeout = cmp.Or(options.uploadTimeout, defaultUploadTimeout)
	g.budget = inflight.NewBudget(g.options.uploadTimeout)
	g.watches = newWatchQuotas()
	var known bool
	if g.unallocated, known = unallocatedCodes[cmp.Or(options.UnallocatedStatus, http.StatusTooManyRequests)]; !known {
		g.unallocated = codes.ResourceExhausted
		g.log.Warn("no gRPC code has this HTTP status; \"no server\" is 429", "status", options.UnallocatedStatus)
	}
	var rulesErr, metricsErr error
	g.rules, rulesErr = access.Open(options.AccessRules, g.log)
	g.metrics, metricsErr = newMetrics()
	if err := errors.Join(rulesErr, metricsErr); err != nil {
		return nil, err
	}
	for _, quota := range g.watches { // so that the series exist before the first watch
		g.metrics.watches.Add(context.Background(), 0, quota.labels())
	}
	return g, nil
}

func (o Options) check() error {
	switch {
	case o.GRPC == nil && o.REST == nil:
		return errors.New("nothing to serve: give a gRPC listener, a REST listener or both")
	case o.Identity == nil && (!o.DisableTLS || o.Aggregated != nil && o.Aggregated.Identity == nil):
		return errors.New("TLS needs an identity")
	case o.ClientCAs == nil && o.mutual():
		return errors.New("mTLS needs client CAs")
	case o.Aggregated != nil && (o.Aggregated.Listener == nil || o.Aggregated.ProxyCAs == nil || o.Aggregated.ProxyNames == nil):
		return errors.New("the aggregated API needs a listener, and the front proxy's CAs and names")
	case o.Console != nil && !o.Console.onLoopback():
		return errors.New("the console has no login, so it needs a listener on a loopback address")
	case o.MaxConnectionAge < 0:
		return errors.New("the maximum connection age is negative")
	}
	return nil
}

func (o Options) mutual() bool { return !o.DisableTLS && !o.DisableMTLS }

// Run serves until ctx ends. It then stops accepting, ends the watches, and returns when every call in flight has been answered.
func (g *Gateway) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, g.Drain)()
	g.stopping = ctx.Done()
	g.shareEndings()
	for _, p := range g.ports() {
		g.log.Info("serving", "address", p.Listener.Addr().String(),
			"grpc", p.GRPC != nil, "http", p.HTTP != nil, "tls", p.Identity != nil, "mtls", p.ClientCAs != nil)
		group.Go(func() error { return p.Serve(ctx) })
	}
	if g.options.Console != nil {
		group.Go(func() error { return g.serveConsole(ctx) })
	}
	for ctx.Err() == nil {
		g.refreshHealth()
		g.rules.Reload()
		select {
		case <-ctx.Done():
		case <-time.After(refreshInterval):
		}
	}
	err := group.Wait()
	g.activity.wait()
	return err
}

// Drain fails Ready and gRPC health, so that traffic moves to other replicas. Serving goes on.
func (g *Gateway) Drain() {
	g.draining.Store(true)
	g.health.Shutdown()
}

// Ready says why this replica should be sent no traffic, if so.
func (g *Gateway) Ready() error {
	switch {
	case g.draining.Load():
		return errors.New("shutting down")
	case !g.options.DisableTLS && g.options.Identity.Current().Certificate == nil:
		return errors.New("there is no server certificate yet; supply tls.crt and tls.key")
	case g.options.Ready != nil:
		return g.options.Ready()
	}
	return nil
}

func (g *Gateway) ports() []*port.Port {
	var ports []*port.Port
	open := func(listener net.Listener) *port.Port {
		if len(ports) > 0 && ports[0].Listener == listener {
			return ports[0]
		}
		p := &port.Port{
			Listener: listener,
			MaxAge:   cmp.Or(g.options.MaxConnectionAge, defaultConnectionAge),
			Draining: g.draining.Load,
			Quiet:    g.activity.quietFor,
			Open:     g.metrics.connections,
			Refused:  g.metrics.refusedHandshakes,
			Log:      g.log,
		}
		if !g.options.DisableTLS {
			p.Identity = g.options.Identity
		}
		if g.options.mutual() {
			p.ClientCAs = g.options.ClientCAs
		}
		ports = append(ports, p)
		return p
	}
	if g.options.GRPC != nil {
		open(g.options.GRPC).GRPC = func(client *x509.Certificate, options ...grpc.ServerOption) *grpc.Server {
			return g.session(client).grpcServer(options)
		}
	}
	if g.options.REST != nil {
		open(g.options.REST).HTTP = func(client *x509.Certificate) http.Handler {
			s := g.session(client)
			return s.counted(restAPI{s}, writeError)
		}
	}
	if aggregated := g.options.Aggregated; aggregated != nil {
		p := open(aggregated.Listener)
		p.Identity, p.ClientCAs = cmp.Or(aggregated.Identity, g.options.Identity), aggregated.ProxyCAs
		p.HTTP = g.aggregatedAPI
	}
	return ports
}
