package peers

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/agreement"
)

// event is an update, the stream's end (err), or with neither, notice that its connection is ageing out.
type event struct {
	from   *stream
	update *peerv1.Update
	err    error
}

// stream is one Watch call and what it has said. close, ping and tick accept nil, for no stream.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	events chan<- event
	opened time.Time
	pings  chan uint64

	// watch is nil for a heartbeat.
	watch      *watch
	generation int

	sent, heard uint64
	sentAt      [2 * dialBeats]time.Time
	// These count beats: since it opened, since it last spoke, and since it was last pinged.
	age, quiet, sincePing int

	cluster  string
	replica  uint64
	capacity *peerv1.Capacity
	fleets   *peerv1.Fleets
	rollouts *peerv1.Rollouts
	policies *peerv1.Policies
	keys     *keyTable
}

func (s *supervisor) openStream(w *watch, first *peerv1.Ping, events chan<- event) *stream {
	opened := &stream{
		events: events, opened: time.Now(), pings: make(chan uint64, 1), watch: w, generation: s.generation, sent: 1, keys: newKeyTable(),
	}
	opened.ctx, opened.cancel = context.WithCancel(s.ctx)
	first.Sequence = 1
	go func() {
		err := opened.converse(s.conn, first)
		if fromProxy(err) {
			err = cmp.Or(behindProxy(opened.ctx, s.conn), err)
		}
		opened.report(event{err: err})
	}()
	return opened
}

func (s *stream) converse(conn *grpc.ClientConn, first *peerv1.Ping) error {
	watch, err := peerv1.NewPeerClient(conn).Watch(s.ctx)
	if err != nil {
		return err
	}
	go func() {
		// A failed Send also fails Recv, which has the cause.
		for ping := first; watch.Send(ping) == nil; {
			select {
			case sequence := <-s.pings:
				ping = &peerv1.Ping{Sequence: sequence}
			case <-s.ctx.Done():
				return
			}
		}
	}()
	for {
		update, err := watch.Recv()
		if err != nil {
			return err
		}
		s.report(event{update: update})
	}
}

// reportAgeing tells when the server sends GOAWAY. New calls then use a new connection, and so must the stream.
func (s *stream) reportAgeing(conn *grpc.ClientConn) {
	if conn.WaitForStateChange(s.ctx, connectivity.Ready) {
		s.report(event{})
	}
}

func (s *stream) report(e event) {
	e.from = s
	select {
	case s.events <- e:
	case <-s.ctx.Done():
	}
}

func (s *stream) close() {
	if s != nil {
		s.cancel()
	}
}

func (s *stream) ping() {
	if s == nil || s.heard == 0 {
		return
	}
	select {
	case s.pings <- s.sent + 1:
		s.sent, s.sincePing = s.sent+1, 0
		s.sentAt[s.sent%uint64(len(s.sentAt))] = time.Now()
	default:
	}
}

func (s *stream) tick() {
	if s != nil {
		s.age, s.quiet, s.sincePing = s.age+1, s.quiet+1, s.sincePing+1
	}
}

func (s *stream) awaitsAnswer() bool { return s.heard < s.sent }

// answered reports whether a ping is newly answered, and how long that took.
// The first ping waits for the connection, so its time counts as 0.
func (s *stream) answered(sequence uint64) (roundTrip time.Duration, fresh bool) {
	if sequence <= s.heard || sequence > s.sent {
		return 0, false
	}
	if s.heard = sequence; sequence == 1 {
		return 0, true
	}
	return time.Since(s.sentAt[sequence%uint64(len(s.sentAt))]), true
}

func (s *stream) apply(update *peerv1.Update) {
	s.quiet = 0
	s.cluster = cmp.Or(update.GetCluster(), s.cluster)
	s.replica = cmp.Or(update.GetReplica(), s.replica)
	s.capacity = cmp.Or(update.GetCapacity(), s.capacity)
	s.fleets = cmp.Or(update.GetFleets(), s.fleets)
	s.rollouts = cmp.Or(update.GetRollouts(), s.rollouts)
	s.policies = cmp.Or(agreement.Bound(update.GetPolicies()), s.policies)
}
