// Package simulate replays matches against an autoscaler's policy, with the controller's own sizing code.
package simulate

import (
	"cmp"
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

func (m Match) compare(other Match) int {
	return cmp.Or(m.Start.Compare(other.Start), cmp.Compare(m.Length, other.Length))
}

// Result is what a policy cost. Spare servers, Ready or starting, are counted from the first match's start to the last one's.
type Result struct {
	Matches    int     `json:"matches"`
	Missed     int     `json:"missed"`
	SpareHours float64 `json:"spareHours"`
	BusyHours  float64 `json:"busyHours"`
}

// outcome is a Result, and how it came about.
type outcome struct {
	Result
	// For each bin of the timeline: the mean numbers of servers, and the count of misses.
	busy, spare, missed []float64
	// The time for which the policy asked for its maximum, and for which it gave no size.
	atMaximum, undecided time.Duration
	missedAtMaximum      int
	// applied has each Decision.Applied.
	applied map[string]bool
}

// batch is servers that were started together. Counting them keeps memory independent of maxReplicas.
type batch struct {
	readyAt time.Time
	count   int
}

// fleet is the simulated Fleet.
type fleet struct {
	policy    sizing.Policy
	startTime time.Duration
	resource  agonesv1.Fleet
	history   *sizing.History
	seen      sizing.Observation

	ready, starting int
	// batches hold the starting servers, earliest first.
	batches []batch
	ends    times
	// decision is the latest. Its Applied is empty if the policy gave no size.
	decision sizing.Decision
}

// Replay plays matches, which must be in order of their starts. A match that finds no Ready server is dropped.
// The policy is applied one start time before the first match, to a Fleet of no servers.
func Replay(ctx context.Context, policy *autoscalingv1.Policy, matches []Match, startTime time.Duration) (Result, error) {
	if len(matches) == 0 {
		return Result{}, nil
	}
	out, err := replay(ctx, policy, matches, startTime)
	return out.Result, err
}

func replay(ctx context.Context, policy *autoscalingv1.Policy, matches []Match, startTime time.Duration) (outcome, error) {
	line := newTimeline(matches)
	out := outcome{
		Result: Result{Matches: len(matches)}, applied: map[string]bool{},
		busy: line.newSeries(), spare: line.newSeries(), missed: line.newSeries(),
	}
	f := &fleet{policy: parse(policy), startTime: startTime, seen: sizing.Observation{Time: line.from.Add(-startTime)}}
	f.history = sizing.NewHistory(f.seen, 0, 0)
	if fault, found := f.policy.Fault(); found {
		return out, fault
	}
	for len(matches) > 0 {
		if err := cmp.Or(ctx.Err(), f.resize()); err != nil {
			return out, err
		}
		out.applied[f.decision.Applied] = true
		next := sizing.Earliest(matches[0].Start, sizing.Earliest(f.decision.Review, f.ends.first()))
		if !f.seen.Time.Before(line.from) {
			out.count(line, f, next)
		}
		f.advance(next)
		for ; len(matches) > 0 && !matches[0].Start.After(next); matches = matches[1:] {
			if f.allocate(matches[0]) {
				out.BusyHours += matches[0].Length.Hours()
				continue
			}
			out.Missed++
			out.missed[line.bin(next)]++
			if f.atMaximum() {
				out.missedAtMaximum++
			}
		}
	}
	return out, nil
}

// count adds the Fleet as it is, from its present until a time.
func (o *outcome) count(line timeline, f *fleet, until time.Time) {
	spare, lasts := float64(f.ready+f.starting), until.Sub(f.seen.Time)
	o.SpareHours += spare * lasts.Hours()
	line.add(o.spare, spare, f.seen.Time, until)
	line.add(o.busy, float64(len(f.ends)), f.seen.Time, until)
	if f.atMaximum() {
		o.atMaximum += lasts
	}
	if f.decision.Applied == "" {
		o.undecided += lasts
	}
}

func (f *fleet) atMaximum() bool { return f.decision.Max > 0 && f.decision.Replicas == f.decision.Max }

// advance lets servers get Ready and matches end.
func (f *fleet) advance(now time.Time) {
	f.seen.Time = now
	for ; len(f.batches) > 0 && !f.batches[0].readyAt.After(now); f.batches = f.batches[1:] {
		f.ready, f.starting, f.seen.StartTime = f.ready+f.batches[0].count, f.starting-f.batches[0].count, f.startTime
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
	f.decision = decision
	if err == nil {
		f.resource.Spec.Replicas = new(decision.Replicas)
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
	for f.ready+f.starting > spare {
		newest := &f.batches[len(f.batches)-1]
		removed := min(newest.count, f.ready+f.starting-spare)
		if newest.count, f.starting = newest.count-removed, f.starting-removed; newest.count == 0 {
			f.batches = f.batches[:len(f.batches)-1]
		}
	}
	if lacking := spare - f.ready - f.starting; lacking > 0 {
		f.batches, f.starting = append(f.batches, batch{f.seen.Time.Add(f.startTime), lacking}), f.starting+lacking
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
