package admission

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// The pause that a refused request is told to make lies between these.
const (
	ShortestPause = time.Second
	longestPause  = 30 * time.Second
)

// Queues lets a number of requests run at once for each key, and has the rest wait. Clients take turns, and
// each one's requests start in the order they came. A client with less than an equal part of the slots
// starts at once, even if all are taken, so that it never waits for another's stalled requests.
type Queues[Key comparable] struct {
	slots int

	mu      sync.Mutex
	queues  map[Key]*queue
	waiting int
}

// NewQueues gives each key this many slots.
func NewQueues[Key comparable](slots int) *Queues[Key] {
	return &Queues[Key]{slots: slots, queues: map[Key]*queue{}}
}

// queue exists while any request of its key runs or waits.
type queue struct {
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
	came, deadline time.Time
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

// TryEnter returns nil if the request would have to wait.
func (q *Queues[Key]) TryEnter(key Key, client Client) *Slot {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue, flow := q.find(key, client)
	if !q.tryStart(queue, flow) {
		q.tidy(key, client)
		return nil
	}
	return q.slot(key, client)
}

// Enter waits for a slot for as long as the request could still finish before ctx's deadline.
// If it cannot, the slot is nil, and retryAfter is when the queue should be shorter.
func (q *Queues[Key]) Enter(ctx context.Context, key Key, client Client) (_ *Slot, retryAfter time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue, flow := q.find(key, client)
	if q.tryStart(queue, flow) {
		return q.slot(key, client), 0
	}
	w := &waiter{came: time.Now(), decided: make(chan struct{})}
	if deadline, ok := ctx.Deadline(); ok {
		// The last tenth is kept for the answer's way back.
		w.deadline = deadline.Add(-min(deadline.Sub(w.came)/10, time.Second))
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
		return q.slot(key, client), 0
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
		found = &queue{flows: map[Client]*flow{}}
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

func (q *Queues[Key]) underShare(queue *queue, flow *flow) bool {
	return flow.running < q.slots/len(queue.flows)
}

func (q *Queues[Key]) tryStart(queue *queue, flow *flow) bool {
	if flow.waiters.Len() > 0 || queue.running >= q.slots && !q.underShare(queue, flow) {
		return false
	}
	queue.running++
	flow.running++
	return true
}

func (q *Queues[Key]) slot(key Key, client Client) *Slot {
	return &Slot{began: time.Now(), leave: func(ran time.Duration) {
		q.mu.Lock()
		defer q.mu.Unlock()
		queue, own := q.find(key, client)
		queue.running--
		own.running--
		queue.meanRun += (ran - queue.meanRun) / 16
		for own.waiters.Len() > 0 && q.underShare(queue, own) {
			q.decideFirst(queue, own)
		}
		for queue.running < q.slots && queue.turns.Len() > 0 {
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
	needed := min(queue.timeToFinish(), w.deadline.Sub(w.came)/3)
	if w.started = w.deadline.IsZero() || time.Until(w.deadline) > needed; w.started {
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

// timeToFinish allows for a slower request than most: one that is cut short may have claimed a server for nobody.
func (q *queue) timeToFinish() time.Duration { return q.meanRun * 3 / 2 }

// isSlowerThan reports whether, at the pace so far, a newcomer would wait longer than this. A burst is
// at its slowest while it arrives, so the pace is believed only once it has lasted for half that time.
func (f *flow) isSlowerThan(patience time.Duration, now time.Time) bool {
	observed := now.Sub(f.since)
	return f.waiters.Len() > 0 && observed > patience/2 && float64(f.waiters.Len())*observed.Seconds() > float64(f.started)*patience.Seconds()
}

// pause is half of the longest wait, after which half of those waiting should have gone.
func (f *flow) pause(refused *waiter) time.Duration {
	longest := time.Since(refused.came)
	if first := f.waiters.Front(); first != nil {
		longest = max(longest, time.Since(first.Value.(*waiter).came))
	}
	return min(max(longest/2, ShortestPause), longestPause)
}
