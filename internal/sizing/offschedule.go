package sizing

import (
	"time"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// OffSchedule reports whether a policy leaves its Fleet to others on purpose: it has only schedules, and none is active.
// A schedule that cannot be read is a fault, and not such a choice.
func OffSchedule(policy *autoscalingv1.Policy, now time.Time) bool {
	off := func(timed *autoscalingv1.TimedPolicy) bool {
		if timed.Type != autoscalingv1.PolicySchedule || timed.Schedule == nil {
			return false
		}
		when, err := parseTimetable(timed.Schedule)
		if err != nil {
			return false
		}
		active, _ := when.at(now)
		return !active
	}
	if policy.Type != autoscalingv1.PolicyChain {
		return off(&policy.TimedPolicy)
	}
	for i := range policy.Chain {
		if !off(&policy.Chain[i].TimedPolicy) {
			return false
		}
	}
	return true
}
