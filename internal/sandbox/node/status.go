package node

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/billet-project/billet/internal/sandbox/loop"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

func (p *pod) status(over bool) corev1.PodStatus {
	status := corev1.PodStatus{Phase: p.phase(over), StartTime: &p.since}
	if status.Reason = p.failure; p.failure != "" {
		status.Message = "The sandbox failed this Pod with reason " + p.failure + "."
		if !slices.ContainsFunc(p.containers, func(c *container) bool { return c.runs > 0 }) {
			return status // refused by the kubelet: it has neither address nor containers
		}
	}
	status.HostIP, status.HostIPs = ports.Loopback, []corev1.HostIP{{IP: ports.Loopback}}
	status.PodIP, status.PodIPs = ports.Loopback, []corev1.PodIP{{IP: ports.Loopback}}
	initialized, ready := true, true
	for _, c := range p.containers {
		initialized = initialized && c.passed()
		ready = ready && (c.task != nil || c.role == initial)
		if c.role == regular {
			status.ContainerStatuses = append(status.ContainerStatuses, c.status(p.ending))
		} else {
			status.InitContainerStatuses = append(status.InitContainerStatuses, c.status(p.ending))
		}
	}
	status.Conditions = []corev1.PodCondition{
		p.condition(corev1.PodInitialized, initialized),
		p.condition(corev1.PodReady, ready),
		p.condition(corev1.ContainersReady, ready),
		p.condition(corev1.PodScheduled, true),
	}
	return status
}

// phase becomes final only once every container, sidecars included, has ended.
func (p *pod) phase(over bool) corev1.PodPhase {
	started, succeeded := true, p.failure == ""
	for _, c := range p.containers {
		if c.role == regular {
			started, succeeded = started && c.runs > 0, succeeded && c.succeeded()
		}
	}
	switch {
	case over && succeeded:
		return corev1.PodSucceeded
	case over:
		return corev1.PodFailed
	case started:
		return corev1.PodRunning
	}
	return corev1.PodPending
}

func (p *pod) condition(kind corev1.PodConditionType, holds bool) corev1.PodCondition {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	for _, before := range p.reported.Conditions {
		if before.Type == kind && before.Status == condition.Status {
			return before
		}
	}
	return condition
}

func (c *container) status(podEnding bool) corev1.ContainerStatus {
	running := c.task != nil
	status := corev1.ContainerStatus{
		Name: c.spec.Name, Image: c.spec.Image, ContainerID: c.id, RestartCount: max(c.runs-1, 0), Started: &running, Ready: running,
	}
	if c.role == initial {
		status.Ready = c.succeeded()
	}
	switch {
	case running:
		status.State.Running, status.LastTerminationState.Terminated = &corev1.ContainerStateRunning{StartedAt: c.since}, c.ended
	case c.ended != nil && (c.waiting == nil || podEnding):
		status.State.Terminated = c.ended
	case podEnding:
		status.State.Terminated = &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"}
	case c.waiting != nil:
		status.State.Waiting, status.LastTerminationState.Terminated = c.waiting, c.ended
	default:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
	}
	return status
}

func (p *pod) report(status corev1.PodStatus) error {
	if equality.Semantic.DeepEqual(status, p.reported) {
		return nil
	}
	// The UID keeps the patch off a later Pod of the same name.
	patch, err := json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{UID: p.object.UID}, "status": status})
	if err != nil {
		return err
	}
	p.pool.writes <- struct{}{}
	defer func() { <-p.pool.writes }()
	_, err = p.pool.core.CoreV1().Pods(p.object.Namespace).Patch(p.ctx, p.object.Name,
		types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status") // keeps others' conditions, as a kubelet does
	if err == nil {
		p.reported = status
	}
	return loop.IgnoreGone(err)
}
