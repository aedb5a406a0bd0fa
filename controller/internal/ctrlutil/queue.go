package ctrlutil

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Queue is a reconciler's work queue.
type Queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Workers configures a reconciler. Retries stay frequent and a hung call is given up,
// so work resumes within seconds of an outage's end.
func Workers(count int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: count,
		NewQueue:                NewQueue,
		ReconciliationTimeout:   30 * time.Second,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, 5*time.Second),
	}
}

// Result is a reconciler's answer: an error to retry after, or else when to look again (zero for never).
// A call cut short because the controller is stopping is no error.
func Result(recheck time.Duration, err error) (reconcile.Result, error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: recheck}, nil
}

// Pacer turns a burst of changes into one reconcile per interval. After a quiet spell there is no delay.
type Pacer struct {
	interval time.Duration

	mu    sync.Mutex
	due   map[reconcile.Request]time.Time
	swept time.Time
}

// NewPacer returns a Pacer for one queue.
func NewPacer(interval time.Duration) *Pacer {
	return &Pacer{interval: interval, due: map[reconcile.Request]time.Time{}}
}

// Add queues the named object for its next turn.
func (p *Pacer) Add(queue Queue, namespace, name string) {
	var request reconcile.Request
	request.Namespace, request.Name = namespace, name
	queue.AddAfter(request, p.wait(request, time.Now()))
}

// Handler paces the events of a watch. target names what to reconcile for an object, or "" for nothing.
func (p *Pacer) Handler(target func(client.Object) string) handler.EventHandler {
	add := func(queue Queue, object client.Object) {
		if name := target(object); name != "" {
			p.Add(queue, object.GetNamespace(), name)
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, queue Queue) { add(queue, e.Object) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, queue Queue) { add(queue, e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, queue Queue) { add(queue, e.Object) },
	}
}

func (p *Pacer) wait(request reconcile.Request, now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.Sub(p.swept) > time.Minute {
		maps.DeleteFunc(p.due, func(_ reconcile.Request, due time.Time) bool { return now.Sub(due) > p.interval })
		p.swept = now
	}
	due := p.due[request]
	if !now.Before(due) {
		if due = due.Add(p.interval); due.Before(now) {
			due = now
		}
		p.due[request] = due
	}
	return due.Sub(now)
}
