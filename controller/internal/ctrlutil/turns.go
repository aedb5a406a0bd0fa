package ctrlutil

import (
	"context"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// line is a queue that must not be popped while empty.
type line[T any] interface {
	Push(T)
	Pop() T
	Len() int
}

// roundRobin keeps a line for each key, and pops from them in turn.
type roundRobin[T any] struct {
	key     func(T) string
	newLine func() line[T]
	lines   map[string]line[T]
	order   []string
	length  int
}

func (r *roundRobin[T]) Push(item T) {
	key := r.key(item)
	if r.lines[key] == nil {
		r.lines[key], r.order = r.newLine(), append(r.order, key)
	}
	r.lines[key].Push(item)
	r.length++
}

func (r *roundRobin[T]) Pop() T {
	key := r.order[0]
	item := r.lines[key].Pop()
	if r.order = r.order[1:]; r.lines[key].Len() > 0 {
		r.order = append(r.order, key)
	} else {
		delete(r.lines, key)
	}
	r.length--
	return item
}

func (r *roundRobin[T]) Len() int { return r.length }

// Touch leaves an item that is added again where it is.
func (r *roundRobin[T]) Touch(T) {}

// newTurns returns a queue in which namespaces take turns, and within each the objects' parents do:
// sets for servers and Pods, and Fleets for sets.
func newTurns[T comparable](object func(T) types.NamespacedName) *roundRobin[T] {
	namespace := func(item T) string { return object(item).Namespace }
	parent := func(item T) string { return parentName(object(item).Name) }
	inOrder := func() line[T] { return workqueue.DefaultQueue[T]() }
	byParent := func() line[T] { return &roundRobin[T]{key: parent, newLine: inOrder, lines: map[string]line[T]{}} }
	return &roundRobin[T]{key: namespace, newLine: byParent, lines: map[string]line[T]{}}
}

// parentName undoes ChildName. Unlike an owner reference, it needs no cache and works for what has been deleted.
func parentName(child string) string { return child[:max(strings.LastIndexByte(child, '-'), 0)] }

// NewQueue returns a work queue in which namespaces and Fleets take turns, so that a small one never waits out a large one.
func NewQueue(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) Queue {
	turns := newTurns(func(request reconcile.Request) types.NamespacedName { return request.NamespacedName })
	queue := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[reconcile.Request]{Name: name, Queue: turns})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[reconcile.Request]{Name: name, Queue: queue})
	return workqueue.NewTypedRateLimitingQueueWithConfig(limiter,
		workqueue.TypedRateLimitingQueueConfig[reconcile.Request]{DelayingQueue: delaying})
}

// Slots is a semaphore whose waiters take turns as in NewQueue.
type Slots struct {
	mu      sync.Mutex
	free    int
	waiters *roundRobin[*waiter]
}

type waiter struct {
	object types.NamespacedName
	// granted has no buffer, so a slot goes only to a waiter that is still there to take it.
	granted chan struct{}
	left    <-chan struct{}
}

// NewSlots returns count free slots.
func NewSlots(count int) *Slots {
	return &Slots{free: count, waiters: newTurns(func(w *waiter) types.NamespacedName { return w.object })}
}

// Acquire takes a slot for work on an object, unless ctx ends first.
func (s *Slots) Acquire(ctx context.Context, object types.NamespacedName) bool {
	if ctx.Err() != nil {
		return false
	}
	s.mu.Lock()
	if s.free > 0 {
		s.free--
		s.mu.Unlock()
		return true
	}
	w := &waiter{object: object, granted: make(chan struct{}), left: ctx.Done()}
	s.waiters.Push(w)
	s.mu.Unlock()
	select {
	case <-w.granted:
		return true
	case <-w.left:
		return false
	}
}

// Release hands a slot to the waiter whose turn it is.
func (s *Slots) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.waiters.Len() > 0 {
		w := s.waiters.Pop()
		select {
		case w.granted <- struct{}{}:
			return
		case <-w.left:
		}
	}
	s.free++
}
