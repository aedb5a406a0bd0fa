package autoscaler

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// The Events here have Agones's reasons and first words, which users' alerts match on.

// recordScaling drops Events beyond a low rate, as a busy Fleet is scaled many times a second.
func (r *reconciler) recordScaling(scaler *autoscalingv1.FleetAutoscaler, o outcome) {
	if o.scaled && r.scalingEvents.Allow() {
		message := fmt.Sprintf("Scaling fleet %s from %d to %d", scaler.Spec.FleetName, o.current, o.Replicas)
		r.event(scaler, corev1.EventTypeNormal, "AutoScalingFleet", message)
	}
}

// recordTrouble warns of what the autoscaler's status says now, and did not before.
func (r *reconciler) recordTrouble(scaler *autoscalingv1.FleetAutoscaler, before *autoscalingv1.FleetAutoscalerStatus) {
	warn := func(reason, message string) { r.event(scaler, corev1.EventTypeWarning, reason, message) }
	if scaler.Status.ScalingLimited && !before.ScalingLimited {
		warn("ScalingLimited", fmt.Sprintf("Scaling fleet %s was limited to %d replicas", scaler.Spec.FleetName, scaler.Status.DesiredReplicas))
	}
	was, is := meta.FindStatusCondition(before.Conditions, conditionReady), meta.FindStatusCondition(scaler.Status.Conditions, conditionReady)
	switch {
	case is.Status == metav1.ConditionTrue, was != nil && was.Reason == is.Reason:
	case is.Reason == reasonFleetNotFound:
		warn("FailedGetFleet", is.Message)
	case is.Reason == reasonScaleRefused, is.Reason == reasonFleetTaken:
		warn("AutoScalingFleetError", is.Message)
	default:
		warn("FleetAutoscaler", "Error calculating desired fleet size on FleetAutoscaler "+scaler.Name+". Error: "+is.Message)
	}
}
