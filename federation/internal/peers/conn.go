package peers

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/internal/network"
)

// ErrNotSent marks a call that certainly did not reach the other side.
var ErrNotSent = errors.New("not sent")

// ConnConfig says where a connection leads.
type ConnConfig struct {
	Endpoint string
	TLS      *tls.Config
	Network  network.Network
	// Namespace is the one to watch. Empty asks for heartbeats alone.
	Namespace string
	// Keys is kept current with those of Namespace. It may be nil.
	Keys *Keys
	// OnChange is called when the phase or the capacity changes. It must not block.
	OnChange func()
	Logger   *slog.Logger
}

// Phase says whether the other side answers.
type Phase uint8

// The phases. A connection is Connecting only at first, for about a second at most.
const (
	Connecting Phase = iota
	Up
	Down
)

// View is what a connection knows at one moment. It is never changed once made.
type View struct {
	Phase Phase
	// Since is when the phase began.
	Since time.Time
	// Fault says why the connection is Down.
	Fault     Fault
	RoundTrip time.Duration
	// ClockAhead is how far the other side's clock is ahead of ours.
	ClockAhead time.Duration

	// agonesOnly means that the other side offers this caller only the Agones service.
	agonesOnly bool
	// peerRefusal is set when that is because it refuses this caller the peer service.
	peerRefusal string
	// cluster is the name that the other side gives itself.
	cluster  string
	capacity *peerv1.Capacity
}

// Conn is a gRPC connection that looks after itself.
type Conn struct {
	config     ConnConfig
	view       atomic.Pointer[View]
	conn       atomic.Pointer[grpc.ClientConn]
	calls      atomic.Int64
	handshakes handshakes
	settled    chan struct{}
	stop       context.CancelFunc
	stopped    chan struct{}
}

// Dial starts connecting, and keeps at it until Close.
func Dial(config ConnConfig) *Conn {
	config.Keys = cmp.Or(config.Keys, &Keys{})
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{config: config, settled: make(chan struct{}), stop: stop, stopped: make(chan struct{})}
	c.view.Store(&View{Since: time.Now()})
	go c.run(ctx)
	return c
}

// Close ends the connection and any call on it.
func (c *Conn) Close() {
	c.stop()
	<-c.stopped
}

// Busy reports whether a call is in flight.
func (c *Conn) Busy() bool { return c.calls.Load() > 0 }

// View returns what the connection knows now.
func (c *Conn) View() *View { return c.view.Load() }

// Cluster returns the other side, in the form that it was last found to have.
func (c *Conn) Cluster() Cluster {
	if c.View().agonesOnly {
		return agonesPeer{c}
	}
	return billetPeer{c}
}

// Settled returns what the connection knows once it is past Connecting, or when ctx ends.
func (c *Conn) Settled(ctx context.Context) *View {
	if view := c.View(); view.Phase != Connecting {
		return view
	}
	select {
	case <-c.settled:
	case <-ctx.Done():
	}
	return c.View()
}

// CertificateExpiry is when the first certificate used on the connection expires. It is zero if none is known.
func (c *Conn) CertificateExpiry() time.Time { return c.handshakes.expiry(c.config.TLS) }

// Invoke implements grpc.ClientConnInterface. The call fails as soon as the other side falls silent.
func (c *Conn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	c.calls.Add(1)
	defer c.calls.Add(-1)
	switch view := c.Settled(ctx); view.Phase {
	case Connecting:
		return fmt.Errorf("%w: still connecting", ErrNotSent)
	case Down:
		return fmt.Errorf("%w: %s", ErrNotSent, view.Fault.Cause)
	}
	var reached peer.Peer // gRPC fills this only if the call got a stream
	err := c.conn.Load().Invoke(withTrace(ctx), method, request, reply, append(options, grpc.Peer(&reached))...)
	switch {
	case err == nil:
		return nil
	case reached.Addr == nil:
		return fmt.Errorf("%w: %s", ErrNotSent, status.Convert(err).Message())
	case errors.Is(err, grpc.ErrClientConnClosing) && ctx.Err() == nil: //nolint:staticcheck // no other way to tell our own Close
		return errSilent
	}
	return err
}

// NewStream completes grpc.ClientConnInterface. The connection's only stream is its own.
func (c *Conn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

func withTrace(ctx context.Context) context.Context {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ctx
	}
	headers := propagation.MapCarrier{}
	otel.GetTextMapPropagator().Inject(ctx, headers)
	for name, value := range headers {
		ctx = metadata.AppendToOutgoingContext(ctx, name, value)
	}
	return ctx
}

// publish replaces the view. Only the connection's own goroutine calls it.
func (c *Conn) publish(next View) {
	last := c.View()
	if next.Phase != last.Phase {
		next.Since = time.Now()
	}
	c.view.Store(&next)
	if last.Phase == Connecting && next.Phase != Connecting {
		close(c.settled)
	}
	switch {
	case next.Phase == Up && (last.Phase != Up || last.agonesOnly != next.agonesOnly):
		c.config.Logger.Info("link is up", "endpoint", c.config.Endpoint, "agonesOnly", next.agonesOnly)
	case next.Phase == Down && (last.Phase != Down || last.Fault.Reason != next.Fault.Reason):
		c.config.Logger.Warn("link is down", "endpoint", c.config.Endpoint, "reason", next.Fault.Reason, "cause", next.Fault.Cause)
	}
	if next.Phase != last.Phase || next.capacity != last.capacity {
		c.config.OnChange()
	}
}
