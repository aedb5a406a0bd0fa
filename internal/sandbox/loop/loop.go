// Package loop holds what the stand-in controllers have in common: a retrying queue fed by informers.
package loop

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// Queue holds keys that need attention, each once.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
}

// NewQueue returns an empty queue, which must be Run.
func NewQueue[K comparable]() Queue[K] {
	return Queue[K]{workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[K](10*time.Millisecond, time.Second))}
}

// Run handles keys until ctx ends, repeating those that fail.
func (q Queue[K]) Run(ctx context.Context, workers int, handle func(context.Context, K) error) {
	const worthAWarning = 10
	context.AfterFunc(ctx, q.ShutDown)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, over := q.Get(); !over && ctx.Err() == nil; key, over = q.Get() {
				if err := handle(ctx, key); err == nil {
					q.Forget(key)
				} else if q.AddRateLimited(key); q.NumRequeues(key) == worthAWarning {
					slog.Warn("sandbox keeps retrying", "object", key, "error", err)
				}
				q.Done(key)
			}
		})
	}
	running.Wait()
}

// Watch calls changed with each object added, updated or, with gone set, removed.
// The informer must not have stopped.
func Watch[T interface{ GetUID() types.UID }](informer cache.SharedInformer, changed func(object T, gone bool)) {
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { changed(object.(T), false) },
		UpdateFunc: func(before, after any) {
			// After a gap in the watch, a namesake arrives as an update.
			if before.(T).GetUID() != after.(T).GetUID() {
				changed(before.(T), true)
			}
			changed(after.(T), false)
		},
		DeleteFunc: func(object any) {
			if last, missed := object.(cache.DeletedFinalStateUnknown); missed {
				object = last.Obj
			}
			changed(object.(T), true)
		},
	})
}

// IgnoreGone drops the error that says an object no longer exists.
func IgnoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
