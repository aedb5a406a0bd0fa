// Package waiting lets requests wait for room, first come first served.
package waiting

import (
	"container/list"
	"sync"

	"github.com/billet-project/billet/federation/internal/peers"
)

// Opening is a place that looks to have room for a waiter.
type Opening struct {
	Place peers.Place
	Room  int
}

// line gives out one namespace's turns. A place gets no more turns at once than it has room for,
// so a later waiter cannot beat an earlier one to the last server.
type line struct {
	changed chan struct{}
	// members counts the waiters, under the lock of Lines, which never waits for a round of turns.
	members int

	mu      sync.Mutex
	waiters list.List
}

// Waiter is a waiter's place in line.
type Waiter struct {
	line    *line
	element *list.Element
	look    func() []Opening
	turns   chan peers.Place
	// at is the place of the turn in progress.
	at *peers.Place
	// aside means that the turn has got its server, and so needs no more of the place's room.
	aside bool
	// left is called once the waiter is out of the line.
	left func()
}

func newLine() *line { return &line{changed: make(chan struct{}, 1)} }

func (l *line) join(look func() []Opening, left func()) *Waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &Waiter{line: l, look: look, turns: make(chan peers.Place, 1), left: left}
	w.element = l.waiters.PushBack(w)
	l.wake()
	return w
}

func (l *line) wake() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *line) giveTurns() {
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
		if w.at != nil && !w.aside {
			taken[*w.at]++
		}
	}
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

// StepAside lets those behind have the room that is left, while a turn goes on with a server of its own.
func (w *Waiter) StepAside() {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	w.aside = true
	w.line.wake()
}

// Rest ends a turn that found nothing. The waiter keeps its place in line.
func (w *Waiter) Rest() {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	w.at, w.aside = nil, false
	w.line.wake()
}

// Leave gives up the place in line.
func (w *Waiter) Leave() {
	defer w.left()
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	w.line.waiters.Remove(w.element)
}
