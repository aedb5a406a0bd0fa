package autoscaler

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

const (
	conditionReady = "Ready"
	// conditionValid shows a fault in any entry of a chain at once, not only when the chain reaches it.
	conditionValid = "Valid"

	maxMessageRunes = 2000
)

// The reasons in an autoscaler's conditions, beside those that a policy gives.
const (
	reasonScaling       = "Scaling"
	reasonAtMaximum     = "AtMaximum"
	reasonFleetNotFound = "FleetNotFound"
	reasonFleetTaken    = "FleetTaken"
	reasonScaleRefused  = "ScaleRefused"
	reasonValidPolicy   = "ValidPolicy"
)

// report writes the status if it changed.
func (r *reconciler) report(ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, o outcome, now time.Time) error {
	status := newStatus(scaler, o, now)
	if equality.Semantic.DeepEqual(status, scaler.Status) {
		return nil
	}
	was, is := meta.FindStatusCondition(scaler.Status.Conditions, conditionReady), meta.FindStatusCondition(status.Conditions, conditionReady)
	before := scaler.Status
	scaler.Status = status
	if err := r.client.Status().Update(ctx, scaler); apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // the newer version is on its way to the cache, and queues the autoscaler
	} else if err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	r.recordTrouble(scaler, &before)
	if was == nil || was.Reason != is.Reason {
		slog.InfoContext(ctx, "autoscaler changed state", "namespace", scaler.Namespace, "name", scaler.Name,
			"reason", is.Reason, "message", is.Message)
	}
	return nil
}

func newStatus(scaler *autoscalingv1.FleetAutoscaler, o outcome, now time.Time) autoscalingv1.FleetAutoscalerStatus {
	status := autoscalingv1.FleetAutoscalerStatus{
		LastScaleTime:      scaler.Status.LastScaleTime,
		ObservedGeneration: scaler.Generation,
		Conditions:         slices.Clone(scaler.Status.Conditions),
	}
	if follows, _ := sizing.FollowsDemand(&scaler.Spec.Policy); follows {
		// The allocator writes the one, and a controller that starts needs the other even after a failure.
		status.Requests, status.Demand = scaler.Status.Requests, scaler.Status.Demand
	}
	set := func(kind string, holds bool, reason, message string) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: fmt.Sprintf("%.*s", maxMessageRunes, message),
			ObservedGeneration: scaler.Generation, LastTransitionTime: metav1.NewTime(now),
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}

	switch o.failure.Reason {
	case "":
		status.AbleToScale, status.CurrentReplicas, status.DesiredReplicas = true, o.current, o.Replicas
		status.ScalingLimited, status.LastAppliedPolicy = o.Limited, o.Applied
		status.MaxReplicas, status.Demand = o.Max, demandStatus(o.Demand)
		if o.Demand != nil && o.Demand.AtMaximum {
			set(conditionReady, true, reasonAtMaximum, o.explain())
		} else {
			set(conditionReady, true, reasonScaling, o.explain())
		}
	case sizing.ReasonScheduleInactive:
		status.Demand = nil
		status.AbleToScale, status.CurrentReplicas, status.DesiredReplicas = true, o.current, o.current
		set(conditionReady, true, sizing.ReasonScheduleInactive, "the schedule is not active now, so the Fleet is left as it is")
	default:
		set(conditionReady, false, o.failure.Reason, o.failure.Message)
	}
	if o.scaled {
		status.LastScaleTime = new(metav1.NewTime(now))
	}

	if fault, found := o.policy.Fault(); found {
		set(conditionValid, false, fault.Reason, fault.Message)
	} else {
		set(conditionValid, true, reasonValidPolicy, "")
	}
	return status
}

func (o outcome) explain() string {
	message := fmt.Sprintf("%s asks for %d replicas", o.Applied, o.Replicas)
	if o.Replicas == 1 {
		message = strings.TrimSuffix(message, "s")
	}
	switch {
	case o.Demand != nil && o.heldUp != "":
		message += ", but the Fleet has no Ready server and says " + o.heldUp + "; see its Ready condition"
	case o.Demand != nil && o.Demand.AtMaximum:
		message += ", its maximum, so further demand passes to the next Fleet or cluster; raise maxReplicas to serve it here"
	case o.Limited:
		message += ", held there by its minimum or maximum"
	}
	if o.Demand != nil {
		message += ". It wants " + explainDemand(o.Demand)
	}
	if len(o.Skipped) > 0 {
		message += "; skipped " + strings.Join(o.Skipped, "; ")
	}
	return message
}

// fleetScaledBy names the Fleet whose replicas an autoscaler is setting, if any.
func fleetScaledBy(object client.Object) string {
	scaler, ok := object.(*autoscalingv1.FleetAutoscaler)
	if !ok || !scaler.DeletionTimestamp.IsZero() {
		return ""
	}
	ready := meta.FindStatusCondition(scaler.Status.Conditions, conditionReady)
	if ready == nil || ready.Reason != reasonScaling && ready.Reason != reasonAtMaximum {
		return ""
	}
	return scaler.Spec.FleetName
}
