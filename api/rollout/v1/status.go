package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// FleetRolloutStatus is all that is stored of a release. The allocator writes Federation, billet rollout writes Command,
// and the controller the rest.
type FleetRolloutStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// ObservedTemplate is the digest of the Fleet's template as it was last read.
	ObservedTemplate string `json:"observedTemplate,omitempty"`
	Progress         `json:",inline"`
	// NameReused means that the template before this one had the same name, so other clusters' reports of that name prove nothing.
	NameReused bool `json:"nameReused,omitempty"`
	// Paused keeps this release, and any later one, from its next step.
	Paused bool `json:"paused,omitempty"`
	// ReleaseSet and LastGoodSet run the two versions. They are set while the versions differ, and the allocator then keeps to Share.
	ReleaseSet  *Set `json:"releaseSet,omitempty"`
	LastGoodSet *Set `json:"lastGoodSet,omitempty"`
	// EarlierTemplates completed before LastGoodTemplate, oldest first. Going back to one skips the waves and the steps.
	EarlierTemplates []string `json:"earlierTemplates,omitempty"`
	// RolledBack lists the latest releases that failed, which are not tried again unasked.
	RolledBack []Failure `json:"rolledBack,omitempty"`
	// Evidence is set while a release is being judged.
	Evidence *Evidence `json:"evidence,omitempty"`
	// Command is removed once it has been acted on.
	Command    *Command    `json:"command,omitempty"`
	Federation *Federation `json:"federation,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Progress is how far a release has come in one cluster.
type Progress struct {
	// Phase is empty if the FleetRollout governs no Fleet.
	Phase Phase `json:"phase,omitempty"`
	// Release is the template's app.kubernetes.io/version label, or else the start of Template, its digest.
	Release  string `json:"release,omitempty"`
	Template string `json:"template,omitempty"`
	// LastGood and LastGoodTemplate name the latest release to have completed here.
	LastGood         string `json:"lastGood,omitempty"`
	LastGoodTemplate string `json:"lastGoodTemplate,omitempty"`
	// Step counts from 1, and is 0 before the first. It is above Steps while the release replaces the last old servers.
	Step  int32 `json:"step,omitempty"`
	Steps int32 `json:"steps,omitempty"`
	// Share is the release's part of new matches, such as 5%.
	Share string `json:"share,omitempty"`
	// Passed and Failed count the release's matches, over all steps.
	// +optional
	Passed int64 `json:"passed"`
	// +optional
	Failed int64 `json:"failed"`
	// Needed is what Passed must reach to end this step.
	Needed int64 `json:"needed,omitempty"`
	// Reason is one word for what the release waits for, or how it ended. Message explains it, and says how to go on.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Phase is one of the constants below.
type Phase string

// The phases.
const (
	Waiting    Phase = "Waiting"
	Canary     Phase = "Canary"
	Paused     Phase = "Paused"
	Complete   Phase = "Complete"
	RolledBack Phase = "RolledBack"
)

// Set is one version's GameServerSet.
type Set struct {
	Name string `json:"name"`
	// Labels are those of its template.
	Labels map[string]string `json:"labels,omitempty"`
}

// Failure is why a release was rolled back.
type Failure struct {
	Template string `json:"template"`
	Reason   string `json:"reason"`
	Message  string `json:"message"`
}

// Evidence is what a release is judged by. A controller that starts goes on from it.
type Evidence struct {
	// Release and LastGood count the two versions' matches.
	Release  Counts `json:"release,omitzero"`
	LastGood Counts `json:"lastGood,omitzero"`
	// PassedBeforeStep is how many of the release's matches had passed when this step began.
	PassedBeforeStep int64 `json:"passedBeforeStep,omitempty"`
	// GotReady is set once one of the release's servers has.
	GotReady bool `json:"gotReady,omitempty"`
	// LastFailure says how the latest of the release's servers failed.
	LastFailure string `json:"lastFailure,omitempty"`
	// StartedThrough is when the latest match to be counted for its age began.
	StartedThrough metav1.MicroTime `json:"startedThrough,omitzero"`
	// Counted names the ended servers that are in the counts and have yet to be deleted.
	Counted []string `json:"counted,omitempty"`
}

// Counts are the outcomes of one version.
type Counts struct {
	Passed int64 `json:"passed,omitempty"`
	Failed int64 `json:"failed,omitempty"`
	// FailedStarts counts the servers that crashed before any match.
	FailedStarts int64 `json:"failedStarts,omitempty"`
}

// Command is an operator's wish.
type Command struct {
	// +required
	Action Action `json:"action"`
	// Template and Step are those that the operator saw. Promote needs both unchanged, Pause and Resume neither, and the rest Template.
	Template string `json:"template,omitempty"`
	Step     int32  `json:"step,omitempty"`
}

// Action is one of the constants below.
//
// +kubebuilder:validation:Enum=Pause;Resume;Promote;PromoteFully;Abort;Retry
type Action string

// The actions.
const (
	Pause  Action = "Pause"
	Resume Action = "Resume"
	// Promote ends the wait for earlier waves, or else the present step.
	Promote Action = "Promote"
	// PromoteFully skips all waves and steps that remain, and ends a pause.
	PromoteFully Action = "PromoteFully"
	// Abort rolls back a release that is not Complete.
	Abort Action = "Abort"
	// Retry begins a release that was rolled back anew.
	Retry Action = "Retry"
)

// Federation is what the allocator hears from other clusters.
type Federation struct {
	// Cluster is this cluster's name. It is empty if the allocator knows of none.
	Cluster string `json:"cluster,omitempty"`
	// Clusters are the others that a wave or a policy of this namespace names, by name.
	Clusters []Cluster `json:"clusters,omitempty"`
}

// Cluster is what another cluster says of the Fleet of the same name.
type Cluster struct {
	Name string `json:"name"`
	// Silence is why it says nothing. Message then gives the details, and the rest of Progress is empty.
	Silence  Silence `json:"silence,omitempty"`
	Progress `json:",inline"`
}

// Silence is one of the constants below.
type Silence string

// The reasons why a cluster reports no release.
const (
	// NoPolicy means that no policy of this namespace names the cluster.
	NoPolicy    Silence = "NoPolicy"
	Unreachable Silence = "Unreachable"
	StockAgones Silence = "StockAgones"
	// Older means that its allocator does not report releases.
	Older Silence = "Older"
	// NoRollout means that it has no FleetRollout for this Fleet.
	NoRollout Silence = "NoRollout"
)
