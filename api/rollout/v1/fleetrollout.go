package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// FleetRollout takes each new template of a Fleet through waves of clusters and steps of matches, and stops one that fails.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=fro
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Fleet",type=string,JSONPath=`.spec.fleetName`
// +kubebuilder:printcolumn:name="Release",type=string,JSONPath=`.status.release`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Share",type=string,JSONPath=`.status.share`
// +kubebuilder:printcolumn:name="Passed",type=integer,JSONPath=`.status.passed`
// +kubebuilder:printcolumn:name="Failed",type=integer,JSONPath=`.status.failed`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.message`,priority=1
type FleetRollout struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec   FleetRolloutSpec   `json:"spec"`
	Status FleetRolloutStatus `json:"status,omitzero"`
}

// FleetRolloutList is a list of FleetRollouts.
//
// +kubebuilder:object:root=true
type FleetRolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []FleetRollout `json:"items"`
}

// FleetRolloutSpec is the same in every cluster.
type FleetRolloutSpec struct {
	// FleetName names a Fleet in this namespace.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",message="must be a Fleet's name: lower-case letters, digits, - and ."
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot change; create another FleetRollout for that Fleet"
	FleetName string `json:"fleetName"`
	// Waves list cluster names. A cluster begins once every cluster of the earlier waves has completed. Those in no wave go last.
	// +kubebuilder:validation:MaxItems=10
	// +kubebuilder:validation:XValidation:rule="self.all(wave, wave.all(cluster, self.exists_one(other, cluster in other)))",message="a cluster is in two waves; keep it in one"
	Waves []Wave `json:"waves,omitempty"`
	// Steps give a release a growing share of new matches. After the last it gets them all.
	// +kubebuilder:default={{share: "5%", matches: 20}, {share: "50%", matches: 100}}
	// +kubebuilder:validation:MaxItems=10
	// +kubebuilder:validation:XValidation:rule="self.map(step, step.share.matches('^ *[0-9]+([.][0-9]+)? *% *$') ? double(step.share.replace('%', '').trim()) : 0.0).filter(share, share > 0.0).isSorted()",message="a step's share must not be less than the one before; put the smallest first"
	Steps []Step `json:"steps,omitzero"`
	// MaxFailureRate is the part of a release's matches that may fail. Unset, it is 5%.
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *[0-9]{1,2}([.][0-9]+)? *% *$')",message="must be a percentage from 0% to below 100%, such as 5%"
	MaxFailureRate string `json:"maxFailureRate,omitempty"`
	// HealthyAfter is how long a match must run to pass, if it does not end cleanly first. Unset, it is 10m.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *([0-9]{1,6}([.][0-9]+)?(s|m|h))+ *$') && duration(self.trim()) >= duration('1s') && duration(self.trim()) <= duration('168h')",message="must be a duration from 1s to 168h, in h, m and s, such as 10m"
	HealthyAfter string `json:"healthyAfter,omitempty"`
	// ReadyWithin is how long a release's first server may take to get Ready. Unset, it is healthyAfter, and at least 30s.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *([0-9]{1,6}([.][0-9]+)?(s|m|h))+ *$') && duration(self.trim()) >= duration('1s') && duration(self.trim()) <= duration('168h')",message="must be a duration from 1s to 168h, in h, m and s, such as 10m"
	ReadyWithin string `json:"readyWithin,omitempty"`
	// UrgentRelease names one release that skips the waves and the steps.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$')",message="must be a release's name, as in the template's app.kubernetes.io/version label"
	UrgentRelease string `json:"urgentRelease,omitempty"`
}

// Wave lists clusters by the clusterName of their policies.
//
// +listType=set
// +kubebuilder:validation:MinItems=1
// +kubebuilder:validation:MaxItems=50
// +kubebuilder:validation:items:MaxLength=253
// +kubebuilder:validation:XValidation:rule="self.all(cluster, size(cluster) > 0 && cluster == cluster.trim() && !cluster.contains(','))",message="each item must be one cluster's name, with no comma and no space around it, as in [eu, us]"
type Wave []string

// Step is one stage of a release in one cluster.
type Step struct {
	// Share is the release's part of new matches.
	// +required
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *[0-9]+([.][0-9]+)? *% *$') && double(self.replace('%', '').trim()) >= 0.01 && double(self.replace('%', '').trim()) <= 100.0",message="must be a percentage from 0.01% to 100%, such as 5%"
	Share string `json:"share"`
	// Matches is how many of the release's matches must pass during this step.
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Matches int32 `json:"matches"`
}
