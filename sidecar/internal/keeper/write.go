package keeper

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
// its batches, so however often one is sent, it lands once.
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
func (k *Keeper) writeLoop(ctx context.Context) {
	writing := newOutage(k.log, "writing the GameServer")
	for conflicts := 0; ctx.Err() == nil; {
		w, idle := k.plan()
		if w == nil {
			select {
			case <-ctx.Done():
			case <-k.wake:
			case <-time.After(idle):
			}
			continue
		}

		server, err := k.api.Patch(ctx, mergePatch(w.base, w.next))
		k.settle(w, server, err)
		switch {
		case err == nil:
			conflicts = 0
			writing.end()
		case apierrors.IsConflict(err), apierrors.IsNotFound(err):
			conflicts++
			if err := k.refresh(ctx); err != nil || conflicts > quickConflicts {
				writing.pause(ctx, err)
			}
		default:
			writing.pause(ctx, err)
		}
	}
}

// plan returns the next write, or else how long there will be none unless something changes.
func (k *Keeper) plan() (*write, time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.call != nil && (k.stored.Status.State.Final() || k.stored.DeletionTimestamp != nil) {
		k.call = nil
		k.announce()
	}

	// An expiry is never queued. Each try decides it afresh, so it acts only on a server still Reserved.
	call, idle := k.call, forever
	if end, reserved := k.reservationEnd(); reserved && call == nil {
		if idle = time.Until(end); idle <= 0 {
			call = &stateCall{state: agonesv1.StateReady, seen: allocationOf(k.stored)}
		}
	}
	if k.local() {
		if k.call = call; call != nil {
			k.submit()
		}
		return nil, idle
	}

	if !k.unsent.empty() {
		switch {
		// A state call is never paced, and takes along what the game set before it.
		case call != nil && len(k.sent) < maxBatches, len(k.sent) == 0 && k.pace.Allow():
			k.sent, k.unsent = append(k.sent, batch{rand.Text(), k.unsent}), changes{}
		case len(k.sent) == 0:
			idle = min(idle, time.Duration((1-k.pace.Tokens())/float64(k.pace.Limit())*float64(time.Second)))
		}
	}
	if call == nil && len(k.sent) == 0 {
		return nil, idle
	}
	return k.compose(call), 0
}

// compose puts the sent batches and the call on top of the stored server. It needs k.mu.
func (k *Keeper) compose(call *stateCall) *write {
	w := &write{base: k.stored, next: k.stored.DeepCopy(), call: call}
	if k.unsure && len(k.sent) == 0 {
		// A patch that changed nothing would leave the version as it is, and the earlier write free to land.
		k.sent = append(k.sent, batch{id: rand.Text()})
	}
	for _, b := range k.sent {
		b.applyTo(w.next)
	}
	if k.unsure || slices.ContainsFunc(k.sent, func(b batch) bool { return !b.repeatable() }) {
		put(&w.next.Annotations, writeAnnotation, k.sent[len(k.sent)-1].id)
	}
	if call != nil {
		w.dropped = k.applyState(call, w.next)
	}
	return w
}

// settle records what became of a write.
func (k *Keeper) settle(w *write, server *agonesv1.GameServer, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.announce()
	switch {
	case err == nil:
		k.observe(server)
		k.sent = nil
		if k.call == w.call {
			k.call = nil
		}
		if w.dropped {
			k.log.Warn("dropped a call that an allocation overtook", "call", w.call.state, "message", w.next.Status.Message)
		}
	case isRefusal(err):
		// Data that can never be stored must not hold up the state, or later data.
		if len(k.sent) > 0 {
			k.log.Error("the API server refused the game's labels, annotations, counters or lists; dropping those changes", "error", err)
			k.sent = nil
		}
	case !apierrors.IsConflict(err):
		k.unsure = k.stored == w.base
	}
}

// isRefusal reports whether the content was refused. Admission says "denied"; a missing permission does not, and may yet be granted.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) ||
		apierrors.IsForbidden(err) && strings.Contains(err.Error(), " denied ")
}
