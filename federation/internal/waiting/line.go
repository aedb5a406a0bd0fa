// Package waiting lets requests wait for room, first come first served.
package waiting

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/billet-project/billet/federation/internal/peers"
)

// review is how often waiters look again without a push: caps loosen, and stock peers never push.
const review = 250 * time.Millisecond

// Opening is a place that looks to have room for a waiter.
type Opening struct {
	Place peers.Place
	Room  int
}

// Line gives out turns. A place gets no more turns at once than it has room for,
// so a later waiter cannot beat an earlier one to the last server.
type Line struct {
	limit int
	wake  chan struct{}

	mu      sync.Mutex
	waiters list.List
}

// Waiter is a waiter's place in line.
type Waiter struct {
	line    *Line
	element *list.Element
	look    func() []Opening
	turns   chan peers.Place
	// at is the place of the turn in progress.
	at *peers.Place
}

// New returns a line of at most limit waiters.
func New(limit int) *Line { return &Line{limit: limit, wake: make(chan struct{}, 1)} }

// Join returns nil if the line is full. look lists the waiter's openings, best first.
// It is called only between turns, and must not block.
func (l *Line) Join(look func() []Opening) *Waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiters.Len() >= l.limit {
		return nil
	}
	w := &Waiter{line: l, look: look, turns: make(chan peers.Place, 1)}
	w.element = l.waiters.PushBack(w)
	l.Wake()
	return w
}

// Len counts the waiters.
func (l *Line) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiters.Len()
}

// Wake says that room may have appeared. It never blocks.
func (l *Line) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Run gives out turns until ctx ends.
func (l *Line) Run(ctx context.Context) {
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-again:
		}
		began := time.Now()
		if again = nil; l.giveTurns() {
			again = time.After(review)
		}
		time.Sleep(3 * time.Since(began)) // a long line takes at most a quarter of a core
	}
}

// giveTurns reports whether anyone waits.
func (l *Line) giveTurns() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The last in line looks first, so that room which appears meanwhile is seen by all ahead of whoever sees it.
	seen := make(map[*Waiter][]Opening, l.waiters.Len())
	for e := l.waiters.Back(); e != nil; e = e.Prev() {
		if w := e.Value.(*Waiter); w.at == nil {
			seen[w] = w.look()
		}
	}
	taken := map[peers.Place]int{}
	for e := l.waiters.Front(); e != nil; e = e.Next() {
		w := e.Value.(*Waiter)
		w.offer(seen[w], taken)
		if w.at != nil {
			taken[*w.at]++
		}
	}
	return l.waiters.Len() > 0
}

func (w *Waiter) offer(openings []Opening, taken map[peers.Place]int) {
	for _, opening := range openings {
		if taken[opening.Place] < opening.Room {
			w.at = &opening.Place
			w.turns <- opening.Place
			return
		}
	}
}

// Turns delivers the place to try next. Rest or Leave must follow.
func (w *Waiter) Turns() <-chan peers.Place { return w.turns }

// Rest ends a turn that found nothing. The waiter keeps its place in line.
func (w *Waiter) Rest() {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	w.at = nil
	w.line.Wake()
}

// Leave gives up the place in line.
func (w *Waiter) Leave() {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	w.line.waiters.Remove(w.element)
	w.line.Wake()
}
