package controller

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/nodeaddress"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/internal/liveness"
)

// cacheOptions keeps only game Pods, and of Pods and Nodes only what the reconcilers read.
func cacheOptions(namespaces []string) cache.Options {
	options := cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:  {Label: labels.SelectorFromSet(labels.Set{agonesv1.RoleLabel: agonesv1.RoleGameServer}), Transform: trim},
			&corev1.Node{}: {Transform: trim},
		},
	}
	if len(namespaces) > 0 {
		options.DefaultNamespaces = map[string]cache.Config{}
		for _, namespace := range namespaces {
			options.DefaultNamespaces[namespace] = cache.Config{}
		}
	}
	return options
}

func trim(object any) (any, error) {
	switch full := object.(type) {
	case *corev1.Pod:
		return trimPod(full), nil
	case *corev1.Node:
		return trimNode(full), nil
	default:
		return object, nil
	}
}

func trimMeta(full metav1.ObjectMeta, keep ...string) metav1.ObjectMeta {
	trimmed := full
	trimmed.ManagedFields, trimmed.Labels, trimmed.Annotations = nil, nil, nil
	// The bookmark that ends a watch's initial events is known only by this annotation.
	for _, key := range append(keep, metav1.InitialEventsAnnotationKey) {
		if value, ok := full.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed, key, value)
		}
	}
	return trimmed
}

func trimPod(full *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: trimMeta(full.ObjectMeta, agonesv1.ContainerAnnotation, liveness.VersionAnnotation, podspec.PortAssignmentAnnotation),
		Spec: corev1.PodSpec{
			NodeName:       full.Spec.NodeName,
			Tolerations:    full.Spec.Tolerations,
			RestartPolicy:  full.Spec.RestartPolicy,
			InitContainers: trimContainers(full.Spec.InitContainers),
			Containers:     trimContainers(full.Spec.Containers),
		},
		Status: corev1.PodStatus{
			Phase:                 full.Status.Phase,
			Reason:                full.Status.Reason,
			Message:               full.Status.Message,
			PodIPs:                full.Status.PodIPs,
			InitContainerStatuses: trimStatuses(full.Status.InitContainerStatuses),
			ContainerStatuses:     trimStatuses(full.Status.ContainerStatuses),
		},
	}
	for _, condition := range full.Status.Conditions {
		if condition.Reason != "" && (condition.Type == corev1.PodScheduled || condition.Type == corev1.DisruptionTarget) {
			pod.Status.Conditions = append(pod.Status.Conditions, condition)
		}
	}
	return pod
}

func trimContainers(full []corev1.Container) []corev1.Container {
	trimmed := make([]corev1.Container, len(full))
	for i, c := range full {
		trimmed[i] = corev1.Container{Name: c.Name, Ports: c.Ports, RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules}
	}
	return trimmed
}

func trimStatuses(full []corev1.ContainerStatus) []corev1.ContainerStatus {
	trimmed := make([]corev1.ContainerStatus, len(full))
	for i, s := range full {
		trimmed[i] = corev1.ContainerStatus{
			Name: s.Name, ContainerID: s.ContainerID, State: s.State, LastTerminationState: s.LastTerminationState,
		}
	}
	return trimmed
}

// trimNode leaves out heartbeats too, so that a status differs only when it matters.
func trimNode(full *corev1.Node) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: trimMeta(full.ObjectMeta, nodeaddress.Annotation),
		Spec:       corev1.NodeSpec{Unschedulable: full.Spec.Unschedulable, Taints: full.Spec.Taints},
		Status:     corev1.NodeStatus{Addresses: full.Status.Addresses},
	}
	for _, c := range full.Status.Conditions {
		if c.Type == corev1.NodeReady {
			node.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
	}
	return node
}
