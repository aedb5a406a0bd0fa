package admission

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// Queues lets a number of requests run at once for each key, and has the rest wait. Clients take turns, and
// each one's requests start in the order they came. A client with less than an equal part of the slots
// starts at once, even if all are taken, so that it never waits for another's stalled requests.
type Queues[Key comparable] struct {
	slots Slots

	mu      sync.Mutex
	queues  map[Key]*queue
	waiting int
}

// Slots says how many requests run at once for a key. They start at First. While all are in use, each request that takes under a
// third of its time adds one, up to Most. Each that ends late takes a quarter away, down to Least, as fewer at once each finish sooner.
type Slots struct{ Least, First, Most int }

// Fixed is a number of slots that never changes.
func Fixed(slots int) Slots { return Slots{Least: slots, First: slots, Most: slots} }

// NewQueues gives each key these slots.
func NewQueues[Key comparable](slots Slots) *Queues[Key] {
	return &Queues[Key]{slots: slots, queues: map[Key]*queue{}}
}

// queue exists while any request of its key runs or waits.
type queue struct {
	slots   int
	running int
	flows   map[Client]*flow
	// turns holds the flows that have waiters, the next to start first.
	turns list.List
	// meanRun is how long requests have lately kept their slots.
	meanRun time.Duration
}

// flow is one client's requests in one queue.
type flow struct {
	client  Client
	running int
	waiters list.List
	turn    *list.Element
	// Since the flow was last without waiters, this many have started.
	since   time.Time
	started int
}

type waiter struct {
	allowance
	// place is nil once the waiter has been started or refused.
	place   *list.Element
	started bool
	decided chan struct{}
}

// Slot lets one request run. Leave or LeaveAfter must follow, once.
type Slot struct {
	began time.Time
	leave func(ran time.Duration)
}

// Leave frees the slot.
func (s *Slot) Leave() { s.leave(time.Since(s.began)) }

// LeaveAfter keeps the slot empty for a while, so that whatever asked for a pause gets one from those waiting too.
func (s *Slot) LeaveAfter(pause time.Duration) {
	ran := time.Since(s.began)
	time.AfterFunc(pause, func() { s.leave(ran) })
}

// TryEnter returns nil if the request would have to wait, or would not finish before ctx's deadline.
func (q *Queues[Key]) TryEnter(ctx context.Context, key Key, client Client) *Slot {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue, flow := q.find(key, client)
	if has := allowanceOf(ctx); queue.tryStart(flow, has) {
		return q.slot(key, client, has)
	}
	q.tidy(key, client)
	return nil
}

// Enter waits for a slot for as long as the request could still finish before ctx's deadline.
// If it cannot, the slot is nil, and retryAfter is when the queue should be shorter.
func (q *Queues[Key]) Enter(ctx context.Context, key Key, client Client) (_ *Slot, retryAfter time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue, flow := q.find(key, client)
	w := &waiter{allowance: allowanceOf(ctx), decided: make(chan struct{})}
	if queue.tryStart(flow, w.allowance) {
		return q.slot(key, client, w.allowance), 0
	}
	if !w.deadline.IsZero() {
		patience := w.deadline.Sub(w.came) - queue.timeToFinish()
		if patience <= 0 || flow.isSlowerThan(patience, w.came) {
			defer q.tidy(key, client)
			return nil, flow.pause(w)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	q.enqueue(queue, flow, w)
	q.mu.Unlock()
	select {
	case <-w.decided:
	case <-ctx.Done():
	}
	q.mu.Lock()
	if w.started {
		return q.slot(key, client, w.allowance), 0
	}
	if w.place != nil {
		q.dequeue(queue, flow, w)
		q.tidy(key, client)
	}
	return nil, flow.pause(w)
}

// Ahead counts the client's requests that wait for a key.
func (q *Queues[Key]) Ahead(key Key, client Client) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if queue := q.queues[key]; queue != nil && queue.flows[client] != nil {
		return queue.flows[client].waiters.Len()
	}
	return 0
}

// Waiting counts all the requests that wait.
func (q *Queues[Key]) Waiting() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting
}

func (q *Queues[Key]) find(key Key, client Client) (*queue, *flow) {
	found := q.queues[key]
	if found == nil {
		found = &queue{slots: q.slots.First, flows: map[Client]*flow{}}
		q.queues[key] = found
	}
	if found.flows[client] == nil {
		found.flows[client] = &flow{client: client}
	}
	return found, found.flows[client]
}

func (q *Queues[Key]) tidy(key Key, client Client) {
	queue := q.queues[key]
	queue.forgetIfIdle(client)
	if len(queue.flows) == 0 {
		delete(q.queues, key)
	}
}

func (q *queue) forgetIfIdle(client Client) {
	if flow := q.flows[client]; flow.running == 0 && flow.waiters.Len() == 0 {
		delete(q.flows, client)
	}
}

func (q *queue) underShare(flow *flow) bool { return flow.running < q.slots/len(q.flows) }

func (q *queue) tryStart(flow *flow, has allowance) bool {
	if flow.waiters.Len() > 0 || q.running >= q.slots && !q.underShare(flow) {
		return false
	}
	if busy := 2*flow.running >= q.slots; busy && !has.hasLeft(q.timeToFinish()) {
		return false
	}
	q.running++
	flow.running++
	return true
}

func (q *Queues[Key]) slot(key Key, client Client, has allowance) *Slot {
	return &Slot{began: time.Now(), leave: func(ran time.Duration) {
		q.mu.Lock()
		defer q.mu.Unlock()
		queue, own := q.find(key, client)
		queue.running--
		own.running--
		queue.learn(ran, has, q.slots)
		for own.waiters.Len() > 0 && queue.underShare(own) {
			q.decideFirst(queue, own)
		}
		for queue.running < queue.slots && queue.turns.Len() > 0 {
			next := queue.turns.Front().Value.(*flow)
			queue.turns.MoveToBack(next.turn)
			if q.decideFirst(queue, next); next != own {
				queue.forgetIfIdle(next.client)
			}
		}
		q.tidy(key, client)
	}}
}

// decideFirst starts a flow's first waiter, unless it is too late for it.
func (q *Queues[Key]) decideFirst(queue *queue, flow *flow) {
	w := flow.waiters.Front().Value.(*waiter)
	q.dequeue(queue, flow, w)
	// A stall that has just ended makes requests look slow, so one with a third of its time left always starts.
	if w.started = w.hasLeft(min(queue.timeToFinish(), w.third())); w.started {
		queue.running++
		flow.running++
		flow.started++
	}
	close(w.decided)
}

func (q *Queues[Key]) enqueue(queue *queue, flow *flow, w *waiter) {
	if flow.waiters.Len() == 0 {
		flow.turn, flow.since, flow.started = queue.turns.PushBack(flow), w.came, 0
	}
	w.place = flow.waiters.PushBack(w)
	q.waiting++
}

func (q *Queues[Key]) dequeue(queue *queue, flow *flow, w *waiter) {
	flow.waiters.Remove(w.place)
	w.place = nil
	q.waiting--
	if flow.waiters.Len() == 0 {
		queue.turns.Remove(flow.turn)
	}
}
