// Package v1 holds the GameServer, GameServerSet and Fleet resources.
//
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
// +groupName=agones.dev
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "agones.dev", Version: "v1"}

// AddToScheme registers this API's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &GameServer{}, &GameServerList{}, &GameServerSet{}, &GameServerSetList{}, &Fleet{}, &FleetList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
