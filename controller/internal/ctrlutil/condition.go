package ctrlutil

import (
	"fmt"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReadyCondition is true on a Fleet or set once every server it wants is in service.
const ReadyCondition = "Ready"

// Conditions that a Fleet has only while they apply.
const (
	// LastGoodCondition is true while an older version serves and grows in place of the Fleet's template.
	LastGoodCondition       = "ServingLastGood"
	MatchesFailingCondition = "MatchesFailing"
)

// Reasons that Fleets and sets share. Others come from their servers.
const (
	ReasonAvailable   = "Available"
	ReasonStarting    = "Starting"
	ReasonInvalidSpec = "InvalidSpec"
)

// Cause is one word and one sentence on why something waits or failed. The zero value means no cause.
type Cause struct{ Reason, Message string }

// Causef returns a Cause with a formatted message.
func Causef(reason, format string, args ...any) Cause {
	return Cause{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// A reason may come from a kubelet, and one that the schema refuses would block the whole status.
var validReason = regexp.MustCompile(`^[A-Za-z]\w{0,127}$`)

// WithReady returns conditions with the Ready condition set from cause.
func WithReady(conditions []metav1.Condition, cause Cause, generation int64) []metav1.Condition {
	ready := metav1.Condition{
		Type:               ReadyCondition,
		Status:             metav1.ConditionFalse,
		Reason:             cause.Reason,
		Message:            Brief(cause.Message),
		ObservedGeneration: generation,
	}
	switch {
	case cause == Cause{}:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, ReasonAvailable, "every desired server is in service"
	case !validReason.MatchString(cause.Reason):
		ready.Reason, ready.Message = "ServersFailing", Brief(cause.Reason+": "+cause.Message)
	}
	conditions = slices.Clone(conditions)
	meta.SetStatusCondition(&conditions, ready)
	return conditions
}
