package gameserver

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/internal/liveness"
)

// podEnd returns the state in which a server leaves service now that its game is over.
func podEnd(pod *corev1.Pod, game game) (agonesv1.State, ctrlutil.Cause) {
	// A game that is told to stop may well exit with 0, and its Pod then succeeds.
	if cause := stopCause(pod); cause.Reason != "" {
		if game.exit != nil && !game.running {
			cause.Message += "; " + describeExit(game.name, game.exit)
		}
		return agonesv1.StateUnhealthy, cause
	}
	if exit := game.exit; exit != nil && (exit.ExitCode != 0 || pod.Status.Phase != corev1.PodFailed) {
		cause := ctrlutil.Cause{Reason: ReasonGameExited, Message: describeExit(game.name, exit)}
		if exit.ExitCode == 0 {
			return agonesv1.StateShutdown, cause
		}
		return agonesv1.StateUnhealthy, cause
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		return agonesv1.StateShutdown, ctrlutil.Cause{Reason: ReasonGameExited, Message: "its Pod succeeded"}
	}
	message := cmp.Or(pod.Status.Message, "its Pod failed")
	// Init containers go in reverse, because the sidecar is first and is stopped when another fails.
	for _, container := range slices.Backward(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)) {
		if exit := container.State.Terminated; exit != nil && exit.ExitCode != 0 {
			message = describeExit(container.Name, exit)
			break
		}
	}
	return agonesv1.StateUnhealthy, ctrlutil.Cause{Reason: reasonPodFailed, Message: message}
}

// stopCause says who or what is stopping a Pod from outside, if anything is.
func stopCause(pod *corev1.Pod) ctrlutil.Cause {
	if pod.Status.Reason != "" {
		return ctrlutil.Cause{Reason: pod.Status.Reason, Message: cmp.Or(pod.Status.Message, "its Pod failed")}
	}
	if disruption := podCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue); disruption.Reason != "" {
		disruption.Message = cmp.Or(disruption.Message, "its Pod was disrupted")
		return disruption
	}
	if pod.DeletionTimestamp != nil {
		return ctrlutil.Cause{Reason: reasonPodDeleted, Message: "its Pod was deleted"}
	}
	return ctrlutil.Cause{}
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// awaitsPhase reports whether everything in the Pod has ended, its sidecar too, and only the final phase is
// still to come. A kubelet that evicts a Pod may report the containers first, and its reason with the phase.
func awaitsPhase(pod *corev1.Pod) bool {
	notEnded := func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil }
	status := &pod.Status
	return !finished(pod) &&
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

// podObstacle says what keeps a Pod from starting. The scheduler and the kubelet keep trying by themselves.
func podObstacle(pod *corev1.Pod) ctrlutil.Cause {
	if pod.Spec.NodeName == "" {
		return podCondition(pod, corev1.PodScheduled, corev1.ConditionFalse)
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		wait := container.State.Waiting
		if wait != nil && wait.Reason != "" && wait.Reason != "ContainerCreating" && wait.Reason != "PodInitializing" {
			return ctrlutil.Causef(wait.Reason, "container %s: %s", container.Name, cmp.Or(wait.Message, wait.Reason))
		}
	}
	return ctrlutil.Cause{}
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) ctrlutil.Cause {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind && condition.Status == status && condition.Reason != "" {
			return ctrlutil.Cause{Reason: condition.Reason, Message: condition.Message}
		}
	}
	return ctrlutil.Cause{}
}
