package gameserverset

import (
	"sync"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/ending"
)

const (
	// freeStrikes is how many rounds may fail before creation slows, so that a mishap is repaired at once.
	freeStrikes = 2
	firstDelay  = time.Second
	// probation is how long a game must last for its crash not to count as a failed start.
	probation = 10 * time.Second
	// A round is the servers created together.
	fullRound, trialRound = 128, 8
)

// backoff slows a set whose new servers keep failing. It counts rounds, not servers,
// so a large set and a small one back off alike.
type backoff struct {
	maxDelay time.Duration

	mu sync.Mutex
	record
}

type record struct {
	strikes int
	cause   ctrlutil.Cause
	// afterReady means that the last failure followed Ready, so Ready proves nothing.
	afterReady bool
	// struck means that the latest round has had its strike.
	struck               bool
	lastRound, notBefore time.Time
}

func (b *backoff) delay() time.Duration {
	if b.strikes <= freeStrikes {
		return 0
	}
	return min(firstDelay<<min(b.strikes-freeStrikes-1, 20), b.maxDelay)
}

// allow starts a round and returns its size, or else how long to wait.
func (b *backoff) allow(wanted int, now time.Time) (int, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if wait := b.notBefore.Sub(now); wait > 0 {
		return 0, wait
	}
	b.struck, b.lastRound, b.notBefore = false, now, now.Add(b.delay())
	if b.strikes > freeStrikes {
		return min(wanted, trialRound), 0
	}
	return min(wanted, fullRound), 0
}

func (b *backoff) fail(cause ctrlutil.Cause, afterReady bool, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cause, b.afterReady = cause, afterReady
	if !b.struck {
		b.struck = true
		b.strikes++
		b.notBefore = now.Add(b.delay())
	}
}

// observe learns from one of the set's servers changing state.
func (b *backoff) observe(change serverindex.Change, now time.Time) {
	if !change.Entered() || change.Old.Status.State.Final() {
		return
	}
	before, after := change.Old.Status.State, &change.New.Status
	cause := ctrlutil.Cause{Reason: after.Reason, Message: after.Message}
	if cause.Reason == "" {
		cause = ctrlutil.Cause{Reason: string(after.State), Message: "it left service before it was Ready"}
	}
	switch {
	case !after.State.Final():
		b.mu.Lock()
		defer b.mu.Unlock()
		if serverindex.Claimed(after.State) || after.State == agonesv1.StateReady && !b.afterReady {
			b.record = record{}
		}
	case after.Reason == reasonScaledDown, after.Reason == reasonNodeLeaving:
	case !serverindex.InService(before):
		b.fail(cause, false, now)
	case before == agonesv1.StateReady && after.Reason == ending.GameExited &&
		now.Sub(change.New.CreationTimestamp.Time) < probation:
		b.fail(cause, true, now)
	}
}

// rest is called while every server is in service. It forgives once the last round has outlived
// its probation, and returns how long until then.
func (b *backoff) rest(now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if left := b.lastRound.Add(probation).Sub(now); b.strikes > 0 && b.afterReady && left > 0 {
		return left
	}
	b.record = record{}
	return 0
}

// trouble returns the last failure not yet made good, and whether it slows creation.
func (b *backoff) trouble() (cause ctrlutil.Cause, slowed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cause, b.strikes > freeStrikes
}
