package gameserver

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/blueprint"
	"github.com/billet-project/billet/controller/internal/kube"
	"github.com/billet-project/billet/controller/internal/roster"
)

// readyContainerAnnotation is where Agones without sidecar containers noted the container that became Ready.
const readyContainerAnnotation = "agones.dev/ready-container-id"

// podEnd returns the state in which a server leaves service because its game is over, or "" while it is not.
func podEnd(server *agonesv1.GameServer, pod *corev1.Pod) (agonesv1.State, kube.Cause) {
	failed := pod.Status.Phase == corev1.PodFailed
	if failed && pod.Status.Reason != "" {
		return agonesv1.StateUnhealthy, kube.Cause{Reason: pod.Status.Reason, Message: cmp.Or(pod.Status.Message, "its Pod failed")}
	}
	if disruption := podCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue); failed && disruption.Reason != "" {
		return agonesv1.StateUnhealthy, disruption
	}
	if exit := gameExit(server, pod); exit != nil && (exit.ExitCode != 0 || !failed) {
		cause := kube.Cause{Reason: ReasonGameExited, Message: describeExit(server.Spec.Container, exit)}
		if exit.ExitCode == 0 {
			return agonesv1.StateShutdown, cause
		}
		return agonesv1.StateUnhealthy, cause
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		return agonesv1.StateShutdown, kube.Cause{Reason: ReasonGameExited, Message: "its Pod succeeded"}
	}
	if !failed {
		return "", kube.Cause{}
	}
	message := cmp.Or(pod.Status.Message, "its Pod failed")
	// Init containers go in reverse, because the sidecar is first and is stopped when another fails.
	for _, container := range slices.Backward(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)) {
		if exit := container.State.Terminated; exit != nil && exit.ExitCode != 0 {
			message = describeExit(container.Name, exit)
			break
		}
	}
	return agonesv1.StateUnhealthy, kube.Cause{Reason: reasonPodFailed, Message: message}
}

// gameExit returns how the game's container ended, even if the kubelet has since restarted it.
func gameExit(server *agonesv1.GameServer, pod *corev1.Pod) *corev1.ContainerStateTerminated {
	name := cmp.Or(pod.Annotations[agonesv1.ContainerAnnotation], server.Spec.Container)
	i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == name })
	if i < 0 {
		return nil
	}
	game := pod.Status.ContainerStatuses[i]
	if game.State.Terminated != nil {
		return game.State.Terminated
	}
	// Agones let a game restart, so a past exit in a Pod of its making may lie before the match now running.
	if _, ours := pod.Annotations[blueprint.VersionAnnotation]; !ours && game.State.Running != nil {
		readyID := server.Annotations[readyContainerAnnotation]
		calledReady := roster.InService(server.Status.State) || server.Status.State == agonesv1.StateRequestReady
		if readyID == "" || readyID == game.ContainerID || !calledReady {
			return nil
		}
	}
	return game.LastTerminationState.Terminated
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
func podObstacle(pod *corev1.Pod) kube.Cause {
	if pod.Spec.NodeName == "" {
		return podCondition(pod, corev1.PodScheduled, corev1.ConditionFalse)
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		wait := container.State.Waiting
		if wait != nil && wait.Reason != "" && wait.Reason != "ContainerCreating" && wait.Reason != "PodInitializing" {
			return kube.Cause{Reason: wait.Reason, Message: fmt.Sprintf("container %s: %s", container.Name, cmp.Or(wait.Message, wait.Reason))}
		}
	}
	return kube.Cause{}
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) kube.Cause {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind && condition.Status == status && condition.Reason != "" {
			return kube.Cause{Reason: condition.Reason, Message: condition.Message}
		}
	}
	return kube.Cause{}
}
