package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Billet's additions to a policy are metadata, so that they work on Agones's CRD too.
const (
	// TimeoutAnnotation bounds one attempt at the policy's cluster, as a Go duration such as "750ms".
	TimeoutAnnotation = "billet.dev/timeout"
	// AllowJoinsAnnotation, if "true", lets players join the running matches of a cluster whose weight is 0.
	AllowJoinsAnnotation = "billet.dev/allow-joins"
	// CompareAnnotation, if "false", says that the policy is meant to differ from other regions', so that no difference is reported.
	CompareAnnotation = "billet.dev/compare"
	// DrainedWeightAnnotation keeps a drained policy's former weight.
	DrainedWeightAnnotation = "billet.dev/drained-weight"
	// RegionLabel is the name that player latencies use for the cluster. Unset, it is the cluster's name.
	RegionLabel = "topology.kubernetes.io/region"
)

// GameServerAllocationPolicy lets multi-cluster requests in its namespace use one cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=gsap
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.connectionInfo.clusterName`
// +kubebuilder:printcolumn:name="Priority",type=integer,JSONPath=`.spec.priority`
// +kubebuilder:printcolumn:name="Weight",type=integer,JSONPath=`.spec.weight`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Available",type=integer,JSONPath=`.status.available`
// +kubebuilder:printcolumn:name="Round trip",type=string,JSONPath=`.status.roundTrip`
// +kubebuilder:printcolumn:name="Sold out",type=string,JSONPath=`.status.soldOut[0].name`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`,priority=1
// +kubebuilder:printcolumn:name="Policies agree",type=string,JSONPath=`.status.conditions[?(@.type=="PoliciesAgree")].status`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type GameServerAllocationPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec   PolicySpec   `json:"spec"`
	Status PolicyStatus `json:"status,omitzero"`
}

// GameServerAllocationPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type GameServerAllocationPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GameServerAllocationPolicy `json:"items"`
}

// PolicySpec ranks a cluster and says how to reach it.
type PolicySpec struct {
	// Priority orders clusters, lowest number first.
	// +required
	// +kubebuilder:validation:Minimum=0
	Priority int32 `json:"priority"`
	// Weight shares requests among clusters of equal priority. 0 drains the cluster.
	// +required
	// +kubebuilder:validation:Minimum=0
	Weight         int64          `json:"weight"`
	ConnectionInfo ConnectionInfo `json:"connectionInfo,omitzero"`
}

// ConnectionInfo says how to reach a cluster.
type ConnectionInfo struct {
	// ClusterName identifies the cluster. A policy naming the allocator's own cluster is served locally.
	ClusterName string `json:"clusterName,omitempty"`
	// AllocationEndpoints are host[:port] addresses, tried in order. None means this cluster.
	// +kubebuilder:validation:MinItems=1
	AllocationEndpoints []string `json:"allocationEndpoints,omitempty"`
	// SecretName holds tls.crt, tls.key and optionally ca.crt. Unset, the allocator's own identity is used.
	SecretName string `json:"secretName,omitempty"`
	// Namespace is where to allocate in that cluster.
	// +required
	Namespace string `json:"namespace"`
	// ServerCA is PEM to trust for the endpoints, in addition to ca.crt.
	ServerCA []byte `json:"serverCa,omitempty"`
}

// PolicyStatus is what this cluster's allocator sees of the policy's cluster.
type PolicyStatus struct {
	// Available counts the cluster's Ready servers. It is unset when the cluster does not say.
	Available *int32 `json:"available,omitempty"`
	// Fleets counts the cluster's servers by Fleet: at most 100, by name.
	// +listType=atomic
	Fleets []FleetCount `json:"fleets,omitempty"`
	// FleetsComplete means that Fleets leaves nothing out. Without it, a count of 0 says nothing.
	FleetsComplete bool `json:"fleetsComplete,omitempty"`
	// SoldOut names the Fleets with no Ready server in any cluster that takes this namespace's new matches: at most 100,
	// those that refuse requests first. It is the same on each of the namespace's policies.
	// +listType=atomic
	SoldOut []SoldOutFleet `json:"soldOut,omitempty"`
	// RoundTrip is the time to the cluster and back, such as "82ms".
	RoundTrip string `json:"roundTrip,omitempty"`
	// CertificateExpiry is when the first certificate used on the connection expires.
	CertificateExpiry  *metav1.Time `json:"certificateExpiry,omitempty"`
	ObservedGeneration int64        `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// FleetCount is one Fleet's servers in a cluster.
type FleetCount struct {
	// Name is empty for the servers of no Fleet.
	Name  string `json:"name"`
	Ready int64  `json:"ready"`
	// Allocated counts its running matches.
	Allocated int64 `json:"allocated"`
}

// SoldOutFleet is a Fleet with no Ready server anywhere.
type SoldOutFleet struct {
	Name string `json:"name"`
	// Refusing means that a request for it, which entered through this cluster, was refused in the last minute.
	Refusing bool `json:"refusing,omitempty"`
}
