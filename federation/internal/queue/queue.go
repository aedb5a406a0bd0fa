// Package queue lets requests wait for room, first come first served.
package queue

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// review is how often waiters look again without a push: caps loosen, and stock peers never push.
const review = 250 * time.Millisecond

// Opening is a place that looks to have room for a waiter.
type Opening struct {
	Place Place
	Room  int
}

// Place is a namespace in a cluster.
type Place struct{ Cluster, Namespace string }

// Queue gives out turns. A place gets no more turns at once than it has room for,
// so a later waiter cannot beat an earlier one to the last server.
type Queue struct {
	limit int
	wake  chan struct{}

	mu      sync.Mutex
	waiters list.List
}

// Ticket is a waiter's place in line.
type Ticket struct {
	queue   *Queue
	element *list.Element
	look    func() []Opening
	turns   chan Place
	// at is the place of the turn in progress.
	at *Place
}

// New returns a queue of at most limit waiters.
func New(limit int) *Queue { return &Queue{limit: limit, wake: make(chan struct{}, 1)} }

// Join returns nil if the queue is full. look lists the waiter's openings, best first.
// It is called only between turns, and must not block.
func (q *Queue) Join(look func() []Opening) *Ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiters.Len() >= q.limit {
		return nil
	}
	t := &Ticket{queue: q, look: look, turns: make(chan Place, 1)}
	t.element = q.waiters.PushBack(t)
	q.Wake()
	return t
}

// Len counts the waiters.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiters.Len()
}

// Wake says that room may have appeared. It never blocks.
func (q *Queue) Wake() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Run gives out turns until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.wake:
		case <-again:
		}
		began := time.Now()
		if again = nil; q.deal() {
			again = time.After(review)
		}
		time.Sleep(3 * time.Since(began)) // a long queue takes at most a quarter of a core
	}
}

// deal reports whether anyone waits.
func (q *Queue) deal() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	// The last in line looks first, so that room which appears meanwhile is seen by all ahead of whoever sees it.
	seen := make(map[*Ticket][]Opening, q.waiters.Len())
	for e := q.waiters.Back(); e != nil; e = e.Prev() {
		if t := e.Value.(*Ticket); t.at == nil {
			seen[t] = t.look()
		}
	}
	taken := map[Place]int{}
	for e := q.waiters.Front(); e != nil; e = e.Next() {
		t := e.Value.(*Ticket)
		t.offer(seen[t], taken)
		if t.at != nil {
			taken[*t.at]++
		}
	}
	return q.waiters.Len() > 0
}

func (t *Ticket) offer(openings []Opening, taken map[Place]int) {
	for _, opening := range openings {
		if taken[opening.Place] < opening.Room {
			t.at = &opening.Place
			t.turns <- opening.Place
			return
		}
	}
}

// Turns delivers the place to try next. Rest or Leave must follow.
func (t *Ticket) Turns() <-chan Place { return t.turns }

// Rest ends a turn that found nothing. The waiter keeps its place in line.
func (t *Ticket) Rest() {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	t.at = nil
	t.queue.Wake()
}

// Leave gives up the place in line.
func (t *Ticket) Leave() {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	t.queue.waiters.Remove(t.element)
	t.queue.Wake()
}
