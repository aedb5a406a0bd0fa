package gameserver

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/liveness"
)

// game is the container that hosts a server's matches.
type game struct {
	name      string
	condition liveness.Condition
	// exit is its latest, even if the kubelet has since restarted it. It is nil if there has been none.
	exit    *corev1.ContainerStateTerminated
	running bool
}

func gameOf(server *agonesv1.GameServer, pod *corev1.Pod) game {
	g := game{name: cmp.Or(pod.Annotations[agonesv1.ContainerAnnotation], server.Spec.Container)}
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
	g.condition = seen.Game().Condition(liveness.Server{
		CalledReady:    serverindex.InService(server.Status.State) || server.Status.State == agonesv1.StateRequestReady,
		ReadyContainer: server.Annotations[liveness.ReadyContainerAnnotation],
		Restarts:       g.exit != nil && restarts(&pod.Spec, g.name, g.exit.ExitCode),
	})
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
	policy := podspec.RestartPolicy(pod, &pod.Containers[i])
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && code != 0
}
