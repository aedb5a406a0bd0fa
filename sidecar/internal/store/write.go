package store

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
)

// writeAnnotation names the last batch stored. Every write is conditional on a version that lacks
// its batches, so however often one is sent, it takes effect once.
const writeAnnotation = claim.Prefix + "sdk-write"

const (
	// maxBatches bounds what an outage can pile up. Further changes combine in unsent.
	maxBatches = 8
	// quickConflicts is how many lost races in a row are retried without a pause.
	quickConflicts = 5
	forever        = time.Duration(math.MaxInt64)
)

// batch is changes that were sent, and so can no longer be added to.
type batch struct {
	id string
	changes
}

// write is one conditional patch.
type write struct {
	base, next *agonesv1.GameServer
	call       *stateCall
	dropped    bool
}

// writeLoop keeps one write in flight. Calls that come meanwhile share the next.
func (s *Store) writeLoop(ctx context.Context) {
	writing := newOutage(s.log, "writing the GameServer", firstPause)
	for conflicts := 0; ctx.Err() == nil; {
		w, idle := s.plan()
		if w == nil {
			sleep(ctx, idle, s.wake)
			continue
		}

		server, err := s.api.Patch(ctx, mergePatch(w.base, w.next))
		s.settle(w, server, err)
		switch {
		case err == nil:
			conflicts = 0
			writing.end()
			signal(s.answered)
		case apierrors.IsConflict(err), apierrors.IsNotFound(err):
			conflicts++
			if err := s.refresh(ctx); err != nil || conflicts > quickConflicts {
				writing.pause(ctx, err, urgentPause, nil)
			}
		default:
			writing.pause(ctx, err, urgentPause, nil)
		}
	}
}

// plan returns the next write, or else how long to wait before asking again, if nothing changes sooner.
func (s *Store) plan() (*write, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.call != nil && (s.stored.Status.State.Final() || s.stored.DeletionTimestamp != nil) {
		s.call = nil
		s.announce()
	}

	// An expiry is never queued. Each try decides it afresh, so it acts only on a server still Reserved.
	call, idle := s.call, forever
	if end, reserved := s.reservationEnd(); reserved && call == nil {
		if idle = time.Until(end); idle <= 0 {
			call = &stateCall{state: agonesv1.StateReady, seen: allocationOf(s.stored)}
		}
	}
	if s.local() {
		if s.call = call; call != nil {
			s.submit()
		}
		return nil, idle
	}

	if !s.unsent.empty() {
		switch {
		// A state call is never paced, and takes along what the game set before it.
		case call != nil && len(s.sent) < maxBatches, len(s.sent) == 0 && s.pace.Allow():
			s.sent, s.unsent = append(s.sent, batch{rand.Text(), s.unsent}), changes{}
		case len(s.sent) == 0:
			idle = min(idle, time.Duration((1-s.pace.Tokens())/float64(s.pace.Limit())*float64(time.Second)))
		}
	}
	if call == nil && len(s.sent) == 0 {
		return nil, idle
	}
	return s.compose(call), 0
}

// compose puts the sent batches and the call on top of the stored server. It needs s.mu.
func (s *Store) compose(call *stateCall) *write {
	w := &write{base: s.stored, next: s.stored.DeepCopy(), call: call}
	if s.unsure && len(s.sent) == 0 {
		// A patch that changed nothing would leave the version as it is, and the earlier write free to take effect.
		s.sent = append(s.sent, batch{id: rand.Text()})
	}
	for _, b := range s.sent {
		b.applyTo(w.next)
	}
	if s.unsure || slices.ContainsFunc(s.sent, func(b batch) bool { return !b.repeatable() }) {
		put(&w.next.Annotations, writeAnnotation, s.sent[len(s.sent)-1].id)
	}
	if call != nil {
		w.dropped = s.applyState(call, w.next)
	}
	return w
}

// settle records what became of a write.
func (s *Store) settle(w *write, server *agonesv1.GameServer, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.announce()
	switch {
	case err == nil:
		s.observe(server)
		s.sent = nil
		if s.call == w.call {
			s.call = nil
		}
		if w.call != nil && w.call.regains {
			s.own = ownAllocation{} // the write may have changed nothing, and the next Allocate needs a new stamp
		}
		if w.dropped {
			s.log.Warn("dropped a call that an allocation overtook", "call", w.call.state, "message", w.next.Status.Message)
		}
	case isRefusal(err):
		// Data that can never be stored must not hold up the state, or later data.
		if len(s.sent) > 0 {
			s.log.Error("the API server refused the game's labels, annotations, counters, lists or players; dropping those changes", "error", err)
			s.sent = nil
		}
	case !apierrors.IsConflict(err):
		s.unsure = s.stored == w.base
	}
}

// isRefusal reports whether the content was refused. Admission says "denied"; a missing permission does not, and may yet be granted.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) ||
		apierrors.IsForbidden(err) && strings.Contains(err.Error(), " denied ")
}
