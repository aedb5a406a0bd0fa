package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// FleetAutoscaler sets a Fleet's replicas from how much of it is in use.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=fas
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Fleet",type=string,JSONPath=`.spec.fleetName`
// +kubebuilder:printcolumn:name="Policy",type=string,JSONPath=`.spec.policy.type`
// +kubebuilder:printcolumn:name="Current",type=integer,JSONPath=`.status.currentReplicas`
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=`.status.desiredReplicas`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Demand/min",type=string,JSONPath=`.status.demand.perMinute`
// +kubebuilder:printcolumn:name="Start",type=string,JSONPath=`.status.demand.startTime`
// +kubebuilder:printcolumn:name="Spare",type=integer,JSONPath=`.status.demand.spare`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
type FleetAutoscaler struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec   FleetAutoscalerSpec   `json:"spec"`
	Status FleetAutoscalerStatus `json:"status,omitzero"`
}

// FleetAutoscalerList is a list of FleetAutoscalers.
//
// +kubebuilder:object:root=true
type FleetAutoscalerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []FleetAutoscaler `json:"items"`
}

// FleetAutoscalerSpec names a Fleet and says how to size it.
type FleetAutoscalerSpec struct {
	// FleetName is a Fleet in the same namespace.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	FleetName string `json:"fleetName"`
	// +required
	Policy Policy `json:"policy"`
	// +kubebuilder:default={type: FixedInterval, fixedInterval: {seconds: 30}}
	Sync Sync `json:"sync,omitzero"`
}

// Sync says how often the policy is evaluated while nothing changes.
type Sync struct {
	Type          SyncType      `json:"type,omitempty"`
	FixedInterval FixedInterval `json:"fixedInterval,omitzero"`
}

// SyncType is FixedInterval, or empty for the same.
//
// +kubebuilder:validation:Enum="";FixedInterval
type SyncType string

// FixedInterval is the time between evaluations.
type FixedInterval struct {
	// Seconds is 30 when unset.
	// +kubebuilder:validation:Minimum=0
	Seconds int32 `json:"seconds,omitempty"`
}

// FleetAutoscalerStatus is the result of the last evaluation.
type FleetAutoscalerStatus struct {
	// CurrentReplicas is the Fleet's status.replicas.
	CurrentReplicas int32 `json:"currentReplicas"`
	// DesiredReplicas was written to the Fleet's spec.replicas.
	DesiredReplicas int32        `json:"desiredReplicas"`
	LastScaleTime   *metav1.Time `json:"lastScaleTime,omitempty"`
	// AbleToScale is false when the Fleet is missing or the policy fails. The Ready condition says which.
	AbleToScale bool `json:"ableToScale"`
	// ScalingLimited is true when a minimum or maximum decided the result.
	ScalingLimited bool `json:"scalingLimited"`
	// LastAppliedPolicy is the policy's type, or Chain:<id>:<type>.
	LastAppliedPolicy string `json:"lastAppliedPolicy"`
	// MaxReplicas is the maximum of the applied policy, if that is a Buffer or Demand.
	MaxReplicas int32 `json:"maxReplicas,omitempty"`
	// Demand is set while a Demand policy applies.
	Demand *DemandStatus `json:"demand,omitempty"`
	// Requests is written for an autoscaler that has a Demand policy.
	Requests           *Requests `json:"requests,omitempty"`
	ObservedGeneration int64     `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
