package waiting

import (
	"sync"
	"time"

	"github.com/billet-project/billet/internal/admission"
)

const (
	// review is how often waiters look again without a push: caps loosen, and stock peers never push.
	review = 250 * time.Millisecond
	// longestRest keeps a round that was slow for want of CPU from stopping its line.
	longestRest = 500 * time.Millisecond
)

// Lines has a line for each namespace, so that a long one holds up no other.
type Lines struct {
	shares *admission.Shares

	mu    sync.Mutex
	lines map[string]*line
}

// New returns lines with this many places between them.
func New(places int) *Lines {
	return &Lines{shares: admission.NewShares(places), lines: map[string]*line{}}
}

// Join returns nil if the client has had its share of places. bytes is the size of the request.
// look lists the waiter's openings, best first. It is called only between turns, and must not block.
func (l *Lines) Join(client admission.Client, bytes int, look func() []Opening) *Waiter {
	share, ok := l.shares.Take(client, bytes)
	if !ok {
		return nil
	}
	l.mu.Lock()
	own := l.lines[client.Namespace]
	if own == nil {
		own = newLine()
		l.lines[client.Namespace] = own
		go l.serve(client.Namespace, own)
	}
	own.members++
	l.mu.Unlock()
	return own.join(look, func() {
		share.Release()
		l.mu.Lock()
		defer l.mu.Unlock()
		own.members--
		own.wake()
	})
}

// Len counts the waiters.
func (l *Lines) Len() (waiters int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, one := range l.lines {
		waiters += one.members
	}
	return waiters
}

// Wake says that room may have appeared. It never waits for a line.
func (l *Lines) Wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, one := range l.lines {
		one.wake()
	}
}

// serve gives out a line's turns until it is empty.
func (l *Lines) serve(namespace string, own *line) {
	for {
		select {
		case <-own.changed:
		case <-time.After(review):
		}
		l.mu.Lock()
		lines, empty := len(l.lines), own.members == 0
		if empty {
			delete(l.lines, namespace)
		}
		l.mu.Unlock()
		if empty {
			return
		}
		began := time.Now()
		own.giveTurns()
		// Long lines take about a quarter of a core between them.
		time.Sleep(min(3*time.Duration(lines)*time.Since(began), longestRest))
	}
}
