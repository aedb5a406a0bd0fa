// Package pod declares a kind that is never installed, so that controller-gen derives the Pod template's
// schema although the real kinds keep their templates raw.
//
// +groupName=crdgen.billet.dev
// +versionName=v1
package pod

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Carrier holds a Pod template.
type Carrier struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Template corev1.PodTemplateSpec `json:"template"`
}
