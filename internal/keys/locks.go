package keys

import (
	"context"
	"sync"
)

// Locks lets one request at a time use each key. The zero Locks has every key free.
type Locks[Key comparable] struct {
	mu    sync.Mutex
	inUse map[Key]chan struct{}
}

// Lock waits for a key to be free, unless ctx ends first. Any goroutine may call unlock, once.
func (l *Locks[Key]) Lock(ctx context.Context, key Key) (unlock func(), err error) {
	for {
		freed, taken := l.try(key)
		if taken {
			return func() { l.free(key) }, nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (l *Locks[Key]) try(key Key) (freed <-chan struct{}, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if busy := l.inUse[key]; busy != nil {
		return busy, false
	}
	if l.inUse == nil {
		l.inUse = map[Key]chan struct{}{}
	}
	l.inUse[key] = make(chan struct{})
	return nil, true
}

func (l *Locks[Key]) free(key Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.inUse[key])
	delete(l.inUse, key)
}

// Len counts the keys in use.
func (l *Locks[Key]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.inUse)
}
