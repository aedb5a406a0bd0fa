package gameserverset

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/podspec"
)

// nodeHandler wakes the sets that have servers on a Node when it starts or stops leaving.
// A Node that comes or goes changes its servers, which wakes them.
func (s *sets) nodeHandler(pacer *ctrlutil.Pacer) handler.EventHandler {
	return handler.Funcs{UpdateFunc: func(_ context.Context, e event.UpdateEvent, queue ctrlutil.Queue) {
		before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		if equality.Semantic.DeepEqual(s.LeavingNodes.Taints(&before.Spec), s.LeavingNodes.Taints(&after.Spec)) {
			return
		}
		s.servers.Each(func(server *agonesv1.GameServer) {
			if server.Status.NodeName != after.Name {
				return
			}
			if key, owned := setKey(server); owned {
				pacer.Add(queue, key.Namespace, key.Name)
			}
		})
	}}
}

// readDrain finds a set's servers on leaving Nodes, from the cache.
func (s *sets) readDrain(ctx context.Context, set *agonesv1.GameServerSet, servers []*agonesv1.GameServer) (drain, error) {
	d := drain{onLeavingNode: map[string]bool{}, pinned: map[string]string{}}
	namesNode := sync.OnceValue(func() bool {
		spec, err := podspec.ReadTemplate(serverTemplate(set), s.Platform)
		return err == nil && spec.NodeName() != ""
	})
	taintsByNode := map[string][]corev1.Taint{}
	for _, server := range servers {
		if !counts(server) || !onNode(server) {
			continue
		}
		taints, known := taintsByNode[server.Status.NodeName]
		if !known {
			node := &corev1.Node{}
			err := s.Get(ctx, client.ObjectKey{Name: server.Status.NodeName}, node, client.UnsafeDisableDeepCopy)
			if client.IgnoreNotFound(err) != nil {
				return drain{}, err
			}
			taints = s.LeavingNodes.Taints(&node.Spec)
			taintsByNode[server.Status.NodeName] = taints
		}
		if len(taints) == 0 {
			continue
		}
		d.onLeavingNode[server.Name] = true
		if !idle(server) {
			continue
		}
		// The Pod has the tolerations that admission adds, which the template does not show.
		pod := &corev1.Pod{}
		if err := s.Get(ctx, client.ObjectKeyFromObject(server), pod, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return drain{}, err
		}
		if why := whyPinned(namesNode(), pod.Spec.Tolerations, taints); why != "" {
			d.pinned[server.Name] = why
		}
	}
	return d, nil
}

// whyPinned says why a Node's taints, of which there is at least one, would not keep a new Pod off it. It returns "" if they would.
func whyPinned(namesNode bool, tolerations []corev1.Toleration, taints []corev1.Taint) string {
	if namesNode {
		return "the Pod template has a nodeName; remove it"
	}
	var why string
	for _, taint := range taints {
		// A toleration that compares numbers is accepted only by a cluster whose scheduler honours it.
		tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, true) }
		switch {
		case taint.Effect == corev1.TaintEffectPreferNoSchedule:
			why = fmt.Sprintf("the taint %s is only PreferNoSchedule; cordon the Node", taint.Key)
		case slices.ContainsFunc(tolerations, tolerates):
			why = fmt.Sprintf("the Pod tolerates %s; narrow its tolerations", taint.Key)
		default:
			return ""
		}
	}
	return why
}
