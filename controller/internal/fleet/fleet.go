// Package fleet keeps a set for each version of a Fleet's template, moves the Fleet's replicas from
// old sets to the current one as fast as that proves itself, and sums them in the Fleet's status.
package fleet

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/matches"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// However busy a Fleet is, it is rolled and its status written at most this often.
const (
	rolloutPace = 100 * time.Millisecond
	statusPace  = 250 * time.Millisecond
)

// templateAnnotation holds the digest of the template that a set was made from. Without it, a policy
// engine that edits templates on admission would leave no set ever matching, and each try would add one.
const templateAnnotation = "billet.dev/template"

// Options configure the reconcilers.
type Options struct {
	Platform podspec.Platform
	Rollouts *Rollouts
	// Pursued returns the size that a set is acting on, which may be an earlier one than its spec's.
	Pursued func(*agonesv1.GameServerSet) int32
}

// fleets is what the reconcilers share.
type fleets struct {
	ctrlutil.Env
	servers  *serverindex.Index
	matches  *matches.Tracker
	platform podspec.Platform
	rollouts *Rollouts
	pursued  func(*agonesv1.GameServerSet) int32
	notes    notes
	// news tells the status reconciler that a note changed.
	news chan event.GenericEvent
	// began is when this controller took the lead.
	began time.Time
}

// Setup adds the reconcilers to mgr.
func Setup(mgr manager.Manager, env ctrlutil.Env, servers *serverindex.Index, options Options) error {
	f := &fleets{
		Env:      env,
		servers:  servers,
		matches:  matches.NewTracker(),
		platform: options.Platform,
		rollouts: options.Rollouts,
		pursued:  options.Pursued,
		notes:    notes{byFleet: map[types.NamespacedName]*note{}},
		news:     make(chan event.GenericEvent),
		began:    time.Now(),
	}
	reconciler := func(name string, pacer *ctrlutil.Pacer) *builder.Builder {
		return builder.ControllerManagedBy(mgr).Named(name).WithOptions(ctrlutil.Workers(4)).
			WatchesRawSource(f.rollouts.source(pacer)).
			Watches(&agonesv1.Fleet{}, pacer.Handler(client.Object.GetName)).
			Watches(&agonesv1.GameServerSet{}, pacer.Handler(func(set client.Object) string {
				if owner := ctrlutil.Owner(set, ctrlutil.FleetKind); owner != nil {
					return owner.Name
				}
				return ""
			}))
	}
	servers.Observe(f.notes.observe)
	servers.Observe(func(change serverindex.Change) { f.matches.Observe(change, time.Now()) })
	forgetMatches := handler.Funcs{DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ ctrlutil.Queue) {
		f.matches.Forget(e.Object.GetUID())
	}}
	statusPacer := ctrlutil.NewPacer(statusPace)
	return errors.Join(
		mgr.Add(manager.RunnableFunc(f.reportMetrics)),
		reconciler("fleet-release", ctrlutil.NewPacer(releasePace)).WatchesRawSource(servers.Source(nil)).
			Watches(&agonesv1.GameServerSet{}, forgetMatches).
			Complete(&releaser{fleets: f, tries: map[types.NamespacedName]try{}}),
		reconciler("fleet", ctrlutil.NewPacer(rolloutPace)).WatchesRawSource(servers.Source(nil)).Complete(roller{f}),
		reconciler("fleet-status", statusPacer).WatchesRawSource(servers.Source(func(queue ctrlutil.Queue, change serverindex.Change) {
			if server := change.Server(); server.Labels[agonesv1.FleetLabel] != "" {
				statusPacer.Add(queue, server.Namespace, server.Labels[agonesv1.FleetLabel])
			}
		})).
			Watches(&agonesv1.Fleet{}, f.watchReplicas(statusPacer)).
			Watches(&autoscalingv1.FleetAutoscaler{}, statusPacer.Handler(func(scaler client.Object) string {
				return scaler.(*autoscalingv1.FleetAutoscaler).Spec.FleetName
			}), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			WatchesRawSource(source.Channel(f.news, &handler.EnqueueRequestForObject{})).
			Complete(reporter{f}),
	)
}
