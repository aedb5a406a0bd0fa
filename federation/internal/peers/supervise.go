package peers

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

// Silence is counted in heartbeats and not in seconds. A process that is short of CPU
// then ticks more slowly too, and does not blame a peer for answers that it has yet to read.
const (
	beat = 250 * time.Millisecond
	// silentBeats without an answer put a connection down.
	silentBeats = 5
	// dialBeats without a first answer start the connection anew.
	dialBeats = 10

	flowWindow = 1 << 20
	// maxMessage is above the largest object that Kubernetes stores.
	maxMessage = 4 << 20
)

var errSilent = errors.New("it stopped answering heartbeats")

func (c *Conn) run(ctx context.Context) {
	defer close(c.stopped)
	for ctx.Err() == nil {
		conn, err := c.dial()
		if err != nil {
			c.fail(err)
			return
		}
		c.conn.Store(conn)
		(&supervisor{owner: c, conn: conn, events: make(chan event)}).run(ctx)
		// Closing ends the calls in flight, and a new connection need not wait out TCP's own backoff.
		_ = conn.Close()
	}
	closed := *c.View()
	closed.Phase, closed.Fault = Down, Fault{Reason: Unreachable, Cause: "the connection is no longer in use"}
	if c.view.Swap(&closed).Phase == Connecting {
		close(c.settled)
	}
}

func (c *Conn) dial() (*grpc.ClientConn, error) {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(c.handshakes.credentials(c.config.TLS)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * beat},
			MinConnectTimeout: dialBeats * beat,
		}),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithReadBufferSize(0), // TLS has a buffer already, and there can be hundreds of connections
		// Fixed windows also stop gRPC's own pings, which Agones limits to one a minute.
		grpc.WithStaticStreamWindowSize(flowWindow),
		grpc.WithStaticConnWindowSize(flowWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
	}
	if c.config.Network != nil { // only gRPC's own dialer honours HTTPS_PROXY
		options = append(options, grpc.WithContextDialer(c.config.Network.Dial))
	}
	return grpc.NewClient("passthrough:///"+c.config.Endpoint, options...) // each connection looks the name up anew
}

func (c *Conn) fail(err error) {
	view := *c.View()
	fault := c.handshakes.diagnose(err)
	if view.Phase == Down && view.Fault.Reason == Rejected && lostAlert(err) {
		fault = view.Fault
	}
	view.Phase, view.Fault = Down, fault
	c.publish(view)
}

// supervisor keeps a watch stream open on one gRPC connection.
type supervisor struct {
	owner  *Conn
	conn   *grpc.ClientConn
	events chan event
	// current has told us everything. next is to replace it, and until then current keeps the heartbeat.
	current, next *stream
	missed        int
	answered      bool
}

// run returns when the connection has been silent for too long, or ctx ends.
func (s *supervisor) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	s.open(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-s.events:
			s.handle(ctx, e)
		case <-ticker.C:
			s.missed++
			if s.missed == silentBeats && s.owner.View().Phase != Down {
				s.owner.fail(errSilent)
			}
			if s.missed >= dialBeats || s.missed >= silentBeats && s.answered {
				s.owner.fail(errSilent)
				return
			}
			if s.current == nil {
				s.open(ctx)
			}
			s.current.ping()
			s.next.ping()
		}
	}
}

func (s *supervisor) open(ctx context.Context) {
	if s.next == nil {
		s.next = openStream(ctx, s.conn, s.owner.config.Namespace, s.events)
	}
}

func (s *supervisor) handle(ctx context.Context, e event) {
	switch {
	case e.from != s.current && e.from != s.next:
	case e.update != nil:
		s.hear(e.from, e.update)
	case e.from == s.next:
		s.refused(e.err)
	case e.err != nil:
		// Behind a load balancer another replica may answer, so only a failed reopening counts.
		s.current.close()
		s.current = nil
		s.open(ctx)
	default:
		s.open(ctx) // the connection is ageing out
	}
}

// refused handles a stream that ended before it had told us everything.
func (s *supervisor) refused(err error) {
	roundTrip := time.Since(s.next.opened)
	s.next.close()
	s.current.close()
	s.current, s.next, s.missed = nil, nil, 0
	code := status.Code(err)
	s.answered = code == codes.Unimplemented || code == codes.PermissionDenied
	if !s.answered {
		s.owner.fail(err)
		return
	}
	// Stock Agones refuses the stream. That answer is its heartbeat, and ends when it is upgraded.
	last := s.owner.View()
	view := View{Phase: Up, Since: last.Since, agonesOnly: true}
	if last.Phase == Up { // the first answer includes the handshake
		view.RoundTrip = smooth(last.RoundTrip, roundTrip)
	}
	if code == codes.PermissionDenied {
		view.peerRefusal = status.Convert(err).Message()
	}
	s.owner.publish(view)
}

func (s *supervisor) hear(from *stream, update *peerv1.Update) {
	view := *s.owner.View()
	// Only an answer to a ping shows that both directions work.
	if roundTrip, fresh := from.answered(update.GetSequence()); fresh {
		s.missed, s.answered = 0, true
		if roundTrip > 0 {
			view.RoundTrip = smooth(view.RoundTrip, roundTrip)
		}
		// A late message makes the other clock look behind, so the estimate falls only slowly.
		ahead := time.Until(time.UnixMilli(update.GetNow()))
		if from == s.current {
			ahead = max(ahead, view.ClockAhead-beat/2)
		}
		view.ClockAhead = ahead
	}
	from.apply(update)
	s.owner.config.Keys.apply(from.keys, update, from == s.current || update.GetKeysComplete())
	if from == s.next {
		if !update.GetKeysComplete() {
			s.missed = 0 // a long first list of keys can hold up the answers to pings
			return
		}
		s.current.close()
		s.current, s.next = from, nil
		go from.reportAgeing(s.conn)
	}
	view.Phase, view.Fault, view.agonesOnly, view.peerRefusal = Up, Fault{}, false, ""
	view.cluster, view.capacity = from.cluster, from.capacity
	s.owner.publish(view)
}

func smooth(last, sample time.Duration) time.Duration {
	if last == 0 {
		return sample
	}
	return last + (sample-last)/4
}
