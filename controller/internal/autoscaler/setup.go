// Package autoscaler sets each Fleet's replicas from its FleetAutoscaler, as soon as demand changes and
// on an interval. A policy that fails leaves the Fleet as it is and says why.
package autoscaler

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
)

const (
	// gather folds a burst of allocations into one evaluation and one write.
	gather  = 100 * time.Millisecond
	workers = 4
)

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// Setup adds the FleetAutoscaler reconciler and its metrics to the manager.
func Setup(mgr ctrl.Manager) error {
	r := &reconciler{
		client: mgr.GetClient(), calls: newCalls(),
		activities: activities{byFleet: map[types.NamespacedName]activity{}, starting: map[types.UID]startup{}},
		histories:  histories{byScaler: map[types.NamespacedName]*history{}},
		event:      ctrlutil.NewEnv(mgr, slog.Default()).Event, scalingEvents: rate.NewLimiter(1, 20),
	}
	answers := source.Func(func(ctx context.Context, q queue) error {
		r.running = ctx
		r.calls.answered = func(scaler types.NamespacedName) { q.Add(ctrl.Request{NamespacedName: scaler}) }
		return nil
	})
	fleets := handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { r.wake(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { r.wake(ctx, e.ObjectNew, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) {
			r.activities.forget(client.ObjectKeyFromObject(e.Object))
			r.wake(ctx, e.Object, q)
		},
	}
	// These wake nobody, since the Fleet's status changes with its servers. No reconcile starts before they have seen every server.
	type server = *agonesv1.GameServer
	servers := handler.TypedFuncs[server, ctrl.Request]{
		CreateFunc: func(_ context.Context, e event.TypedCreateEvent[server], _ queue) {
			if !e.IsInInitialList {
				r.activities.created(e.Object, time.Now())
			}
			r.activities.observe(nil, e.Object, time.Now())
		},
		UpdateFunc: func(_ context.Context, e event.TypedUpdateEvent[server], _ queue) {
			r.activities.observe(e.ObjectOld, e.ObjectNew, time.Now())
		},
		DeleteFunc: func(_ context.Context, e event.TypedDeleteEvent[server], _ queue) {
			r.activities.observe(e.Object, nil, time.Now())
		},
	}
	// An autoscaler that takes up or gives up a Fleet matters to the others that name it.
	rivals := handler.Funcs{
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			// A new status is gathered too, or a busy Fleet's autoscaler would wake itself with each write.
			q.AddAfter(ctrl.Request{NamespacedName: client.ObjectKeyFromObject(e.ObjectNew)}, gather)
			if fleetScaledBy(e.ObjectOld) != fleetScaledBy(e.ObjectNew) {
				r.wake(ctx, e.ObjectOld, q)
				r.wake(ctx, e.ObjectNew, q)
			}
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { r.wake(ctx, e.Object, q) },
	}
	err := ctrl.NewControllerManagedBy(mgr).
		For(&autoscalingv1.FleetAutoscaler{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&agonesv1.Fleet{}, fleets).
		Watches(&autoscalingv1.FleetAutoscaler{}, rivals).
		WatchesRawSource(answers).
		WatchesRawSource(source.Kind(mgr.GetCache(), &agonesv1.GameServer{}, servers)).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers, NewQueue: ctrlutil.NewQueue}).
		Complete(r)
	if err != nil {
		return fmt.Errorf("setting up the autoscaler: %w", err)
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return reportMetrics(ctx, mgr.GetClient()) }))
}

// wake queues the autoscalers of a Fleet, given the Fleet or one of them.
func (r *reconciler) wake(ctx context.Context, object client.Object, q queue) {
	fleet := object.GetName()
	if scaler, ok := object.(*autoscalingv1.FleetAutoscaler); ok {
		fleet = scaler.Spec.FleetName
	}
	scalers, err := r.scalersOf(ctx, object.GetNamespace(), fleet)
	if err != nil {
		slog.WarnContext(ctx, "autoscalers wait for their interval", "namespace", object.GetNamespace(), "fleet", fleet, "error", err)
	}
	for i := range scalers {
		q.AddAfter(ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&scalers[i])}, gather)
	}
}
