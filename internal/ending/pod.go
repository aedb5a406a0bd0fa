package ending

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/liveness"
)

// Cause is the reason and message of a server's status.
type Cause struct{ Reason, Message string }

// PodMissing is the cause for a server that has lost its Pod.
var PodMissing = Cause{Reason: "PodMissing", Message: "its Pod no longer exists"}

// OfPod returns the state in which a server leaves service now that its game is over.
func OfPod(pod *corev1.Pod, game Game) (agonesv1.State, Cause) {
	// A game that is told to stop may well exit with 0, and its Pod then succeeds.
	if cause := StopCause(pod); cause.Reason != "" {
		if game.exit != nil && !game.running {
			cause.Message += "; " + describeExit(game.name, game.exit)
		}
		return agonesv1.StateUnhealthy, cause
	}
	if exit := game.exit; exit != nil && (exit.ExitCode != 0 || pod.Status.Phase != corev1.PodFailed) {
		cause := Cause{Reason: GameExited, Message: describeExit(game.name, exit)}
		if exit.ExitCode == 0 {
			return agonesv1.StateShutdown, cause
		}
		return agonesv1.StateUnhealthy, cause
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		return agonesv1.StateShutdown, Cause{Reason: GameExited, Message: "its Pod succeeded"}
	}
	message := cmp.Or(pod.Status.Message, "its Pod failed")
	// Init containers go in reverse, because the sidecar is first and is stopped when another fails.
	for _, container := range slices.Backward(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)) {
		if exit := container.State.Terminated; exit != nil && exit.ExitCode != 0 {
			message = describeExit(container.Name, exit)
			break
		}
	}
	return agonesv1.StateUnhealthy, Cause{Reason: podFailed, Message: message}
}

// StopCause says who or what is stopping a Pod from outside, if anything is.
func StopCause(pod *corev1.Pod) Cause {
	if pod.Status.Reason != "" {
		return Cause{Reason: pod.Status.Reason, Message: cmp.Or(pod.Status.Message, "its Pod failed")}
	}
	if disruption := PodCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue); disruption.Reason != "" {
		disruption.Message = cmp.Or(disruption.Message, "its Pod was disrupted")
		return disruption
	}
	if pod.DeletionTimestamp != nil {
		return Cause{Reason: PodDeleted, Message: "its Pod was deleted"}
	}
	return Cause{}
}

// Finished reports whether a Pod has reached its final phase.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// AwaitsPhase reports whether everything in the Pod has ended, its sidecar too, and only the final phase is
// still to come. A kubelet that evicts a Pod may report the containers first, and its reason with the phase.
func AwaitsPhase(pod *corev1.Pod) bool {
	notEnded := func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil }
	status := &pod.Status
	return !Finished(pod) &&
		!slices.ContainsFunc(status.InitContainerStatuses, notEnded) && !slices.ContainsFunc(status.ContainerStatuses, notEnded) &&
		slices.ContainsFunc(status.InitContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == liveness.SidecarName })
}

func describeExit(container string, exit *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("container %s exited with code %d", container, exit.ExitCode)
	if exit.Reason != "" {
		text += " (" + exit.Reason + ")"
	}
	if exit.Message != "" {
		text += ": " + exit.Message
	}
	return text
}

// PodCondition is the cause that a Pod gives for a condition, if it has that status.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) Cause {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind && condition.Status == status && condition.Reason != "" {
			return Cause{Reason: condition.Reason, Message: condition.Message}
		}
	}
	return Cause{}
}
