package sizing

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// Policy is a checked autoscaler policy.
type Policy struct {
	entries []entry
	chained bool
}

// entry is the autoscaler's only policy, or one of its chain.
type entry struct {
	// name is what lastAppliedPolicy shows.
	name  string
	sizer sizer
	// fault is why there is no sizer. It holds until the autoscaler's spec or the Fleet's changes.
	fault error
}

// Parse finds the faults that no schema can, or that were stored before the schema was.
// The template is nil while the Fleet is missing.
func Parse(policy *autoscalingv1.Policy, template *agonesv1.GameServerSpec, now time.Time) Policy {
	parsed := Policy{chained: policy.Type == autoscalingv1.PolicyChain}
	add := func(name, path string, timed *autoscalingv1.TimedPolicy) {
		s, fault := newTimedSizer(path, timed, template, now)
		parsed.entries = append(parsed.entries, entry{name, s, fault})
	}
	if !parsed.chained {
		add(string(policy.Type), "spec.policy", &policy.TimedPolicy)
		return parsed
	}
	for i := range policy.Chain {
		link := &policy.Chain[i]
		add(linkName(policy, i), fmt.Sprintf("spec.policy.chain[%d]", i), &link.TimedPolicy)
	}
	return parsed
}

func linkName(policy *autoscalingv1.Policy, i int) string {
	return fmt.Sprintf("Chain:%s:%s", cmp.Or(policy.Chain[i].ID, strconv.Itoa(i)), policy.Chain[i].Type)
}

// InForce returns the policy that sizes the Fleet, given a Decision's Applied. It is empty if no part of a Schedule or Chain applies.
func InForce(policy *autoscalingv1.Policy, applied string) autoscalingv1.BasicPolicy {
	timed := policy.TimedPolicy
	if policy.Type == autoscalingv1.PolicyChain {
		timed = autoscalingv1.TimedPolicy{}
		for i, link := range policy.Chain {
			if linkName(policy, i) == applied {
				timed = link.TimedPolicy
			}
		}
	}
	switch {
	case timed.Type != autoscalingv1.PolicySchedule:
		return timed.BasicPolicy
	case timed.Schedule != nil && applied != "":
		return timed.Schedule.Policy
	}
	return autoscalingv1.BasicPolicy{}
}

// Fault returns the first fault that Parse found, even in an entry that a chain never reaches.
func (p Policy) Fault() (NoResult, bool) {
	for _, e := range p.entries {
		if fault, found := errors.AsType[NoResult](e.fault); found {
			return fault, true
		}
	}
	return NoResult{}, false
}

// Decision is the result of the first entry that gives one.
type Decision struct {
	Target
	// Applied names that entry.
	Applied string
	// Skipped says why each earlier entry gave none.
	Skipped []string
	// Review is when time alone may change the decision, or zero for never. It is set beside an error too.
	Review time.Time
}

// Decide sizes the Fleet. Its error is a NoResult, or else comes from one of the inputs' lookups.
func (p Policy) Decide(in Inputs) (Decision, error) {
	var d Decision
	for _, e := range p.entries {
		target, review, err := e.size(in)
		d.Review = Earliest(d.Review, review)
		if err == nil {
			d.Target, d.Applied = target, e.name
			return d, nil
		}
		if !p.chained || !errors.As(err, new(NoResult)) {
			return d, err
		}
		d.Skipped = append(d.Skipped, err.Error())
	}
	return d, NoResult{ReasonNoEntryApplies, "no entry of the chain gives a result: " + strings.Join(d.Skipped, "; ")}
}

func (e entry) size(in Inputs) (Target, time.Time, error) {
	if e.fault != nil {
		return Target{}, time.Time{}, e.fault
	}
	return e.sizer.size(in)
}
