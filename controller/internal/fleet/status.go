package fleet

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

const (
	reasonRollingOut = "RollingOut"
	reasonSetRefused = "SetRefused"
)

// reporter writes a Fleet's status. It counts the servers themselves, so an allocation
// reaches the autoscaler without waiting for a set's status.
type reporter struct{ *fleets }

func (r reporter) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	f, err := r.read(ctx, r.Client, request.NamespacedName)
	if f == nil {
		r.notes.forget(request.NamespacedName)
		return reconcile.Result{}, err
	}
	var servers []*agonesv1.GameServer
	for _, set := range f.old {
		servers = append(servers, r.servers.Of(set.UID)...)
	}
	if f.current != nil {
		servers = append(servers, r.servers.Of(f.current.UID)...)
	}
	allocations, refusal := r.notes.read(f.fleet)
	status := agonesv1.FleetStatus{
		Totals:             serverindex.Tally(&f.fleet.Spec.Template.Spec, servers),
		Allocations:        allocations,
		ObservedGeneration: f.fleet.Generation,
	}
	cause := f.obstacle(serverindex.Serving(status.Totals), refusal)
	status.Conditions = ctrlutil.WithReady(f.fleet.Status.Conditions, cause, f.fleet.Generation)
	if equality.Semantic.DeepEqual(status, f.fleet.Status) {
		return reconcile.Result{}, nil
	}
	return ctrlutil.Result(0, ctrlutil.ReplaceStatus(ctx, r.Client, f.fleet.DeepCopy(), status))
}

// obstacle says what keeps a Fleet from Ready: all its replicas in service, and no old set still wanted.
func (f *family) obstacle(serving int32, refusal string) ctrlutil.Cause {
	if f.invalid != nil {
		return ctrlutil.Cause{Reason: ctrlutil.ReasonInvalidSpec, Message: f.invalid.Error()}
	}
	if refusal != "" {
		return ctrlutil.Cause{Reason: reasonSetRefused, Message: refusal}
	}
	var replacing int32
	for _, set := range f.old {
		replacing += set.Spec.Replicas
	}
	if f.current != nil && replacing == 0 && serving >= f.replicas {
		return ctrlutil.Cause{}
	}
	if f.current != nil {
		ready := meta.FindStatusCondition(f.current.Status.Conditions, ctrlutil.ReadyCondition)
		if ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason != ctrlutil.ReasonStarting {
			return ctrlutil.Cause{Reason: ready.Reason, Message: ready.Message}
		}
	}
	if replacing > 0 {
		return ctrlutil.Causef(reasonRollingOut, "%d servers of older templates wait for new ones to call Ready", replacing)
	}
	return ctrlutil.Causef(ctrlutil.ReasonStarting, "%d of %d servers are in service; the rest have yet to call Ready", serving, f.replicas)
}
