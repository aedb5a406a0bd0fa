package fleet

import (
	"context"
	"fmt"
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
	// ignoredFor is how long the condition stays. The number itself is put back at once, too soon for anybody to see.
	ignoredFor = time.Hour
)

// lowering is a write by which somebody other than an autoscaler lowered spec.replicas. The zero value means none.
type lowering struct {
	to         int32
	generation int64
	at         time.Time
}

// watchReplicas notes every lowering. A reconciler would miss those that the autoscaler overwrites first.
func (f *fleets) watchReplicas(pacer *ctrlutil.Pacer) handler.EventHandler {
	observe := func(before, after *agonesv1.Fleet, queue ctrlutil.Queue) {
		if loweredByOthers(before, after) {
			f.notes.setLowered(after, time.Now())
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

// sayIfIgnored keeps a condition for as long as a recent lowering has not had its way, and returns when to look again.
func (r reporter) sayIfIgnored(ctx context.Context, f *family, lowered lowering, conditions *[]metav1.Condition) (time.Duration, error) {
	var scaler string
	left := time.Until(lowered.at.Add(ignoredFor))
	if left > 0 && lowered.to < f.replicas {
		var err error
		if scaler, err = governor(ctx, r.Client, f.fleet); err != nil {
			return 0, err
		}
	}
	if scaler == "" {
		r.notes.dropLowered(f.fleet)
		meta.RemoveStatusCondition(conditions, conditionReplicasIgnored)
		return 0, nil
	}
	message := fmt.Sprintf("spec.replicas was lowered to %d, but only FleetAutoscaler %q may shrink this Fleet; "+
		"leave replicas out of the manifest, or delete the autoscaler to scale by hand", lowered.to, scaler)
	if said := meta.FindStatusCondition(*conditions, conditionReplicasIgnored); said == nil || said.Message != message {
		r.Event(f.fleet, corev1.EventTypeWarning, conditionReplicasIgnored, message)
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: conditionReplicasIgnored, Status: metav1.ConditionTrue, Reason: reasonAutoscaled, Message: message,
		ObservedGeneration: f.fleet.Generation,
	})
	return left, nil
}
