package fleet

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/scalerecord"
)

const (
	conditionReplicasIgnored = "ReplicasIgnored"
	reasonAutoscaled         = "Autoscaled"
	reasonApplyAgain         = "ApplyAgain"
	// ignoredFor is how long the condition stays under an autoscaler. The number itself is put back at once, too soon for anybody to see.
	ignoredFor = time.Hour
)

// lowering is a write by which somebody other than an autoscaler lowered spec.replicas. The zero value means none.
type lowering struct {
	to int32
	// putBack is the number that the roller wrote over it, if it did.
	putBack    int32
	generation int64
	at         time.Time
}

// watchReplicas notes every lowering. A reconciler would miss those that the autoscaler overwrites first.
func (f *fleets) watchReplicas(pacer *ctrlutil.Pacer) handler.EventHandler {
	observe := func(before, after *agonesv1.Fleet, queue ctrlutil.Queue) {
		if loweredByOthers(before, after) {
			f.notes.setLowered(after, 0, time.Now())
			pacer.Add(queue, after.Namespace, after.Name)
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, queue ctrlutil.Queue) {
			observe(nil, e.Object.(*agonesv1.Fleet), queue)
		},
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, queue ctrlutil.Queue) {
			observe(e.ObjectOld.(*agonesv1.Fleet), e.ObjectNew.(*agonesv1.Fleet), queue)
		},
	}
}

// loweredByOthers compares two versions of a Fleet. before is nil when the controller first sees it.
func loweredByOthers(before, after *agonesv1.Fleet) bool {
	stated := after.Spec.Replicas
	if stated == nil {
		return false
	}
	if before == nil {
		return *stated < scalerecord.Read(after.Annotations, after).Replicas
	}
	if before.Spec.Replicas == nil || *stated >= *before.Spec.Replicas {
		return false
	}
	record := scalerecord.Read(after.Annotations, after)
	return record.Replicas != *stated || !record.Follows(scalerecord.Read(before.Annotations, before))
}

// sayIfIgnored keeps a condition for as long as a lowering has not had its way, and returns when to look again.
func (r reporter) sayIfIgnored(ctx context.Context, f *family, lowered lowering, conditions *[]metav1.Condition) (time.Duration, error) {
	said := meta.FindStatusCondition(*conditions, conditionReplicasIgnored)
	left := max(time.Until(lowered.at.Add(ignoredFor)), 0)
	recent := left > 0 && lowered.to < f.replicas
	var cause ctrlutil.Cause
	if recent || said != nil {
		scaler, err := governor(ctx, r.Client, f.fleet)
		if err != nil {
			return 0, err
		}
		switch {
		case scaler != "" && recent:
			cause = ctrlutil.Causef(reasonAutoscaled, "spec.replicas was lowered to %d, but only FleetAutoscaler %q may shrink this Fleet; "+
				"leave replicas out of the manifest, or delete the autoscaler to scale by hand", lowered.to, scaler)
		case scaler == "" && recent && lowered.undoneIn(f.fleet):
			cause = ctrlutil.Causef(reasonApplyAgain, "spec.replicas was lowered to %d%s", lowered.to, applyAgain(f.replicas))
		case scaler == "" && said != nil && f.fleet.Spec.Replicas != nil && strings.HasSuffix(said.Message, applyAgain(f.replicas)):
			cause = ctrlutil.Cause{Reason: said.Reason, Message: said.Message} // it outlasts the note
		}
	}
	if cause.Reason == "" {
		r.notes.dropLowered(f.fleet)
		meta.RemoveStatusCondition(conditions, conditionReplicasIgnored)
		return 0, nil
	}
	if said == nil || said.Message != cause.Message {
		r.Event(f.fleet, corev1.EventTypeWarning, conditionReplicasIgnored, cause.Message)
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: conditionReplicasIgnored, Status: metav1.ConditionTrue, Reason: cause.Reason, Message: cause.Message,
		ObservedGeneration: f.fleet.Generation,
	})
	return left, nil
}

// undoneIn reports whether spec.replicas is what the roller or an autoscaler wrote after the lowering, and not somebody's choice.
func (l lowering) undoneIn(fleet *agonesv1.Fleet) bool {
	stated, record := fleet.Spec.Replicas, scalerecord.Read(fleet.Annotations, fleet)
	return stated != nil && (*stated == l.putBack || *stated == record.Replicas && record.Generation >= l.generation)
}

// applyAgain ends the message of a Fleet that is left at this size, as by a Helm upgrade that also removes the autoscaler.
func applyAgain(replicas int32) string {
	return fmt.Sprintf(" while an autoscaler governed, and was set back to %d; none governs now, so apply replicas again", replicas)
}
