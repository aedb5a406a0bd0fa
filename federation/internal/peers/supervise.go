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
	"github.com/billet-project/billet/internal/ticks"
)

// Silence is counted in heartbeats and not in seconds. A process that is short of CPU
// then ticks more slowly too, and does not blame a peer for answers that it has yet to read.
const (
	beat = 250 * time.Millisecond
	// silentBeats without an answer put a connection down.
	silentBeats = 5
	// For busyBeats after the heartbeat's last answer, the answer to a call counts as one too. That ends,
	// as behind a proxy the calls may reach another replica than the streams, whose news would then be ever older.
	busyBeats = 16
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
			c.locked(func() { c.fail(err) })
			return
		}
		c.conn.Store(conn)
		supervise(ctx, c, conn)
		// Closing ends the calls in flight, and a new connection need not wait out TCP's own backoff.
		_ = conn.Close()
	}
	c.locked(func() {
		c.store(c.View().down(unused))
		for _, w := range c.watches {
			w.store(w.View().down(unused))
		}
	})
}

func (c *Conn) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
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

// supervisor keeps the heartbeat, and each namespace's stream, open on one gRPC connection. Its methods run under the Conn's lock.
type supervisor struct {
	ctx   context.Context
	owner *Conn
	conn  *grpc.ClientConn
	// The heartbeat has its own queue, so that it never waits behind many namespaces.
	events, watchEvents chan event
	// current is the heartbeat. next is to replace it, and until that answers, current goes on.
	current, next *stream
	// generation grows when new streams may take another path than the open ones, which must then be replaced.
	generation int
	missed     int
	answered   bool
	// These count the beats since the heartbeat was answered, and since a long list of keys last made progress.
	sinceAnswer, sinceBulk int
}

// supervise returns when the connection has been silent for too long, or ctx ends.
func supervise(ctx context.Context, c *Conn, conn *grpc.ClientConn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &supervisor{ctx: ctx, owner: c, conn: conn, events: make(chan event), watchEvents: make(chan event)}
	beats := ticks.Every(ctx, beat)
	s.open()
	for alive := true; alive; {
		select {
		case <-ctx.Done():
			return
		case e := <-s.events:
			c.locked(func() { s.handle(e) })
		case e := <-s.watchEvents:
			c.locked(func() { s.handleWatch(e) })
		case <-c.added:
			c.locked(s.openWatches)
		case <-beats:
			c.locked(func() { alive = s.tick() })
		}
	}
}

// tick reports whether the connection is worth keeping.
func (s *supervisor) tick() bool {
	// In a burst the heartbeat waits behind the calls. Stock Agones's waits longest, since it needs a new stream each time.
	s.sinceAnswer++
	if s.owner.replied.Swap(false) && (s.sinceAnswer <= busyBeats || s.owner.View().agonesOnly) {
		s.missed = 0
	}
	if s.owner.bulk.Swap(false) { // as with keys in bulk, answers may be waiting behind it
		s.missed, s.sinceBulk = 0, 0
	}
	s.missed++
	if s.missed >= dialBeats || s.missed >= silentBeats && s.answered {
		s.owner.fail(errSilent)
		return false
	}
	if s.missed == silentBeats && s.owner.View().Phase != Down {
		s.owner.fail(errSilent)
	}
	if s.current == nil {
		s.open()
		return true
	}
	s.current.ping()
	s.tickWatches()
	return true
}

func (s *supervisor) open() {
	if s.next == nil {
		s.generation++
		s.next = s.openStream(nil, &peerv1.Ping{}, s.events)
	}
}

func (s *supervisor) handle(e event) {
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
		s.open()
	default:
		s.open() // the connection is ageing out
	}
}

// refused handles a heartbeat that ended before its first answer.
func (s *supervisor) refused(err error) {
	roundTrip := time.Since(s.next.opened)
	s.next.close()
	s.current.close()
	s.current, s.next, s.missed = nil, nil, 0
	var view View
	if view, s.answered = asAgones(err); !s.answered {
		s.owner.fail(err)
		return
	}
	// Stock Agones refuses the stream. That answer is its heartbeat, and ends when it is upgraded.
	if last := s.owner.View(); last.Phase == Up { // the first answer includes the handshake
		view.RoundTrip = smooth(last.RoundTrip, roundTrip)
	}
	s.owner.announce(view)
}

// asAgones reports whether a stream's end means that the other side works, but has no peer service for us.
func asAgones(err error) (View, bool) {
	if fromProxy(err) {
		return View{}, false
	}
	view := View{Phase: Up, agonesOnly: true}
	if status.Code(err) == codes.PermissionDenied {
		view.peerRefusal = status.Convert(err).Message()
		return view, true
	}
	return view, status.Code(err) == codes.Unimplemented
}

func (s *supervisor) hear(from *stream, update *peerv1.Update) {
	view := *s.owner.View()
	from.apply(update)
	// Only an answer to a ping shows that both directions work.
	roundTrip, fresh := from.answered(update.GetSequence())
	if !fresh {
		return
	}
	s.missed, s.sinceAnswer, s.answered = 0, 0, true
	if roundTrip > 0 {
		view.RoundTrip = smooth(view.RoundTrip, roundTrip)
	}
	// A late message makes the other clock look behind, so the estimate falls only slowly.
	ahead := time.Until(time.UnixMilli(update.GetNow()))
	if from == s.current {
		ahead = max(ahead, view.ClockAhead-beat/2)
	}
	view.Phase, view.Fault, view.agonesOnly, view.peerRefusal = Up, Fault{}, false, ""
	view.ClockAhead, view.cluster, view.apiServerFault = ahead, from.cluster, Clip(update.GetApiServerFault())
	view.FirstRelease = from.replica == 0
	s.owner.announce(view)
	if from == s.next {
		s.current.close()
		s.current, s.next = from, nil
		go from.reportAgeing(s.conn)
		s.openWatches()
	}
	s.shareCovered()
}

func smooth(last, sample time.Duration) time.Duration {
	if last == 0 {
		return sample
	}
	return last + (sample-last)/4
}
