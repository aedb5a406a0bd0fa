package podspec

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// SameTemplate reports whether two templates make the same servers, however they are spelt.
// A set written by Agones spells out zero values and defaults that its Fleet leaves out,
// and a difference in spelling must not start a rollout.
func SameTemplate(a, b *agonesv1.GameServerTemplate) bool {
	if !maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) {
		return false
	}
	left, leftErr := decode(&a.Spec)
	right, rightErr := decode(&b.Spec)
	if leftErr != nil || rightErr != nil {
		return sameJSON(&a.Spec, &b.Spec)
	}
	left.normalise()
	right.normalise()
	return equality.Semantic.DeepEqual(left.spec, right.spec) && equality.Semantic.DeepEqual(left.pod, right.pod)
}

// normalise applies the defaults that a Fleet's Pod schema may store and a set's opaque template does not.
func (s Spec) normalise() {
	s.spec.Template = runtime.RawExtension{}
	eachContainer(&s.pod.Spec, func(container *corev1.Container) {
		for i := range container.Ports {
			container.Ports[i].Protocol = cmp.Or(container.Ports[i].Protocol, corev1.ProtocolTCP)
		}
		for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe, container.StartupProbe} {
			if probe != nil && probe.GRPC != nil && probe.GRPC.Service == nil {
				probe.GRPC.Service = new("")
			}
		}
	})
}

func sameJSON(a, b *agonesv1.GameServerSpec) bool {
	generic := func(spec *agonesv1.GameServerSpec) (tree any) {
		if text, err := json.Marshal(spec); err == nil {
			_ = json.Unmarshal(text, &tree) // what was just encoded decodes
		}
		return tree
	}
	return reflect.DeepEqual(generic(a), generic(b))
}
