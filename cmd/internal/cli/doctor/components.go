package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

func (e *exam) checkComponents(ctx context.Context, c *Check) error {
	components, err := e.components()
	if err != nil {
		return err
	}
	if len(components.Running(kubeclient.Allocator)) == 0 {
		c.find(Warning, "install the chart, or pass --system-namespace; an allocator outside the cluster needs neither",
			"no Deployment in namespace %s runs an allocator", e.System)
	}
	var seen []string
	for _, component := range components {
		ready, wanted := component.Status.ReadyReplicas, ptr.Deref(component.Spec.Replicas, 1)
		seen = append(seen, fmt.Sprintf("%s %d/%d", component.Name, ready, wanted))
		if wanted == 0 {
			c.find(Problem, e.run("kubectl scale deployment/%s --replicas 2 -n %s", component.Name, e.System), "%s is scaled to 0", component.Name)
		} else if ready < wanted || component.Status.UnavailableReplicas > 0 {
			cause, cure, err := e.whyNotReady(ctx, component)
			if err != nil {
				return err
			}
			severity := map[bool]Severity{true: Problem, false: Warning}[ready == 0]
			c.find(severity, cure, "%s has %d of %d replicas ready: %s", component.Name, ready, wanted, cause)
		}
	}
	c.Examined = strings.Join(seen, ", ")

	fleets, err := e.fleets()
	if err != nil || len(fleets) == 0 {
		return err
	}
	lease, err := e.cluster.LiveController(ctx)
	// Agones with one replica elects no leader.
	if agones, _ := e.besideAgones(ctx); lease == nil && err == nil && !agones { // Resources reports the error
		c.find(Problem, "install the chart with mode=full, or read "+e.run("kubectl logs deployment/billet-controller -n %s", e.System),
			"there are Fleets, but no controller holds the lease, so no server is created or removed")
	}
	return err
}

func (e *exam) whyNotReady(ctx context.Context, component kubeclient.Component) (cause, cure string, err error) {
	for _, condition := range component.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return "its Pods cannot be created: " + condition.Message, "mend the quota, account or admission rule that this names", nil
		}
	}
	selector, err := metav1.LabelSelectorAsSelector(component.Spec.Selector)
	if err != nil {
		return "", "", err
	}
	var pods corev1.PodList
	if err := e.cluster.List(ctx, &pods, client.InNamespace(e.System), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return "", "", err
	}
	for _, pod := range pods.Items {
		if cause, cure := e.diagnosePod(pod); cause != "" {
			return fmt.Sprintf("Pod %s %s", pod.Name, cause), cure, nil
		}
	}
	return "no Pod says why", e.run("kubectl describe deployment/%s -n %s", component.Name, e.System), nil
}

func (e *exam) diagnosePod(pod corev1.Pod) (cause, cure string) {
	if pod.DeletionTimestamp != nil {
		return "", ""
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "cannot be scheduled: " + condition.Message, "add a node, or loosen the chart's resources, nodeSelector or tolerations"
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		waiting := ptr.Deref(container.State.Waiting, corev1.ContainerStateWaiting{})
		switch exit := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); {
		case container.Ready:
		case strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf("cannot get image %s: %s", container.Image, cmp.Or(waiting.Message, waiting.Reason)),
				"correct the chart's image.registry, image.tag or image.pullSecrets"
		case exit != nil && exit.Reason == "OOMKilled":
			return "ran out of memory", "raise its memory limit in the chart's resources"
		case exit != nil && container.State.Running == nil:
			lastWords := strings.TrimSpace(exit.Message)
			return fmt.Sprintf("exits with %d: %s", exit.ExitCode, cmp.Or(lastWords[strings.LastIndex(lastWords, "\n")+1:], exit.Reason)),
				"mend what it says; its whole log is in " + e.run("kubectl logs --previous %s -n %s", pod.Name, e.System)
		case waiting.Reason != "":
			return strings.TrimSpace("waits: " + waiting.Reason + " " + waiting.Message),
				"its events say for what: " + e.run("kubectl describe pod %s -n %s", pod.Name, e.System)
		default:
			return "runs, but is not ready", "see Permissions and Identity, then " + e.run("kubectl logs %s -n %s", pod.Name, e.System)
		}
	}
	return "", ""
}
