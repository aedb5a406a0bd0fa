package memapi

import (
	"context"
	"errors"
	"time"
)

const (
	// A healthy request takes from one to three times this long to arrive, and its answer as long again.
	transit = time.Millisecond
	// slowWriteShare of the writes are touched by DelayWrites and LoseAnswers. The rest race with them.
	slowWriteShare = 0.5
)

// errAnswerLost is what a client sees of a write that landed just before its connection broke.
var errAnswerLost = errors.New("connection reset before the answer")

type faults struct {
	// thawed is nil unless the server is frozen.
	thawed      chan struct{}
	watchLag    time.Duration
	writeDelay  time.Duration
	loseAnswers bool
	// restarts ends the watches that began before it last grew.
	restarts int
}

func (s *Server) setFaults(set func(*faults)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	set(&s.faults)
	for _, c := range s.collections {
		c.wake()
	}
}

// Freeze stops all answers and watches until Heal. Writes sent meanwhile land then, even if their senders have given up.
func (s *Server) Freeze() {
	s.setFaults(func(f *faults) {
		if f.thawed == nil {
			f.thawed = make(chan struct{})
		}
	})
}

// LagWatches puts each watch behind by its own amount, up to most.
func (s *Server) LagWatches(most time.Duration) { s.setFaults(func(f *faults) { f.watchLag = most }) }

// DelayWrites holds some writes for up to most. They land even if their senders have died, and Heal does not hurry them.
func (s *Server) DelayWrites(most time.Duration) {
	s.setFaults(func(f *faults) { f.writeDelay = most })
}

// LastDelayedWrite says when the writes that have been delayed so far will all have landed.
func (s *Server) LastDelayedWrite() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastLate
}

// LoseAnswers lets some writes land and then fails their requests.
func (s *Server) LoseAnswers() { s.setFaults(func(f *faults) { f.loseAnswers = true }) }

// Restart ends every watch and forgets all history, so that a client which had not seen the last change must list again.
func (s *Server) Restart() {
	s.setFaults(func(f *faults) {
		f.restarts++
		for _, c := range s.collections {
			c.forget(len(c.history))
		}
	})
}

// Heal ends every fault.
func (s *Server) Heal() {
	s.setFaults(func(f *faults) {
		if f.thawed != nil {
			close(f.thawed)
		}
		*f = faults{restarts: f.restarts}
	})
}

// Frozen tells those who call the server's methods that a client would have to wait.
func (s *Server) Frozen() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults.thawed != nil
}

func (s *Server) awaitThaw(ctx context.Context) error {
	s.mu.Lock()
	thawed := s.faults.thawed
	s.mu.Unlock()
	if thawed != nil {
		select {
		case <-thawed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// passage is what will happen to one request.
type passage struct {
	there, back time.Duration
	answerLost  bool
}

func (s *Server) drawPassage(write bool) passage {
	s.mu.Lock()
	defer s.mu.Unlock()
	upTo := func(most time.Duration) time.Duration { return time.Duration(s.draws.Int64N(int64(most) + 1)) }
	p := passage{there: transit + upTo(2*transit), back: transit + upTo(2*transit)}
	if write && s.draws.Float64() < slowWriteShare {
		p.there += upTo(s.faults.writeDelay)
		p.answerLost = s.faults.loseAnswers
		if due := time.Now().Add(p.there); s.faults.writeDelay > 0 && due.After(s.lastLate) {
			s.lastLate = due
		}
	}
	return p
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
