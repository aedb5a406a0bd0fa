package federation

import (
	"context"
	"sync"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/queue"
)

// A key just answered is remembered for one to two generations, until its cluster's stream has surely
// told of it. A link cut right after the answer stretches that to the whole time.
const (
	generationTime = time.Minute
	generationSize = 25_000
)

// keyTable lets one request at a time use a key, and remembers where keys were lately served.
type keyTable struct {
	mu            sync.Mutex
	inUse         map[claim.ID]chan struct{}
	young, old    map[claim.ID]recentKey
	generationEnd time.Time
}

type recentKey struct {
	place   queue.Place
	attempt claim.ID
	sentAt  int64
}

// lock waits for the key to be free, and reports false if ctx ends first. The zero key is always free.
func (t *keyTable) lock(ctx context.Context, key claim.ID) (unlock func(), locked bool) {
	if key == (claim.ID{}) {
		return func() {}, true
	}
	t.mu.Lock()
	for t.inUse[key] != nil {
		free := t.inUse[key]
		t.mu.Unlock()
		if !await(ctx, free) {
			return nil, false
		}
		t.mu.Lock()
	}
	defer t.mu.Unlock()
	if t.inUse == nil {
		t.inUse = map[claim.ID]chan struct{}{}
	}
	free := make(chan struct{})
	t.inUse[key] = free
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.inUse, key)
		close(free)
	}, true
}

func (t *keyTable) remember(key claim.ID, at queue.Place, holding *peerv1.KeyHolding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	t.young[key] = recentKey{place: at, attempt: claim.IDFrom(holding.GetAttempt()), sentAt: holding.GetSentAt()}
}

func (t *keyTable) recall(key claim.ID) (recentKey, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	if recent, ok := t.young[key]; ok {
		return recent, true
	}
	recent, ok := t.old[key]
	return recent, ok
}

// forgetAt drops a key that a place no longer holds. A hold elsewhere is another server, and stays known.
func (t *keyTable) forgetAt(key claim.ID, at queue.Place) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, generation := range []map[claim.ID]recentKey{t.young, t.old} {
		if generation[key].place == at {
			delete(generation, key)
		}
	}
}

func (t *keyTable) size() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.inUse) + len(t.young) + len(t.old)
}

func (t *keyTable) age() {
	now := time.Now()
	if now.Before(t.generationEnd) && len(t.young) < generationSize {
		return
	}
	if t.old = t.young; now.Sub(t.generationEnd) > generationTime {
		t.old = nil
	}
	t.young, t.generationEnd = map[claim.ID]recentKey{}, now.Add(generationTime)
}
