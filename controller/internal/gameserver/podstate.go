package gameserver

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/internal/ending"
)

// podObstacle says what keeps a Pod from starting. The scheduler and the kubelet keep trying by themselves.
func podObstacle(pod *corev1.Pod) ctrlutil.Cause {
	if pod.Spec.NodeName == "" {
		return ctrlutil.Cause(ending.PodCondition(pod, corev1.PodScheduled, corev1.ConditionFalse))
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		wait := container.State.Waiting
		if wait != nil && wait.Reason != "" && wait.Reason != "ContainerCreating" && wait.Reason != "PodInitializing" {
			return ctrlutil.Causef(wait.Reason, "container %s: %s", container.Name, cmp.Or(wait.Message, wait.Reason))
		}
	}
	return ctrlutil.Cause{}
}
