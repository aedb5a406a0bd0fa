// Package ending says why a game server left service. The controller writes that in the server's status, and
// the pool tells it to those who watch matches, even when no controller runs.
package ending

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/liveness"
)

// Game is the container that hosts a server's matches.
type Game struct {
	Condition liveness.Condition

	name string
	// exit is its latest, even if the kubelet has since restarted it. It is nil if there has been none.
	exit    *corev1.ContainerStateTerminated
	running bool
}

// GameOf finds the game in a Pod: the container that the Pod names, or else this one. It works out server.Restarts itself.
func GameOf(pod *corev1.Pod, container string, server liveness.Server) Game {
	g := Game{name: cmp.Or(pod.Annotations[agonesv1.ContainerAnnotation], container)}
	status := liveness.PodStatus{Phase: string(pod.Status.Phase)}
	for _, c := range pod.Status.ContainerStatuses {
		status.Containers = append(status.Containers, liveness.Container{
			Name: c.Name, ID: c.ContainerID, State: stateOf(c.State), LastState: stateOf(c.LastTerminationState),
		})
		if c.Name == g.name {
			g.exit, g.running = cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated), c.State.Running != nil
		}
	}
	seen := liveness.Pod{Container: g.name, Annotations: pod.Annotations, Deleting: pod.DeletionTimestamp != nil, Status: status}
	server.Restarts = g.exit != nil && restarts(&pod.Spec, g.name, g.exit.ExitCode)
	g.Condition = seen.Game().Condition(server)
	return g
}

func stateOf(full corev1.ContainerState) (state liveness.State) {
	if full.Running != nil {
		state.Running = &struct{}{}
	}
	if full.Terminated != nil {
		state.Terminated = &struct{}{}
	}
	return state
}

// restarts reports whether the kubelet restarts a container that exits with this code.
func restarts(pod *corev1.PodSpec, name string, code int32) bool {
	i := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == name })
	if i < 0 {
		return false
	}
	for _, rule := range pod.Containers[i].RestartPolicyRules {
		codes := rule.ExitCodes
		if codes != nil && slices.Contains(codes.Values, code) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return true // every rule's action is a restart
		}
	}
	policy := RestartPolicy(pod, &pod.Containers[i])
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && code != 0
}

// RestartPolicy is the one that applies to a container.
func RestartPolicy(pod *corev1.PodSpec, container *corev1.Container) corev1.RestartPolicy {
	if container.RestartPolicy != nil {
		return corev1.RestartPolicy(*container.RestartPolicy)
	}
	return pod.RestartPolicy
}
