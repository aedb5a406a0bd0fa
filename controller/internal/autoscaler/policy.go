package autoscaler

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

// The reasons in an autoscaler's conditions.
const (
	reasonScaling          = "Scaling"
	reasonScheduleInactive = "ScheduleInactive"
	reasonScheduleEnded    = "ScheduleEnded"
	reasonFleetNotFound    = "FleetNotFound"
	reasonFleetTaken       = "FleetTaken"
	reasonInvalidPolicy    = "InvalidPolicy"
	reasonWebhookFailed    = "WebhookFailed"
	reasonNoEntryApplies   = "NoEntryApplies"
	reasonScaleRefused     = "ScaleRefused"
	reasonValidPolicy      = "ValidPolicy"
)

// noResult says why a policy gave no size. It goes in a condition; any other error is retried.
type noResult struct{ reason, message string }

func (n noResult) Error() string { return n.message }

func invalid(format string, args ...any) error {
	return noResult{reasonInvalidPolicy, fmt.Sprintf(format, args...)}
}

// step is a checked policy: the autoscaler's only one, or an entry of its chain.
type step struct {
	// name is what lastAppliedPolicy shows.
	name string
	// path leads to the policy that gives the size, inside its schedule if it has one.
	path   string
	policy *autoscalingv1.BasicPolicy
	when   timetable
	size   bufferSize
	// fault is why the step can give no result until its spec or the Fleet's changes.
	fault error
}

// steps flattens a policy and finds the faults that no schema can, or that were stored before the schema was.
// The template is nil while the Fleet is missing.
func steps(policy *autoscalingv1.Policy, template *agonesv1.GameServerSpec, now time.Time) []step {
	if policy.Type != autoscalingv1.PolicyChain {
		return []step{newStep(string(policy.Type), "spec.policy", &policy.TimedPolicy, template, now)}
	}
	chain := make([]step, len(policy.Chain))
	for i := range policy.Chain {
		entry := &policy.Chain[i]
		name := fmt.Sprintf("Chain:%s:%s", cmp.Or(entry.ID, strconv.Itoa(i)), entry.Type)
		chain[i] = newStep(name, fmt.Sprintf("spec.policy.chain[%d]", i), &entry.TimedPolicy, template, now)
	}
	return chain
}

func newStep(name, path string, policy *autoscalingv1.TimedPolicy, template *agonesv1.GameServerSpec, now time.Time) step {
	s := step{name: name, path: path, policy: &policy.BasicPolicy}
	if policy.Type == autoscalingv1.PolicySchedule && policy.Schedule != nil {
		var err error
		if s.when, err = parseTimetable(policy.Schedule); err != nil {
			return step{fault: invalid("%s.schedule.%v", path, err)}
		}
		if s.when.ended(now) {
			return step{fault: noResult{reasonScheduleEnded, path + ".schedule.between.end: has passed; extend the schedule or remove it"}}
		}
		s.path, s.policy = path+".schedule.policy", &policy.Schedule.Policy
	}
	s.size, s.fault = s.check(template)
	return s
}

func (s step) check(template *agonesv1.GameServerSpec) (size bufferSize, err error) {
	block := s.path + "." + strings.ToLower(string(s.policy.Type))
	capacity, gauge := capacityPolicy(s.policy)
	switch {
	case s.policy.Type == autoscalingv1.PolicyBuffer && s.policy.Buffer != nil:
		size, err = parseBufferSize(s.policy.Buffer.BufferSize)
	case capacity != nil:
		if template != nil && !gauge.in(template) {
			return size, invalid("%s.key: the Fleet's template has no %s named %q", block, strings.ToLower(string(s.policy.Type)), gauge.key)
		}
		size, err = parseBufferSize(capacity.BufferSize)
	case s.policy.Type == autoscalingv1.PolicyWebhook && s.policy.Webhook != nil:
		if _, err := trustedRoots(s.policy.Webhook); err != nil {
			return size, invalid("%s.caBundle: %v", block, err)
		}
	case s.policy.Type == autoscalingv1.PolicyWasm:
		return size, invalid("%s.type: Billet does not run Wasm autoscalers; serve the same logic from a Webhook", s.path)
	default:
		return size, invalid("%s: type %q needs this block, and cannot be nested in its like", block, s.policy.Type)
	}
	if err != nil {
		return size, invalid("%s.bufferSize: %v", block, err)
	}
	return size, nil
}

// capacityPolicy returns the block of a Counter or List policy, and nil for any other.
func capacityPolicy(policy *autoscalingv1.BasicPolicy) (*autoscalingv1.CapacityBuffer, gauge) {
	switch {
	case policy.Type == autoscalingv1.PolicyCounter && policy.Counter != nil:
		return policy.Counter, gauge{key: policy.Counter.Key}
	case policy.Type == autoscalingv1.PolicyList && policy.List != nil:
		return policy.List, gauge{list: true, key: policy.List.Key}
	}
	return nil, gauge{}
}

// world is what a policy may ask about. The caller supplies all time and I/O.
type world struct {
	now     time.Time
	fleet   *agonesv1.Fleet
	servers func() ([]*agonesv1.GameServer, error)
	order   func([]*agonesv1.GameServer) ([]*agonesv1.GameServer, error)
	// ask returns a webhook's latest answer, or errAwaitingAnswer, and when to ask again.
	ask func(path string, webhook *autoscalingv1.Webhook) (answer, time.Time, error)
}

// decision is the result of the first step that gives one.
type decision struct {
	target
	applied string
	// skipped says why each earlier step gave none.
	skipped []string
	// review is when time alone may change the decision. It is set beside an error too.
	review time.Time
}

func decide(steps []step, chained bool, w world) (decision, error) {
	var d decision
	for _, s := range steps {
		result, review, err := s.evaluate(w)
		d.review = earliest(d.review, review)
		if err == nil {
			d.target, d.applied = result, s.name
			return d, nil
		}
		if !chained || !errors.As(err, new(noResult)) {
			return d, err
		}
		d.skipped = append(d.skipped, err.Error())
	}
	return d, noResult{reasonNoEntryApplies, "no entry of the chain gives a result: " + strings.Join(d.skipped, "; ")}
}

func (s step) evaluate(w world) (target, time.Time, error) {
	if s.fault != nil {
		return target{}, time.Time{}, s.fault
	}
	active, until := s.when.at(w.now)
	if !active {
		return target{}, until, noResult{reasonScheduleInactive, strings.TrimSuffix(s.path, ".policy") + ": not active now"}
	}
	if s.policy.Type == autoscalingv1.PolicyBuffer {
		return sizeByBuffer(s.policy.Buffer, s.size, w.fleet.Status.AllocatedReplicas), until, nil
	}
	if s.policy.Type == autoscalingv1.PolicyWebhook {
		reply, again, err := w.ask(s.path, s.policy.Webhook)
		return reply.target(w.fleet), earliest(until, again), err
	}

	servers, err := w.servers()
	if err != nil {
		return target{}, until, err
	}
	policy, gauge := capacityPolicy(s.policy)
	template := &w.fleet.Spec.Template.Spec
	fresh, _ := gauge.read(template.Counters, template.Lists)
	result, err := sizeByCapacity(policy, s.size, stock{gauge: gauge, fresh: fresh, servers: servers, order: w.order})
	if errors.Is(err, errNoRoomInNewServers) {
		err = invalid("%s: %v", s.path, err)
	}
	return result, until, err
}
