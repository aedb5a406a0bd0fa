package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Fleet keeps a number of warm GameServers and rolls them over to new versions.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=flt
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.labelSelector
// +kubebuilder:printcolumn:name="Scheduling",type=string,JSONPath=`.spec.scheduling`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name="Current",type=integer,JSONPath=`.status.replicas`
// +kubebuilder:printcolumn:name="Allocated",type=integer,JSONPath=`.status.allocatedReplicas`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`,priority=1
type Fleet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec   FleetSpec   `json:"spec"`
	Status FleetStatus `json:"status,omitzero"`
}

// FleetList is a list of Fleets.
//
// +kubebuilder:object:root=true
type FleetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Fleet `json:"items"`
}

// FleetSpec is the desired state of a Fleet.
type FleetSpec struct {
	// Replicas counts Allocated and Reserved servers too. Leave it out when an autoscaler sets it.
	// +kubebuilder:validation:Minimum=0
	Replicas           *int32              `json:"replicas,omitempty"`
	AllocationOverflow *AllocationOverflow `json:"allocationOverflow,omitempty"`
	// +kubebuilder:default={type: RollingUpdate, rollingUpdate: {maxSurge: "25%", maxUnavailable: "25%"}}
	Strategy Strategy `json:"strategy,omitzero"`
	// +kubebuilder:default=Packed
	Scheduling SchedulingStrategy `json:"scheduling,omitempty"`
	Priorities []Priority         `json:"priorities,omitempty"`
	// +required
	Template GameServerTemplate `json:"template"`
}

// FleetStatus sums a Fleet's sets.
type FleetStatus struct {
	Totals `json:",inline"`
	// Allocations is a running count of the allocations seen.
	Allocations        int64 `json:"allocations"`
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Totals counts a group of servers.
type Totals struct {
	// Replicas counts servers in any state, except Shutdown or being deleted.
	Replicas          int32                `json:"replicas"`
	ReadyReplicas     int32                `json:"readyReplicas"`
	ReservedReplicas  int32                `json:"reservedReplicas"`
	AllocatedReplicas int32                `json:"allocatedReplicas"`
	Counters          map[string]Aggregate `json:"counters,omitempty"`
	Lists             map[string]Aggregate `json:"lists,omitempty"`
	// Players is set when the template or a server tracks players.
	Players *PlayerTotals `json:"players,omitempty"`
}

// PlayerTotals sums the players of Ready, Reserved and Allocated servers.
//
// +kubebuilder:pruning:PreserveUnknownFields
type PlayerTotals struct {
	Count    int64 `json:"count"`
	Capacity int64 `json:"capacity"`
}

// Aggregate sums one counter or list over a group of servers. A list's count is its length.
type Aggregate struct {
	AllocatedCount    int64 `json:"allocatedCount"`
	AllocatedCapacity int64 `json:"allocatedCapacity"`
	Count             int64 `json:"count"`
	Capacity          int64 `json:"capacity"`
}

// GameServerTemplate describes the servers to create.
type GameServerTemplate struct {
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec GameServerSpec `json:"spec"`
}

// AllocationOverflow marks the Allocated servers that exceed the desired replicas.
type AllocationOverflow struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Strategy says how a changed template replaces the old servers.
//
// +kubebuilder:validation:XValidation:rule="self.?type.orValue('RollingUpdate') == 'Recreate' || !has(self.rollingUpdate) || !has(self.rollingUpdate.maxSurge) || (type(self.rollingUpdate.maxSurge) == int ? self.rollingUpdate.maxSurge >= 1 : self.rollingUpdate.maxSurge.matches('^0*[1-9][0-9]?%$'))",fieldPath=".rollingUpdate.maxSurge",message="must be a count of at least 1, or 1% to 99%"
// +kubebuilder:validation:XValidation:rule="self.?type.orValue('RollingUpdate') == 'Recreate' || !has(self.rollingUpdate) || !has(self.rollingUpdate.maxUnavailable) || (type(self.rollingUpdate.maxUnavailable) == int ? self.rollingUpdate.maxUnavailable >= 1 : self.rollingUpdate.maxUnavailable.matches('^0*[1-9][0-9]?%$'))",fieldPath=".rollingUpdate.maxUnavailable",message="must be a count of at least 1, or 1% to 99%"
type Strategy struct {
	Type          StrategyType   `json:"type,omitempty"`
	RollingUpdate *RollingUpdate `json:"rollingUpdate,omitempty"`
}

// StrategyType is one of the constants below. Empty means RollingUpdate.
//
// +kubebuilder:validation:Enum="";RollingUpdate;Recreate
type StrategyType string

// The update strategies.
const (
	StrategyRollingUpdate StrategyType = "RollingUpdate"
	StrategyRecreate      StrategyType = "Recreate"
)

// RollingUpdate paces a rollout. Each value is a count or a percentage, 25% when unset.
type RollingUpdate struct {
	MaxSurge       *intstr.IntOrString `json:"maxSurge,omitempty"`
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
}

// Priority orders servers by the room left on a counter or list.
type Priority struct {
	// +required
	Type PriorityType `json:"type"`
	// +required
	Key   string        `json:"key"`
	Order PriorityOrder `json:"order,omitempty"`
}

// PriorityType says whether a priority's key names a counter or a list.
//
// +kubebuilder:validation:Enum=Counter;List
type PriorityType string

// The priority types.
const (
	PriorityCounter PriorityType = "Counter"
	PriorityList    PriorityType = "List"
)

// PriorityOrder is one of the constants below. Empty means Ascending: least room first.
//
// +kubebuilder:validation:Enum="";Ascending;Descending
type PriorityOrder string

// The priority orders.
const (
	Ascending  PriorityOrder = "Ascending"
	Descending PriorityOrder = "Descending"
)
