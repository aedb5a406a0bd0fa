package fleet

import (
	"cmp"
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/gameserverset"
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
	if err != nil {
		return ctrlutil.Result(0, err)
	}
	if f == nil {
		r.notes.forget(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	var servers []*agonesv1.GameServer
	for _, set := range f.old {
		servers = append(servers, r.servers.Of(set.UID)...)
	}
	if f.current != nil {
		servers = append(servers, r.servers.Of(f.current.UID)...)
	}
	note := r.notes.read(f.fleet)
	status := agonesv1.FleetStatus{
		Totals:             serverindex.Tally(&f.fleet.Spec.Template.Spec, servers),
		Allocations:        note.allocations,
		ObservedGeneration: f.fleet.Generation,
	}
	stage, _ := f.stage(r.version(f.current))
	cause := f.obstacle(stage, serverindex.Serving(status.Totals), note.refusal)
	var routine time.Duration
	if cause.Reason == ctrlutil.ReasonStarting {
		routine = f.turnover(stage, &status, servers, time.Now())
	}
	if routine > 0 {
		cause = ctrlutil.Cause{}
	}
	status.Conditions = ctrlutil.WithReady(f.fleet.Status.Conditions, cause, f.fleet.Generation)
	if routine > 0 {
		meta.FindStatusCondition(status.Conditions, ctrlutil.ReadyCondition).Message = "it is in service, and new servers are starting as usual"
	}
	status.Conditions = gameserverset.WithDrainingOf(status.Conditions, f.sets(), f.fleet.Generation)
	f.sayIfOnLastGood(stage, &status.Conditions)
	recheck, err := r.sayIfIgnored(ctx, f, note.lowered, &status.Conditions)
	for _, due := range []time.Duration{r.sayIfFailing(f, &status.Conditions), routine} {
		if due > 0 {
			recheck = min(cmp.Or(recheck, due), due)
		}
	}
	if err != nil || equality.Semantic.DeepEqual(status, f.fleet.Status) {
		return ctrlutil.Result(recheck, err)
	}
	return ctrlutil.Result(recheck, ctrlutil.ReplaceStatus(ctx, r.Client, f.fleet.DeepCopy(), status))
}

// obstacle says what keeps a Fleet from Ready: all its replicas in service, no old set still wanted, and nothing refused.
// While a FleetRollout shares it between two versions, that reports on the new one, and the Fleet is Ready if it serves.
func (f *family) obstacle(stage stage, serving int32, refusal string) ctrlutil.Cause {
	if f.invalid != nil {
		return ctrlutil.Cause{Reason: ctrlutil.ReasonInvalidSpec, Message: f.invalid.Error()}
	}
	if refusal != "" {
		return ctrlutil.Cause{Reason: reasonSetRefused, Message: refusal}
	}
	for _, set := range f.sets() {
		if cause := causeOf(set); gameserverset.RemovalRefused(cause) {
			return cause
		}
	}
	var replacing int32
	if stage != sharing {
		for _, set := range f.old {
			replacing += set.Spec.Replicas
		}
	}
	if f.current != nil && replacing == 0 && serving >= f.replicas {
		return ctrlutil.Cause{}
	}
	if cause := obstacleOf(f.current); cause.Reason != "" && stage != sharing {
		return cause
	}
	if cause := obstacleOf(f.lastGood); cause.Reason != "" && stage != rolling {
		return cause
	}
	if replacing > 0 {
		return ctrlutil.Causef(reasonRollingOut, "%d servers of older templates wait for new ones to call Ready", replacing)
	}
	return ctrlutil.Causef(ctrlutil.ReasonStarting, "%d of %d servers are in service; the rest have yet to call Ready", serving, f.replicas)
}

// obstacleOf returns what holds up a set's servers, beyond the time that they take to start. The set may be nil.
func obstacleOf(set *agonesv1.GameServerSet) ctrlutil.Cause {
	if cause := causeOf(set); cause.Reason != ctrlutil.ReasonStarting {
		return cause
	}
	return ctrlutil.Cause{}
}

// lacksRoom reports whether servers wait for a Node or a quota.
func lacksRoom(obstacle ctrlutil.Cause) bool {
	return obstacle.Reason == corev1.PodReasonUnschedulable || strings.Contains(obstacle.Message, "exceeded quota")
}

// causeOf returns why a set says that it is not Ready. The set may be nil.
func causeOf(set *agonesv1.GameServerSet) ctrlutil.Cause {
	if set == nil {
		return ctrlutil.Cause{}
	}
	ready := meta.FindStatusCondition(set.Status.Conditions, ctrlutil.ReadyCondition)
	if ready == nil || ready.Status != metav1.ConditionFalse {
		return ctrlutil.Cause{}
	}
	return ctrlutil.Cause{Reason: ready.Reason, Message: ready.Message}
}
