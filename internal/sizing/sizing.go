// Package sizing decides how many servers a Fleet should have under an autoscaler's policy.
// It reads no clock, does no I/O and remembers nothing, so the same inputs always give the same size.
package sizing

import (
	"fmt"
	"strings"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// sizer is one type of policy, with its settings checked.
type sizer interface {
	// size also returns when time alone may change its result, or zero for never. That counts beside an error too.
	size(Inputs) (Target, time.Time, error)
}

// newSizer maps each type of policy to its sizer. A type listed here also works inside a Schedule and a Chain.
func newSizer(path string, policy *autoscalingv1.BasicPolicy, template *agonesv1.GameServerSpec) (sizer, error) {
	switch kind := policy.Type; {
	case kind == autoscalingv1.PolicyBuffer && policy.Buffer != nil:
		return newBufferSizer(path, policy.Buffer)
	case kind == autoscalingv1.PolicyCounter && policy.Counter != nil:
		return newCapacitySizer(path, policy.Counter, measure{key: policy.Counter.Key}, template)
	case kind == autoscalingv1.PolicyList && policy.List != nil:
		return newCapacitySizer(path, policy.List, measure{list: true, key: policy.List.Key}, template)
	case kind == autoscalingv1.PolicyWebhook && policy.Webhook != nil:
		return newWebhookSizer(path, policy.Webhook)
	case kind == autoscalingv1.PolicyDemand && policy.Demand != nil:
		return newDemandSizer(path, policy.Demand)
	case kind == autoscalingv1.PolicyWasm && policy.Wasm != nil:
		return newWasmSizer(path, policy.Wasm)
	default:
		return nil, invalid("%s.%s: type %q needs this block, and cannot be nested in its like", path, strings.ToLower(string(kind)), kind)
	}
}

// Inputs are all that a policy may know. A policy that needs history gets it here, from the caller.
type Inputs struct {
	Now   time.Time
	Fleet *agonesv1.Fleet
	// History is the Fleet's recent past, up to Now, for Demand.
	History *History

	// The rest are costly, so they are looked up only when the policy that needs them is reached.

	// Servers returns the Fleet's servers that are in service or on their way, for Counter and List.
	Servers func() ([]*agonesv1.GameServer, error)
	// ScaleDownOrder sorts servers as a shrinking set does, for Counter and List.
	ScaleDownOrder func([]*agonesv1.GameServer) ([]*agonesv1.GameServer, error)
	// Answer returns the latest answer of the webhook at a path in the spec, and when to ask again.
	Answer func(path string, webhook *autoscalingv1.Webhook) (Answer, time.Time, error)
	// ModuleAnswer does the same for a Wasm module.
	ModuleAnswer func(path string, wasm *autoscalingv1.Wasm) (Answer, time.Time, error)
}

// Target is a policy's result.
type Target struct {
	Replicas int32
	// Unchanged is true when the Fleet is to be left alone. Replicas is then only for show: it may include a surge.
	Unchanged bool
	// Limited is true when a minimum or maximum decided it.
	Limited bool
	// Max is the policy's maximum, if it counts servers.
	Max int32
	// Demand is set by a Demand policy.
	Demand *Forecast
}

// NoResult says why a policy gave no size, in words for a condition. A Chain then tries its next entry.
type NoResult struct{ Reason, Message string }

func (n NoResult) Error() string { return n.Message }

// The reasons for which a policy gives no size.
const (
	ReasonScheduleInactive = "ScheduleInactive"
	ReasonScheduleEnded    = "ScheduleEnded"
	ReasonInvalidPolicy    = "InvalidPolicy"
	ReasonWebhookFailed    = "WebhookFailed"
	ReasonWasmFailed       = "WasmFailed"
	ReasonNoEntryApplies   = "NoEntryApplies"
)

func invalid(format string, args ...any) error {
	return NoResult{ReasonInvalidPolicy, fmt.Sprintf(format, args...)}
}
