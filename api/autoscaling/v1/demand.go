package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Demand keeps as many spare servers as the requests from every region call for.
//
// +kubebuilder:validation:XValidation:rule="self.?minReplicas.orValue(0) <= self.maxReplicas",fieldPath=".minReplicas",message="must not exceed maxReplicas"
type Demand struct {
	// +kubebuilder:validation:Minimum=0
	MinReplicas int32 `json:"minReplicas,omitempty"`
	// +required
	// +kubebuilder:validation:Minimum=1
	MaxReplicas int32 `json:"maxReplicas"`
	// MissRate is the part of the requests that may find no Ready server here. Unset, it is 0.1%.
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *([1-4]?[0-9]?[.])?[0-9]+ *% *$') && double(self.replace('%', '').trim()) >= 0.001 && double(self.replace('%', '').trim()) <= 50.0",message="must be a percentage from 0.001% to 50%, such as 0.1%"
	MissRate string `json:"missRate,omitempty"`
	// IdleAfter is how long the Fleet keeps spare servers with no demand. Unset, it is 15m.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^(([0-9]+[.]?[0-9]*|[.][0-9]+)(s|m|h))+$') && duration(self) >= duration('1s')",message="must be a duration of at least 1s, in h, m and s, such as 15m"
	IdleAfter string `json:"idleAfter,omitempty"`
	// Standby is the part to be ready for, of the demand that has this Fleet as second choice. Unset, it is 0%.
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *(100|[0-9]{1,2}([.][0-9]+)?) *% *$')",message="must be a percentage from 0% to 100%, such as 50%"
	Standby string `json:"standby,omitempty"`
}

// DemandStatus is what a Demand policy last went by. A controller that starts goes on from it.
type DemandStatus struct {
	// PerMinute is the rate of requests, with the standby share, as a decimal number.
	PerMinute string `json:"perMinute"`
	// Rise is set while that rate is a sudden rise.
	Rise *Rise `json:"rise,omitempty"`
	// StartTime is how long a server takes to be replaced by a Ready one. It is unset until one has been seen to start.
	StartTime *metav1.Duration `json:"startTime,omitempty"`
	// Spare counts the servers, Ready or starting, that the policy wants beside those in use, whatever its bounds allow.
	Spare int32 `json:"spare"`
	// Waiting counts the requests that wait for one of them.
	Waiting int32 `json:"waiting,omitempty"`
}

// Rise is a sudden rise in demand.
type Rise struct {
	// SteadyPerMinute is the rate that it rose above.
	SteadyPerMinute string `json:"steadyPerMinute"`
	// Over is the time over which it was measured.
	Over metav1.Duration `json:"over"`
}

// Requests is the demand that a Fleet cannot see in its own allocations. The allocator writes it.
type Requests struct {
	// Unserved is a running count of the requests that wanted this Fleet, and were served elsewhere or not at all.
	Unserved int64 `json:"unserved,omitempty"`
	// SecondChoice is a running count of the requests that had this Fleet as second choice.
	SecondChoice int64 `json:"secondChoice,omitempty"`
	// Waiting counts the requests that wait for this Fleet. It is believed for a short while after Time.
	Waiting int32            `json:"waiting,omitempty"`
	Time    metav1.MicroTime `json:"time,omitzero"`
}
