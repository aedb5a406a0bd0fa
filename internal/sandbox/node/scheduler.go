package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/billet-project/billet/internal/sandbox/loop"
)

// scheduler binds Pods by readiness, cordon, taints, node selector, Pod capacity and host ports.
type scheduler struct {
	core  kubernetes.Interface
	pods  cache.Store
	queue loop.Queue[cache.ObjectName]

	mu      sync.Mutex
	nodes   map[string]*corev1.Node
	placed  map[types.UID]placement
	load    map[string]int
	taken   map[hostPort]int
	waiting map[cache.ObjectName]struct{}
}

type placement struct {
	node  string
	ports []hostPort
}

// hostPort has no node when a real process listens on it: all Nodes share one address.
type hostPort struct {
	node     string
	protocol corev1.Protocol
	number   int32
}

func newScheduler(core kubernetes.Interface, pods cache.Store) *scheduler {
	return &scheduler{
		core: core, pods: pods, queue: loop.NewQueue[cache.ObjectName](),
		nodes: map[string]*corev1.Node{}, placed: map[types.UID]placement{}, load: map[string]int{},
		taken: map[hostPort]int{}, waiting: map[cache.ObjectName]struct{}{},
	}
}

func (s *scheduler) observeNode(node *corev1.Node, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes[node.Name] = node; gone {
		delete(s.nodes, node.Name)
	}
	s.retryWaiting()
}

func (s *scheduler) observePod(pod *corev1.Pod, gone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case gone || finished(pod):
		s.release(pod.UID)
	case pod.Spec.NodeName == "":
		s.queue.Add(cache.MetaObjectToName(pod))
	case s.placed[pod.UID].node != pod.Spec.NodeName:
		s.release(pod.UID)
		s.place(pod, pod.Spec.NodeName)
	}
}

func (s *scheduler) place(pod *corev1.Pod, node string) {
	at := placement{node, hostPorts(pod, node)}
	s.placed[pod.UID] = at
	s.load[node]++
	for _, port := range at.ports {
		s.taken[port]++
	}
}

func (s *scheduler) release(uid types.UID) {
	at, placed := s.placed[uid]
	if !placed {
		return
	}
	delete(s.placed, uid)
	s.load[at.node]--
	for _, port := range at.ports {
		s.taken[port]--
	}
	s.retryWaiting()
}

func (s *scheduler) retryWaiting() {
	for name := range s.waiting {
		s.queue.Add(name)
	}
	clear(s.waiting)
}

func hostPorts(pod *corev1.Pod, node string) []hostPort {
	var wanted []hostPort
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if port.HostPort == 0 {
				continue
			}
			wanted = append(wanted, hostPort{node, port.Protocol, port.HostPort})
			if !simulated(container) {
				wanted = append(wanted, hostPort{"", port.Protocol, port.HostPort})
			}
		}
	}
	return wanted
}

func (s *scheduler) schedule(ctx context.Context, name cache.ObjectName) error {
	pod, node, whyNot := s.choose(name)
	if pod == nil {
		return nil
	}
	pods := s.core.CoreV1().Pods(pod.Namespace)
	if node == "" {
		if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Message == whyNot }) {
			return nil
		}
		pod = pod.DeepCopy()
		pod.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now(),
			Reason: corev1.PodReasonUnschedulable, Message: whyNot,
		}}
		_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return loop.IgnoreGone(err)
	}
	return loop.IgnoreGone(pods.Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}, metav1.CreateOptions{}))
}

// choose takes room for a Pod that needs a Node, or says why there is none. Pods with affinity for
// others go to the fullest Node, and the rest to the emptiest.
func (s *scheduler) choose(name cache.ObjectName) (pod *corev1.Pod, best, whyNot string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, exists, _ := s.pods.GetByKey(name.String())
	if !exists {
		return nil, "", ""
	}
	if pod = object.(*corev1.Pod); pod.Spec.NodeName != "" || finished(pod) || len(pod.Spec.SchedulingGates) > 0 {
		return nil, "", ""
	}
	if at, placed := s.placed[pod.UID]; placed {
		return pod, at.node, ""
	}
	pack := pod.Spec.Affinity != nil && pod.Spec.Affinity.PodAffinity != nil
	refusals := map[string]int{}
	for _, node := range slices.Sorted(maps.Keys(s.nodes)) {
		if refusal := s.refusal(pod, s.nodes[node]); refusal != "" {
			refusals[refusal]++
		} else if best == "" || pack && s.load[node] > s.load[best] || !pack && s.load[node] < s.load[best] {
			best = node
		}
	}
	if best != "" {
		s.place(pod, best)
		return pod, best, ""
	}
	s.waiting[name] = struct{}{}
	if len(refusals) == 0 {
		return pod, "", "no nodes available to schedule pods"
	}
	var counted []string
	for _, refusal := range slices.Sorted(maps.Keys(refusals)) {
		counted = append(counted, fmt.Sprint(refusals[refusal], " ", refusal))
	}
	return pod, "", fmt.Sprintf("0/%d nodes are available: %s.", len(s.nodes), strings.Join(counted, ", "))
}

// refusal uses kube-scheduler's words, since programs show and match them.
func (s *scheduler) refusal(pod *corev1.Pod, node *corev1.Node) string {
	ready := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	repels := func(taint corev1.Taint) bool {
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, false) }
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(pod.Spec.Tolerations, tolerates)
	}
	switch {
	case node.Spec.Unschedulable && repels(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		return "node(s) were unschedulable"
	case !slices.ContainsFunc(node.Status.Conditions, ready), slices.ContainsFunc(node.Spec.Taints, repels):
		return "node(s) had untolerated taint(s)"
	case !labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)):
		return "node(s) didn't match Pod's node affinity/selector"
	case int64(s.load[node.Name]) >= node.Status.Allocatable.Pods().Value():
		return "Too many pods"
	case slices.ContainsFunc(hostPorts(pod, node.Name), func(port hostPort) bool { return s.taken[port] > 0 }):
		return "node(s) didn't have free ports for the requested pod ports"
	}
	return ""
}
