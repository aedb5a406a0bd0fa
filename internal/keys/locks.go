package keys

import (
	"context"
	"sync"
)

// Locks lets one request at a time use each key, in the order they came. The zero Locks has every key free.
type Locks[Key comparable] struct {
	mu    sync.Mutex
	inUse map[Key]*lock
}

type lock struct {
	// held is full while a request has the key. A channel serves those who wait on it first come, first served.
	held chan struct{}
	// users counts that request and those who wait.
	users int
}

// Lock waits for a key to be free, unless ctx ends first. Any goroutine may call unlock, once.
func (l *Locks[Key]) Lock(ctx context.Context, key Key) (unlock func(), err error) {
	own, taken := l.join(key)
	if !taken {
		select {
		case own.held <- struct{}{}:
		case <-ctx.Done():
			l.leave(key, own)
			return nil, ctx.Err()
		}
	}
	return func() {
		<-own.held
		l.leave(key, own)
	}, nil
}

// join takes the key at once if nobody uses it.
func (l *Locks[Key]) join(key Key) (own *lock, taken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if own = l.inUse[key]; own != nil {
		own.users++
		return own, false
	}
	if l.inUse == nil {
		l.inUse = map[Key]*lock{}
	}
	own = &lock{held: make(chan struct{}, 1), users: 1}
	own.held <- struct{}{}
	l.inUse[key] = own
	return own, true
}

func (l *Locks[Key]) leave(key Key, own *lock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if own.users--; own.users == 0 {
		delete(l.inUse, key)
	}
}

// Len counts the keys in use.
func (l *Locks[Key]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.inUse)
}
