// Package simulate replays matches against an autoscaler's policy, with the controller's own sizing code.
package simulate

import (
	"container/heap"
	"context"
	"errors"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

// Match is one request for a server, which ends with the match.
type Match struct {
	Start  time.Time
	Length time.Duration
}

// Result is what a policy cost. Spare servers, Ready or starting, are counted from the first match's start to the last one's.
type Result struct {
	Matches    int     `json:"matches"`
	Missed     int     `json:"missed"`
	SpareHours float64 `json:"spareHours"`
	BusyHours  float64 `json:"busyHours"`
}

// fleet is the simulated Fleet.
type fleet struct {
	policy    sizing.Policy
	startTime time.Duration
	resource  agonesv1.Fleet
	history   *sizing.History
	seen      sizing.Observation

	ready int
	// starting has the times at which servers will be Ready, earliest first.
	starting []time.Time
	ends     times
	review   time.Time
}

// Replay plays matches, which must be in order of their starts. A match that finds no Ready server is dropped.
// The policy is applied one start time before the first match, to a Fleet of no servers.
func Replay(ctx context.Context, policy *autoscalingv1.Policy, matches []Match, startTime time.Duration) (Result, error) {
	result := Result{Matches: len(matches)}
	if len(matches) == 0 {
		return result, nil
	}
	first := matches[0].Start
	f := &fleet{startTime: startTime, seen: sizing.Observation{Time: first.Add(-startTime)}}
	f.policy, f.history = sizing.Parse(policy, nil, f.seen.Time), sizing.NewHistory(f.seen, 0, 0)
	if fault, found := f.policy.Fault(); found {
		return result, fault
	}
	for len(matches) > 0 {
		if err := errors.Join(f.resize(), ctx.Err()); err != nil {
			return result, err
		}
		next := sizing.Earliest(matches[0].Start, sizing.Earliest(f.review, f.ends.first()))
		if !f.seen.Time.Before(first) {
			result.SpareHours += float64(f.ready+len(f.starting)) * next.Sub(f.seen.Time).Hours()
		}
		f.advance(next)
		for ; len(matches) > 0 && !matches[0].Start.After(next); matches = matches[1:] {
			if f.allocate(matches[0]) {
				result.BusyHours += matches[0].Length.Hours()
			} else {
				result.Missed++
			}
		}
	}
	return result, nil
}

// advance lets servers get Ready and matches end.
func (f *fleet) advance(now time.Time) {
	f.seen.Time = now
	for len(f.starting) > 0 && !f.starting[0].After(now) {
		f.ready, f.starting, f.seen.StartTime = f.ready+1, f.starting[1:], f.startTime
	}
	for len(f.ends) > 0 && !f.ends[0].After(now) {
		heap.Pop(&f.ends)
	}
}

func (f *fleet) allocate(match Match) bool {
	if f.ready == 0 {
		f.seen.Unserved++
		return false
	}
	f.ready--
	f.seen.Taken++
	heap.Push(&f.ends, match.Start.Add(match.Length))
	return true
}

// resize evaluates the policy, and then starts servers or removes them as a Fleet does: those that are not Ready first.
func (f *fleet) resize() error {
	f.seen.InUse = int32(len(f.ends))
	f.resource.Status.AllocatedReplicas = f.seen.InUse
	f.history.Observe(f.seen)
	decision, err := f.policy.Decide(sizing.Inputs{Now: f.seen.Time, Fleet: &f.resource, History: f.history})
	f.review = decision.Review
	if err == nil {
		f.resource.Spec.Replicas = &decision.Replicas
	} else if !errors.As(err, new(sizing.NoResult)) {
		return err
	}
	if decision.Demand != nil {
		f.history.Keep(decision.Demand.Needed)
	}
	if f.resource.Spec.Replicas == nil {
		return nil
	}
	spare := max(int(*f.resource.Spec.Replicas-f.seen.InUse), 0)
	f.ready = min(f.ready, spare)
	f.starting = f.starting[:min(len(f.starting), spare-f.ready)]
	for f.ready+len(f.starting) < spare {
		f.starting = append(f.starting, f.seen.Time.Add(f.startTime))
	}
	return nil
}

// times is a heap, earliest first.
type times []time.Time

func (t times) Len() int           { return len(t) }
func (t times) Less(i, j int) bool { return t[i].Before(t[j]) }
func (t times) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *times) Push(x any)        { *t = append(*t, x.(time.Time)) }

func (t *times) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}

// first is zero if there is none.
func (t times) first() time.Time {
	if len(t) == 0 {
		return time.Time{}
	}
	return t[0]
}
