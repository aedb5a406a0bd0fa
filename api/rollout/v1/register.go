// Package v1 holds the FleetRollout resource.
//
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
// +groupName=billet.dev
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "billet.dev", Version: "v1"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &FleetRollout{}, &FleetRolloutList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
