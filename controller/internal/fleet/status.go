package fleet

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/kube"
	"github.com/billet-project/billet/controller/internal/roster"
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
		servers = append(servers, r.roster.Of(set.UID)...)
	}
	if f.current != nil {
		servers = append(servers, r.roster.Of(f.current.UID)...)
	}
	allocations, refusal := r.notes.read(f.fleet)
	status := agonesv1.FleetStatus{
		Totals:             roster.Tally(&f.fleet.Spec.Template.Spec, servers),
		Allocations:        allocations,
		ObservedGeneration: f.fleet.Generation,
	}
	status.Conditions = kube.WithReady(f.fleet.Status.Conditions, f.obstacle(roster.Serving(status.Totals), refusal), f.fleet.Generation)
	if equality.Semantic.DeepEqual(status, f.fleet.Status) {
		return reconcile.Result{}, nil
	}
	return kube.Result(0, kube.ReplaceStatus(ctx, r.Client, f.fleet.DeepCopy(), status))
}

// obstacle says what keeps a Fleet from Ready: all its replicas in service, and no old set still wanted.
func (f *family) obstacle(serving int32, refusal string) kube.Cause {
	if f.invalid != nil {
		return kube.Cause{Reason: kube.ReasonInvalidSpec, Message: f.invalid.Error()}
	}
	if refusal != "" {
		return kube.Cause{Reason: reasonSetRefused, Message: refusal}
	}
	var replacing int32
	for _, set := range f.old {
		replacing += set.Spec.Replicas
	}
	if f.current != nil && replacing == 0 && serving >= f.replicas {
		return kube.Cause{}
	}
	if f.current != nil {
		ready := meta.FindStatusCondition(f.current.Status.Conditions, kube.ReadyCondition)
		if ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason != kube.ReasonStarting {
			return kube.Cause{Reason: ready.Reason, Message: ready.Message}
		}
	}
	if replacing > 0 {
		return kube.Cause{Reason: reasonRollingOut, Message: fmt.Sprintf("%d servers of older templates wait for new ones to call Ready", replacing)}
	}
	return kube.Cause{Reason: kube.ReasonStarting, Message: fmt.Sprintf("%d of %d servers are in service; the rest have yet to call Ready", serving, f.replicas)}
}
