package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/matches"
	"github.com/billet-project/billet/internal/release"
)

// rolloutsProbe is how often a controller that cannot read FleetRollouts tries again.
const rolloutsProbe = 2 * time.Second

// Rollouts follows the FleetRollouts. An installation of the first release has neither their CRD nor the right to read them,
// and a watch of the usual kind would then keep every reconciler from starting.
type Rollouts struct {
	env ctrlutil.Env
	// settled closes once they have been read, or are known to be out of reach.
	settled  chan struct{}
	readable atomic.Bool

	mu        sync.Mutex
	observers []func(namespace, fleet string)
}

// FollowRollouts follows them while mgr runs. namespaces is empty for all.
func FollowRollouts(mgr manager.Manager, env ctrlutil.Env, namespaces []string) (*Rollouts, error) {
	r := &Rollouts{env: env, settled: make(chan struct{})}
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	return r, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return r.follow(ctx, mgr.GetCache(), namespaces) }))
}

func (r *Rollouts) follow(ctx context.Context, informers cache.Informers, namespaces []string) error {
	settle := sync.OnceFunc(func() { close(r.settled) })
	warn := sync.OnceFunc(func() {
		r.env.Log.Warn("FleetRollouts have no effect until their CRD is installed and the controller may read them; run billet doctor")
	})
	for err := r.probe(ctx, namespaces); err != nil; err = r.probe(ctx, namespaces) {
		if outOfReach(err) {
			warn()
			settle()
		}
		select {
		case <-time.After(rolloutsProbe):
		case <-ctx.Done():
			return nil
		}
	}
	informer, err := informers.GetInformer(ctx, &rolloutv1.FleetRollout{})
	if err == nil {
		r.readable.Store(true)
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: r.changed, UpdateFunc: func(_, after any) { r.changed(after) }, DeleteFunc: r.changed,
		})
	}
	if err != nil {
		return fmt.Errorf("watching FleetRollouts: %w", err)
	}
	settle()
	return nil
}

func (r *Rollouts) probe(ctx context.Context, namespaces []string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for _, namespace := range namespaces {
		if err := r.env.Live.List(ctx, &rolloutv1.FleetRolloutList{}, client.InNamespace(namespace), client.Limit(1)); err != nil {
			return err
		}
	}
	return nil
}

func outOfReach(err error) bool {
	return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}

func (r *Rollouts) changed(object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	rollout := object.(*rolloutv1.FleetRollout)
	r.mu.Lock()
	observers := r.observers
	r.mu.Unlock()
	for _, observe := range observers {
		observe(rollout.Namespace, rollout.Spec.FleetName)
	}
}

// in returns a namespace's FleetRollouts, uncopied. known is false if they are out of reach.
func (r *Rollouts) in(ctx context.Context, reader client.Reader, namespace string) (all []*rolloutv1.FleetRollout, known bool, err error) {
	if !r.readable.Load() {
		return nil, false, nil
	}
	var list rolloutv1.FleetRolloutList
	err = reader.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	if outOfReach(err) { // as while a role is replaced
		err = r.env.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	}
	if err != nil {
		return nil, false, fmt.Errorf("listing FleetRollouts: %w", err)
	}
	for i := range list.Items {
		all = append(all, &list.Items[i])
	}
	return all, true, nil
}

// AwaitsCount reports whether the end of a server is evidence that a FleetRollout has yet to store.
func (r *Rollouts) AwaitsCount(ctx context.Context, server *agonesv1.GameServer) bool {
	fleet, set := server.Labels[agonesv1.FleetLabel], server.Labels[agonesv1.GameServerSetLabel]
	if fleet == "" || matches.OutcomeOf(&server.Status) == matches.Lost {
		return false
	}
	select {
	case <-r.settled:
	default:
		return true
	}
	all, _, _ := r.in(ctx, r.env.Client, server.Namespace) // the cache fails only when it stops
	rollout := release.Governing(all, fleet)
	if rollout == nil || rollout.Status.Evidence == nil {
		return false
	}
	judged := func(s *rolloutv1.Set) bool { return s != nil && s.Name == set }
	status := &rollout.Status
	return (judged(status.ReleaseSet) || judged(status.LastGoodSet)) && !slices.Contains(status.Evidence.Counted, server.Name)
}

// source queues a Fleet when one of its FleetRollouts changes, and holds a reconciler back until they are settled.
func (r *Rollouts) source(pacer *ctrlutil.Pacer) source.SyncingSource { return rolloutFeed{r, pacer} }

type rolloutFeed struct {
	*Rollouts
	pacer *ctrlutil.Pacer
}

func (f rolloutFeed) Start(ctx context.Context, queue ctrlutil.Queue) error {
	f.mu.Lock()
	f.observers = append(f.observers, func(namespace, fleet string) { f.pacer.Add(queue, namespace, fleet) })
	f.mu.Unlock()
	earlier, _, err := f.in(ctx, f.env.Client, "")
	for _, rollout := range earlier {
		f.pacer.Add(queue, rollout.Namespace, rollout.Spec.FleetName)
	}
	return err
}

func (f rolloutFeed) WaitForSync(ctx context.Context) error {
	select {
	case <-f.settled:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (rolloutFeed) String() string { return "FleetRollouts" }
