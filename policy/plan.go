package policy

import (
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/joining"
	"github.com/billet-project/billet/internal/offers"
)

// Observation is what is known of a policy's cluster. The zero value means nothing is.
type Observation struct {
	// Outlook is what the cluster's health and recent answers suggest.
	Outlook Outlook
	// Capacity is what the cluster last said it can offer.
	Capacity *peerv1.Capacity
	// Stock means that the cluster offers only the Agones service.
	Stock bool
	// FirstRelease means that the cluster runs Billet's first release.
	FirstRelease bool
}

// Outlook is how a cluster is likely to answer, best first.
type Outlook uint8

// The outlooks.
const (
	Open Outlook = iota
	LooksFull
	Down
	// Broken means that the policy or its credentials need mending.
	Broken
)

// Request is what a plan is for.
type Request struct {
	Allocate *billetv1.AllocateRequest
	// Policies chooses among the policies by label. Nil chooses all.
	Policies labels.Selector
	// Targets reports whether the caller may claim in a namespace. Nil allows all.
	Targets interface{ Allow(namespace string) bool }
	// Seed draws the weighted order. Derived from a key, it makes every entry point agree.
	Seed uint64
	// Waited is how long the request has waited, which decides the latency cap in force.
	Waited time.Duration
}

// Plan is the clusters to ask, in order, and the policies left out.
type Plan struct {
	Steps   []Step
	LeftOut []LeftOut
}

// Step is one cluster to ask.
type Step struct {
	// Index is the policy's place in the Table.
	Index   int
	Outlook Outlook
	// Room is about how many servers match. It is 1 for an open cluster that does not say.
	Room int

	weight   int64
	distance distance
	priority int32
	// band is shared by neighbouring steps whose distances count as equal.
	band int32
}

// LeftOut is a policy that the request will not use.
type LeftOut struct {
	Index int
	Cause Cause
}

// Cause is why a policy is left out.
type Cause uint8

// The causes.
const (
	NotSelected Cause = iota
	Drained
	Duplicate
	OverCap
	CannotConfirm
	NotAllowed
	// OtherCluster means that the request names a cluster, and not this one.
	OtherCluster
	// TooOld means that the cluster would ignore one of the request's options.
	TooOld
)

// Plan orders the clusters that the policies allow. seen has one entry for each policy, or is nil.
// Observations only change the order: a cluster that looks full or down stays listed, as they may be out of date.
func (t *Table) Plan(request Request, seen []Observation) Plan {
	if seen == nil {
		seen = make([]Observation, len(t.Policies))
	}
	plan := Plan{Steps: make([]Step, 0, len(t.Policies))}
	ruler := newRuler(request)
	wants := offers.NewWants(request.Allocate.GetAllocation().GetGameServerSelectors())
	for i := range t.Policies {
		p := &t.Policies[i]
		step := Step{Index: i, priority: p.Priority, weight: p.Weight, distance: ruler.measure(p.Region)}
		wants := wants
		if p.JoinsOnly {
			if joins := joining.Only(request.Allocate); len(joins) > 0 {
				step.weight, wants = p.joinWeight, offers.NewWants(joins)
			}
		}
		switch {
		case request.Allocate.GetCluster() != "" && request.Allocate.GetCluster() != p.Cluster:
			plan.leaveOut(i, OtherCluster)
		case request.Policies != nil && !request.Policies.Matches(p.labels):
			plan.leaveOut(i, NotSelected)
		case request.Targets != nil && !request.Targets.Allow(p.Namespace):
			plan.leaveOut(i, NotAllowed)
		case ruler.overCap(step.distance):
			plan.leaveOut(i, OverCap)
		case seen[i].Stock && request.Allocate.GetConfirmWithin() != nil:
			plan.leaveOut(i, CannotConfirm)
		case (seen[i].Stock || seen[i].FirstRelease) && isStrict(request.Allocate):
			plan.leaveOut(i, TooOld)
		default:
			step.Outlook = seen[i].Outlook
			if p.Invalid != nil {
				step.Outlook = Broken
			}
			if step.Outlook == Open {
				if step.Room = offers.Room(seen[i].Capacity, wants); step.Room == 0 {
					step.Outlook = LooksFull
				}
			}
			plan.Steps = append(plan.Steps, step)
		}
	}
	t.keepOnePerCluster(&plan)
	ruler.band(plan.Steps)
	plan.Steps = t.sorted(plan.Steps, request.Seed)
	return plan
}

// isStrict reports whether a request has options that only the cluster itself can honour.
func isStrict(request *billetv1.AllocateRequest) bool {
	return request.GetServerName() != "" || request.GetAllOrNothing() || request.GetAcknowledgeWithin() != nil
}

func (p *Plan) leaveOut(index int, cause Cause) {
	p.LeftOut = append(p.LeftOut, LeftOut{Index: index, Cause: cause})
}

// keepOnePerCluster drops drained policies, and lets each cluster appear once: at its first priority
// with any weight, weighing the mean of its policies there. A broken policy yields to a sound one, and one for joins to one with weight.
func (t *Table) keepOnePerCluster(plan *Plan) {
	type pick struct {
		step    int32 // plus 1, so that zero is none
		members int32
	}
	picks := make([]pick, len(t.Policies))
	for i := range plan.Steps {
		step := &plan.Steps[i]
		chosen := &picks[t.Policies[step.Index].group]
		chosen.members++
		if step.weight != 0 && (chosen.step == 0 || t.drawbacks(step) < t.drawbacks(&plan.Steps[chosen.step-1])) {
			chosen.step = int32(i + 1)
		}
	}
	for _, chosen := range picks {
		if chosen.step != 0 && chosen.members > 1 && !t.Policies[plan.Steps[chosen.step-1].Index].JoinsOnly {
			plan.Steps[chosen.step-1].weight = t.meanWeight(plan.Steps, plan.Steps[chosen.step-1])
		}
	}
	kept := plan.Steps[:0]
	for i, step := range plan.Steps {
		switch {
		case step.weight != 0 && picks[t.Policies[step.Index].group].step == int32(i+1):
			kept = append(kept, step)
		case t.Policies[step.Index].Weight == 0:
			plan.leaveOut(step.Index, Drained)
		default:
			plan.leaveOut(step.Index, Duplicate)
		}
	}
	plan.Steps = kept
}

func (t *Table) drawbacks(step *Step) (count int) {
	if step.Outlook == Broken {
		count += 2
	}
	if t.Policies[step.Index].JoinsOnly {
		count++
	}
	return count
}

func (t *Table) meanWeight(steps []Step, of Step) int64 {
	var weights []int64
	for _, step := range steps {
		if p := &t.Policies[step.Index]; p.group == t.Policies[of.Index].group && p.Priority == of.priority {
			weights = append(weights, p.Weight)
		}
	}
	var whole, rest int64 // summed apart, so that large weights cannot overflow
	n := int64(len(weights))
	for _, weight := range weights {
		whole, rest = whole+weight/n, rest+weight%n
	}
	return max(whole+rest/n, 1)
}

// sorted orders the steps by rank and then by draw. It sorts small keys, since moving and
// comparing whole steps would take most of a plan's time.
func (t *Table) sorted(steps []Step, seed uint64) []Step {
	type key struct {
		rank uint64
		draw float64
		step int
	}
	keys := make([]key, len(steps))
	for i := range steps {
		step := &steps[i]
		keys[i] = key{step.rank(), draw(seed, t.Policies[step.Index].hash, step.weight), i}
	}
	slices.SortFunc(keys, func(a, b key) int {
		switch {
		case a.rank < b.rank, a.rank == b.rank && a.draw < b.draw:
			return -1
		case a.rank == b.rank && a.draw == b.draw:
			return steps[a.step].Index - steps[b.step].Index
		}
		return 1
	})
	ordered := make([]Step, len(steps))
	for i, k := range keys {
		ordered[i] = steps[k.step]
	}
	return ordered
}

// rank is outlook, then band, then priority. It is equal for steps that only their weights tell apart.
func (s *Step) rank() uint64 {
	return uint64(s.Outlook)<<60 | uint64(s.band)<<32 | uint64(int64(s.priority)-math.MinInt32)
}

// Share is the part of all such requests that would ask the given step first, from 0 to 1.
func (p Plan) Share(step Step) float64 {
	if step.Outlook >= Down || step.rank() != p.Steps[0].rank() {
		return 0
	}
	var total float64
	for i := range p.Steps {
		if step.rank() == p.Steps[i].rank() {
			total += float64(p.Steps[i].weight)
		}
	}
	return float64(step.weight) / total
}

// draw is weighted rendezvous hashing: sorting by it picks clusters in proportion to weight,
// and adding or removing one cluster leaves the order of the others alone.
func draw(seed, cluster uint64, weight int64) float64 {
	uniform := (float64(mix(seed^cluster)>>12) + 0.5) / (1 << 52)
	return -math.Log(uniform) / float64(weight)
}

// mix is the SplitMix64 finaliser.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
