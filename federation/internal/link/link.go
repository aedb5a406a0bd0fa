// Package link keeps one warm connection to another allocator, and knows at
// every moment whether it answers, what it can offer and which keys it holds.
package link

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

// Config says where a link leads.
type Config struct {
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

// The phases. A link is Connecting only at first, for about a second at most.
const (
	Connecting Phase = iota
	Up
	Down
)

// View is what a link knows at one moment. It is never changed once made.
type View struct {
	Phase Phase
	// Since is when the phase began.
	Since time.Time
	// Fault says why the link is Down.
	Fault Fault
	// Stock means that the other side offers this caller only the Agones service.
	Stock bool
	// PeerRefusal is set when that is because it refuses this caller the peer service.
	PeerRefusal string
	// Cluster is the name that the other side gives itself.
	Cluster   string
	Capacity  *peerv1.Capacity
	RoundTrip time.Duration
	// ClockAhead is how far the other side's clock is ahead of ours.
	ClockAhead time.Duration
}

// Link is a gRPC connection that looks after itself.
type Link struct {
	config  Config
	view    atomic.Pointer[View]
	conn    atomic.Pointer[grpc.ClientConn]
	calls   atomic.Int64
	shake   handshakes
	settled chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

// Open starts connecting, and keeps at it until Close.
func Open(config Config) *Link {
	config.Keys = cmp.Or(config.Keys, &Keys{})
	ctx, stop := context.WithCancel(context.Background())
	l := &Link{config: config, settled: make(chan struct{}), stop: stop, stopped: make(chan struct{})}
	l.view.Store(&View{Since: time.Now()})
	go l.run(ctx)
	return l
}

// Close ends the link and any call on it.
func (l *Link) Close() {
	l.stop()
	<-l.stopped
}

// Busy reports whether a call is in flight.
func (l *Link) Busy() bool { return l.calls.Load() > 0 }

// View returns what the link knows now.
func (l *Link) View() *View { return l.view.Load() }

// Settled returns what the link knows once it is past Connecting, or when ctx ends.
func (l *Link) Settled(ctx context.Context) *View {
	if view := l.View(); view.Phase != Connecting {
		return view
	}
	select {
	case <-l.settled:
	case <-ctx.Done():
	}
	return l.View()
}

// CertificateExpiry is when the first certificate used on the link expires. It is zero if none is known.
func (l *Link) CertificateExpiry() time.Time { return l.shake.expiry(l.config.TLS) }

// Invoke implements grpc.ClientConnInterface. The call fails as soon as the other side falls silent.
func (l *Link) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	l.calls.Add(1)
	defer l.calls.Add(-1)
	switch view := l.Settled(ctx); view.Phase {
	case Connecting:
		return fmt.Errorf("%w: still connecting", ErrNotSent)
	case Down:
		return fmt.Errorf("%w: %s", ErrNotSent, view.Fault.Cause)
	}
	var reached peer.Peer // gRPC fills this only if the call got a stream
	err := l.conn.Load().Invoke(withTrace(ctx), method, request, reply, append(options, grpc.Peer(&reached))...)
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

// NewStream completes grpc.ClientConnInterface. The link's only stream is its own.
func (l *Link) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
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

// publish replaces the view. Only the link's own goroutine calls it.
func (l *Link) publish(next View) {
	last := l.View()
	if next.Phase != last.Phase {
		next.Since = time.Now()
	}
	l.view.Store(&next)
	if last.Phase == Connecting && next.Phase != Connecting {
		close(l.settled)
	}
	switch {
	case next.Phase == Up && (last.Phase != Up || last.Stock != next.Stock):
		l.config.Logger.Info("link is up", "endpoint", l.config.Endpoint, "agonesOnly", next.Stock)
	case next.Phase == Down && (last.Phase != Down || last.Fault.Reason != next.Fault.Reason):
		l.config.Logger.Warn("link is down", "endpoint", l.config.Endpoint, "reason", next.Fault.Reason, "cause", next.Fault.Cause)
	}
	if next.Phase != last.Phase || next.Capacity != last.Capacity {
		l.config.OnChange()
	}
}
