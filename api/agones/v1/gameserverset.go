package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GameServerSet keeps a number of identical GameServers. A Fleet has one for each version.
//
// +kubebuilder:object:root=true
type GameServerSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   GameServerSetSpec   `json:"spec"`
	Status GameServerSetStatus `json:"status,omitzero"`
}

// GameServerSetList is a list of GameServerSets.
//
// +kubebuilder:object:root=true
type GameServerSetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GameServerSet `json:"items"`
}

// GameServerSetSpec is the desired state of a GameServerSet.
type GameServerSetSpec struct {
	// Replicas counts Allocated and Reserved servers too.
	Replicas           int32               `json:"replicas"`
	AllocationOverflow *AllocationOverflow `json:"allocationOverflow,omitempty"`
	Scheduling         SchedulingStrategy  `json:"scheduling,omitempty"`
	Priorities         []Priority          `json:"priorities,omitempty"`
	Template           GameServerTemplate  `json:"template"`
}

// GameServerSetStatus counts a set's servers.
type GameServerSetStatus struct {
	Totals `json:",inline"`
	// ShutdownReplicas counts servers that are Shutdown or being deleted.
	ShutdownReplicas   int32              `json:"shutdownReplicas"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}
