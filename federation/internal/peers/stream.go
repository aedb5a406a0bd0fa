package peers

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

// event is an update, the stream's end (err), or with neither, notice that its connection is ageing out.
type event struct {
	from   *stream
	update *peerv1.Update
	err    error
}

// stream is one Watch call and what it has said. Its methods accept nil, for no stream.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	events chan<- event
	opened time.Time
	pings  chan uint64

	sent, heard uint64
	sentAt      [2 * dialBeats]time.Time

	cluster  string
	capacity *peerv1.Capacity
	keys     keyTable
}

func openStream(ctx context.Context, conn *grpc.ClientConn, namespace string, events chan<- event) *stream {
	s := &stream{events: events, opened: time.Now(), pings: make(chan uint64, 1), sent: 1, keys: keyTable{}}
	s.ctx, s.cancel = context.WithCancel(ctx)
	go func() { s.report(event{err: s.converse(conn, namespace)}) }()
	return s
}

func (s *stream) converse(conn *grpc.ClientConn, namespace string) error {
	watch, err := peerv1.NewPeerClient(conn).Watch(s.ctx)
	if err != nil {
		return err
	}
	go func() {
		// A failed Send also fails Recv, which has the cause.
		for ping := (&peerv1.Ping{Namespace: namespace, Sequence: 1}); watch.Send(ping) == nil; {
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
		s.sent++
		s.sentAt[s.sent%uint64(len(s.sentAt))] = time.Now()
	default:
	}
}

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
	if update.GetCluster() != "" {
		s.cluster = update.GetCluster()
	}
	if update.GetCapacity() != nil {
		s.capacity = update.GetCapacity()
	}
}
