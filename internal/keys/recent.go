package keys

import (
	"sync"
	"time"

	"github.com/billet-project/billet/api/claim"
)

const (
	generationTime = time.Minute
	generationSize = 25_000
)

// Recent remembers where keys were lately served, for one to two generations: until their clusters have surely
// told of them. The zero Recent is empty, and it is safe for concurrent use.
type Recent[Where comparable] struct {
	mu            sync.Mutex
	young, old    Table[Where]
	generationEnd time.Time
}

// Remember notes a key's holder.
func (r *Recent[Where]) Remember(key claim.ID, holder Holder[Where], now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.age(now)
	r.young.Set(key, holder)
}

// Recall returns the holder last noted for a key.
func (r *Recent[Where]) Recall(key claim.ID, now time.Time) (Holder[Where], bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.age(now)
	if holder, ok := r.young.Latest(key); ok {
		return holder, true
	}
	return r.old.Latest(key)
}

// Forget drops a key that one place no longer holds. A hold elsewhere is another server, and stays known.
func (r *Recent[Where]) Forget(key claim.ID, where Where) {
	r.mu.Lock()
	defer r.mu.Unlock()
	there := func(holder Holder[Where]) bool { return holder.Where == where }
	r.young.Remove(key, there)
	r.old.Remove(key, there)
}

// Len counts the keys remembered.
func (r *Recent[Where]) Len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.young) + len(r.old)
}

func (r *Recent[Where]) age(now time.Time) {
	if now.Before(r.generationEnd) && len(r.young) < generationSize {
		return
	}
	r.old = r.young
	if now.Sub(r.generationEnd) > generationTime {
		r.old = nil
	}
	r.young, r.generationEnd = Table[Where]{}, now.Add(generationTime)
}
