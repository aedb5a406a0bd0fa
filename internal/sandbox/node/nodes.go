package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/billet-project/billet/internal/sandbox/loop"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

const poolLabel = "sandbox.billet.dev/pool"

// machine is the state of one Node's kubelet.
type machine struct {
	paused atomic.Bool
}

// Nodes lists the Nodes' names in order.
func (p *Pool) Nodes() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.nodes))
}

// AddNode creates one more ready Node and returns its name.
func (p *Pool) AddNode(ctx context.Context) (string, error) {
	p.mu.Lock()
	p.created++
	name := fmt.Sprintf("%s-%d", p.options.Name, p.created)
	p.nodes[name] = &machine{}
	p.mu.Unlock()

	capacity := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(p.options.PodsPerNode), resource.DecimalSI)}
	_, err := p.core.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{poolLabel: p.options.Name, corev1.LabelHostname: name}},
		Status: corev1.NodeStatus{
			Addresses:   []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ports.Loopback}},
			Capacity:    capacity,
			Allocatable: capacity,
			Conditions:  readyCondition(true),
		},
	}, metav1.CreateOptions{})
	return name, err
}

// SetReady changes what a Node reports, and nothing else. Add Pause for a Node that has really gone silent.
func (p *Pool) SetReady(ctx context.Context, name string, ready bool) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := p.core.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node.Status.Conditions = readyCondition(ready)
		_, err = p.core.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func readyCondition(ready bool) []corev1.NodeCondition {
	condition := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}
	if !ready {
		condition.Status, condition.Reason = corev1.ConditionUnknown, "NodeStatusUnknown"
	}
	return []corev1.NodeCondition{condition}
}

// DeleteNode takes a machine away: its processes die without a report, and its Node and Pods vanish.
// Deleting only the Node object, through the API, leaves the Pods in place.
func (p *Pool) DeleteNode(ctx context.Context, name string) error {
	if err := p.core.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); loop.IgnoreGone(err) != nil {
		return err
	}
	p.mu.Lock()
	for _, pod := range p.pods {
		if pod.machine == p.nodes[name] {
			pod.vanish()
		}
	}
	delete(p.nodes, name)
	p.mu.Unlock()
	return p.deletePodsOn(ctx, name)
}

func (p *Pool) deletePodsOn(ctx context.Context, node string) error {
	bound, err := p.core.CoreV1().Pods(p.options.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for i := range bound.Items {
		if err := p.remove(ctx, &bound.Items[i]); err != nil {
			return err
		}
	}
	return nil
}

// remove deletes a Pod at once, and never a later one of the same name.
func (p *Pool) remove(ctx context.Context, pod *corev1.Pod) error {
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = new(int64)
	err := p.core.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options)
	if apierrors.IsConflict(err) {
		return nil
	}
	return loop.IgnoreGone(err)
}

// Pause stops the kubelets of the named Nodes, or of all if none is named, until resume is called.
// Pods are still bound to them and containers run on, but nothing is started, stopped or reported.
func (p *Pool) Pause(names ...string) (resume func()) {
	set := func(paused bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		for name, machine := range p.nodes {
			if len(names) == 0 || slices.Contains(names, name) {
				machine.paused.Store(paused)
			}
		}
		for _, pod := range p.pods {
			pod.poke()
		}
	}
	set(true)
	return func() { set(false) }
}
