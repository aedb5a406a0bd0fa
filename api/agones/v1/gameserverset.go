package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GameServerSet keeps a number of identical GameServers. A Fleet has one for each version.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=gss;gsset
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.labelSelector
// +kubebuilder:printcolumn:name="Scheduling",type=string,JSONPath=`.spec.scheduling`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="Current",type=integer,JSONPath=`.status.replicas`
// +kubebuilder:printcolumn:name="Allocated",type=integer,JSONPath=`.status.allocatedReplicas`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`,priority=1
type GameServerSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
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
	// +required
	// +kubebuilder:validation:Minimum=0
	Replicas           int32               `json:"replicas"`
	AllocationOverflow *AllocationOverflow `json:"allocationOverflow,omitempty"`
	Scheduling         SchedulingStrategy  `json:"scheduling,omitempty"`
	Priorities         []Priority          `json:"priorities,omitempty"`
	// +required
	Template GameServerTemplate `json:"template"`
}

// GameServerSetStatus counts a set's servers.
type GameServerSetStatus struct {
	Totals `json:",inline"`
	// ShutdownReplicas counts servers that are Shutdown or being deleted.
	ShutdownReplicas   int32 `json:"shutdownReplicas"`
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
