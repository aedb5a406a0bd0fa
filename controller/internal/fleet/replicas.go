package fleet

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/scalerecord"
	"github.com/billet-project/billet/internal/sizing"
)

// replicasAnnotation keeps a Fleet's size on its current set, out of reach of the Fleet's manifest. It stands
// when a manifest is applied without replicas, or with fewer while an autoscaler governs.
const replicasAnnotation = "billet.dev/fleet-replicas"

// settledReplicas returns a Fleet's size apart from spec.replicas: what its autoscaler has just asked for, or else what it has been.
// It also returns the autoscaler's last write. The sets are oldest first.
func settledReplicas(fleet *agonesv1.Fleet, sets []*agonesv1.GameServerSet) (int32, scalerecord.Record) {
	var size int32
	var seen scalerecord.Record
	for _, set := range slices.Backward(sets) {
		if kept, err := strconv.ParseUint(set.Annotations[replicasAnnotation], 10, 31); err == nil {
			size, seen = int32(kept), scalerecord.Read(set.Annotations, fleet)
			break
		}
		size += set.Spec.Replicas
	}
	if record := scalerecord.Read(fleet.Annotations, fleet); record.Follows(seen) {
		return record.Replicas, record
	}
	return size, seen
}

// keepReplicas writes on the current set what settledReplicas reads.
func (f *family) keepReplicas(current *agonesv1.GameServerSet) {
	metav1.SetMetaDataAnnotation(&current.ObjectMeta, replicasAnnotation, strconv.Itoa(int(f.replicas)))
	if f.record != (scalerecord.Record{}) {
		current.Annotations[scalerecord.Annotation] = f.record.String()
	}
}

// governor names an autoscaler that alone may shrink the Fleet, or returns "". It goes by specs, since a
// status is out of date after the controller has been down. One that is failing still governs.
func governor(ctx context.Context, reader client.Reader, fleet *agonesv1.Fleet) (string, error) {
	var scalers autoscalingv1.FleetAutoscalerList
	if err := reader.List(ctx, &scalers, client.InNamespace(fleet.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("listing autoscalers: %w", err)
	}
	var name string
	now := time.Now()
	for i := range scalers.Items {
		scaler := &scalers.Items[i]
		names := scaler.Spec.FleetName == fleet.Name && scaler.DeletionTimestamp == nil
		if names && (name == "" || scaler.Name < name) && !sizing.OffSchedule(&scaler.Spec.Policy, now) {
			name = scaler.Name
		}
	}
	return name, nil
}

// overruled reports whether spec.replicas is being ignored.
func (f *family) overruled() bool {
	return f != nil && f.fleet.DeletionTimestamp == nil && f.fleet.Spec.Replicas != nil && *f.fleet.Spec.Replicas < f.replicas
}

// restoreReplicas puts back spec.replicas, which an autoscaler with no result would not. Left as it is,
// the number would take effect when the autoscaler is deleted or its schedule closes.
func (r roller) restoreReplicas(ctx context.Context, f *family) error {
	r.notes.setLowered(f.fleet, f.replicas, time.Now())
	r.wakeReporter(ctx, client.ObjectKeyFromObject(f.fleet))
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"replicas":%d}}`, f.fleet.ResourceVersion, f.replicas)
	if err := r.Patch(ctx, f.fleet.DeepCopy(), client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("setting replicas back to %d: %w", f.replicas, err)
	}
	return nil
}
