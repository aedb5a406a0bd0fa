package peers

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

// ErrNotSent marks a call that certainly did not reach the other side.
var ErrNotSent = errors.New("not sent")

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
	// FirstRelease means that the other side, when it last answered, ran Billet's first release.
	FirstRelease bool

	// agonesOnly means that the other side offers this caller only the Agones service.
	agonesOnly bool
	// peerRefusal is set when that is because it refuses this caller the peer service.
	peerRefusal string
	// cluster is the name that the other side gives itself.
	cluster  string
	capacity *peerv1.Capacity
	fleets   *peerv1.Fleets
	rollouts *peerv1.Rollouts
	policies *peerv1.Policies
	// apiServerFault is set while the other side's API server does not answer it.
	apiServerFault string
}

// transport is what all users of a connection share.
type transport struct {
	config     ConnConfig
	conn       atomic.Pointer[grpc.ClientConn]
	handshakes handshakes
	// replied is set by each answer to a call, and cleared at each beat.
	replied atomic.Bool
	// bulk is set by each part of a long list of matches, and cleared at each beat.
	bulk atomic.Bool
}

// channel is one use of a connection: as a whole, or for one namespace. It has its own view, and makes calls only while that is Up.
type channel struct {
	*transport
	view    atomic.Pointer[View]
	calls   atomic.Int64
	settled chan struct{}
}

func newChannel(over *transport) *channel {
	c := &channel{transport: over, settled: make(chan struct{})}
	c.view.Store(&View{Since: time.Now()})
	return c
}

// Busy reports whether a call is in flight.
func (c *channel) Busy() bool { return c.calls.Load() > 0 }

// View returns what the connection knows now.
func (c *channel) View() *View { return c.view.Load() }

// Cluster returns the other side, in the form that it was last found to have.
func (c *channel) Cluster() Cluster {
	if c.View().agonesOnly {
		return agonesPeer{c}
	}
	return billetPeer{c}
}

// Settled returns what the connection knows once it is past Connecting, or when ctx ends.
func (c *channel) Settled(ctx context.Context) *View {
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
func (c *channel) CertificateExpiry() time.Time { return c.handshakes.expiry(c.config.TLS) }

// Invoke implements grpc.ClientConnInterface. The call fails as soon as the other side falls silent.
func (c *channel) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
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
	if err == nil || status.Code(err) == codes.ResourceExhausted { // as Agones says "full"
		c.replied.Store(true)
	}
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

// NewStream completes grpc.ClientConnInterface. The only streams are the connection's own.
func (c *channel) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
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

// store replaces the view, and returns the last. The caller holds the Conn's lock.
func (c *channel) store(next View) *View {
	last := c.View()
	if next.Since = last.Since; next.Phase != last.Phase {
		next.Since = time.Now()
	}
	c.view.Store(&next)
	if last.Phase == Connecting && next.Phase != Connecting {
		close(c.settled)
	}
	return last
}

// publish is store, with notice to whoever waits for a change.
func (c *channel) publish(next View) *View {
	last := c.store(next)
	if next.Phase != last.Phase || next.capacity != last.capacity {
		c.config.OnChange()
	}
	return last
}

// down is the view with a fault.
func (v *View) down(fault Fault) View {
	next := *v
	next.Phase, next.Fault = Down, fault
	return next
}
