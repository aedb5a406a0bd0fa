package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/gameserverset"
	"github.com/billet-project/billet/controller/internal/scalerecord"
	"github.com/billet-project/billet/internal/release"
)

// creatingSet begins the error of a failed creation.
const creatingSet = "creating a set"

// roller creates, resizes and deletes a Fleet's sets.
type roller struct{ *fleets }

// edit is one write to a set. before is nil for a creation and after for a deletion.
type edit struct{ before, after *agonesv1.GameServerSet }

func (r roller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var result reconcile.Result
	var refusal string
	heldBack, err := r.roll(ctx, request.NamespacedName)
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return reconcile.Result{RequeueAfter: rolloutPace}, nil
	case ctrlutil.Rejected(err):
		result.RequeueAfter, refusal = 2*time.Second, err.Error()
	case err != nil:
		return ctrlutil.Result(0, err)
	case heldBack:
		result.RequeueAfter = statusPace
	}
	if r.notes.setRefusal(request.NamespacedName, refusal) {
		r.wakeReporter(ctx, request.NamespacedName)
	}
	return result, nil
}

func (r roller) wakeReporter(ctx context.Context, key types.NamespacedName) {
	fleet := &agonesv1.Fleet{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	select {
	case r.news <- event.GenericEvent{Object: fleet}:
	case <-ctx.Done():
	}
}

// roll reports whether a set waits to grow, which no event may announce the end of.
func (r roller) roll(ctx context.Context, key types.NamespacedName) (heldBack bool, err error) {
	// The cache shows cheaply whether there is work. The edits themselves are worked out from a live read.
	family, err := r.read(ctx, r.Client, key)
	edits, heldBack := r.edits(family)
	if err != nil || len(edits) == 0 && !family.overruled() {
		return heldBack, err
	}
	if family, err = r.read(ctx, r.Live, key); err != nil {
		return false, err
	}
	var restoreErr error
	if family.overruled() {
		restoreErr = r.restoreReplicas(ctx, family)
	}
	heldBack, err = r.step(ctx, family)
	if ctrlutil.Rejected(err) && family.current == nil && family.lastGood != nil {
		// The new set is refused, and the Fleet must go on growing without it.
		family.goBack()
		_, lastGoodErr := r.step(ctx, family)
		err = errors.Join(err, lastGoodErr)
	}
	return heldBack, cmp.Or(err, restoreErr)
}

func (r roller) step(ctx context.Context, f *family) (heldBack bool, oldErr error) {
	edits, heldBack := r.edits(f)
	for _, e := range edits {
		err := r.apply(ctx, f.fleet, e)
		if err != nil && e.before == f.current {
			return false, err
		}
		// An old set that cannot be changed holds up no other.
		oldErr = cmp.Or(oldErr, err)
	}
	return heldBack, oldErr
}

// edits returns the writes that take a family one step on. The current set is first, so it grows before others shrink.
func (r roller) edits(f *family) (edits []edit, heldBack bool) {
	if f == nil || f.fleet.DeletionTimestamp != nil || f.current == nil && f.invalid != nil {
		return nil, false
	}
	sizes := r.plan(f)
	propose := func(before, after *agonesv1.GameServerSet) {
		if before == nil || !maps.Equal(before.Annotations, after.Annotations) || !equality.Semantic.DeepEqual(before.Spec, after.Spec) {
			edits = append(edits, edit{before, after})
		}
	}
	current := f.current.DeepCopy()
	if current == nil {
		current = newSet(f.fleet)
	}
	current.Spec.Replicas = sizes.current
	current.Spec.Scheduling = cmp.Or(f.fleet.Spec.Scheduling, agonesv1.Packed)
	current.Spec.Priorities, current.Spec.AllocationOverflow = f.fleet.Spec.Priorities, f.fleet.Spec.AllocationOverflow
	f.keepReplicas(current)
	f.mark(f.current, current)
	delete(current.Annotations, gameserverset.SupersededAnnotation)
	propose(f.current, current)

	for i, set := range f.old {
		switch {
		case set.DeletionTimestamp != nil:
		case set != f.lastGood && set.Spec.Replicas == 0 && len(r.servers.Of(set.UID)) == 0:
			edits = append(edits, edit{before: set})
		default:
			resized := set.DeepCopy()
			resized.Spec.Replicas = sizes.old[i]
			metav1.SetMetaDataAnnotation(&resized.ObjectMeta, gameserverset.SupersededAnnotation, "true")
			delete(resized.Annotations, replicasAnnotation)
			delete(resized.Annotations, scalerecord.Annotation)
			f.mark(set, resized)
			propose(set, resized)
		}
	}
	return edits, sizes.heldBack
}

func newSet(fleet *agonesv1.Fleet) *agonesv1.GameServerSet {
	template := fleet.Spec.Template.DeepCopy()
	return &agonesv1.GameServerSet{
		ObjectMeta: metav1.ObjectMeta{
			Name:            ctrlutil.ChildName(fleet.Name),
			Namespace:       fleet.Namespace,
			OwnerReferences: ctrlutil.OwnedBy(fleet, ctrlutil.FleetKind),
			Labels:          labels.Merge(template.Labels, labels.Set{agonesv1.FleetLabel: fleet.Name}),
			Annotations:     labels.Merge(template.Annotations, labels.Set{templateAnnotation: release.Digest(template)}),
		},
		Spec: agonesv1.GameServerSetSpec{Template: *template},
	}
}

func (r roller) apply(ctx context.Context, fleet *agonesv1.Fleet, e edit) error {
	switch {
	case e.before == nil:
		if err := r.Create(ctx, e.after.DeepCopy()); err != nil {
			return fmt.Errorf("%s: %w", creatingSet, err)
		}
		r.record(fleet, "CreatedSet", "created set %s with %d replicas", e.after.Name, e.after.Spec.Replicas)
	case e.after == nil:
		// Deleting a set deletes its servers, Allocated or not.
		if servers, err := r.ListServerMetadata(ctx, e.before); err != nil || len(servers) > 0 {
			return err
		}
		background := client.PropagationPolicy(metav1.DeletePropagationBackground)
		if err := r.Delete(ctx, e.before, ctrlutil.IfUnchanged(e.before), background); err != nil {
			return fmt.Errorf("deleting set %s: %w", e.before.Name, err)
		}
		r.record(fleet, "DeletedSet", "deleted set %s, which has no servers left", e.before.Name)
	default:
		// A patch leaves the immutable template as it is spelt. Only this reconciler sizes a Fleet's sets, so it needs no lock.
		if err := r.Patch(ctx, e.after.DeepCopy(), client.MergeFrom(e.before)); err != nil {
			return fmt.Errorf("updating set %s: %w", e.before.Name, err)
		}
		if from, to := e.before.Spec.Replicas, e.after.Spec.Replicas; from != to {
			r.record(fleet, "ScaledSet", "scaled set %s from %d to %d", e.before.Name, from, to)
		}
	}
	return nil
}

func (r roller) record(fleet *agonesv1.Fleet, reason, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	r.Event(fleet, corev1.EventTypeNormal, reason, message)
	r.Log.Info(message, "namespace", fleet.Namespace, "fleet", fleet.Name)
}
