package federation

import (
	"context"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/federation/internal/waiting"
	"github.com/billet-project/billet/internal/admission"
	"github.com/billet-project/billet/policy"
)

// lastLook is kept at the end of a deadline, beside the round trips, to ask every cluster once more.
const lastLook = 200 * time.Millisecond

// wait stands in line for a server, if the request asks to. It returns neither server nor error
// when the time is up or the line is full, and the usual search then has the last word.
func (f *Federation) wait(ctx context.Context, c *call) (*attempt, error) {
	if c.request.GetWait().AsDuration() <= 0 {
		return nil, nil
	}
	table, plan := c.usePlan()
	overCap := slices.ContainsFunc(plan.LeftOut, func(out policy.LeftOut) bool { return out.Cause == policy.OverCap })
	if len(plan.Steps) == 0 && !overCap {
		return nil, nil
	}
	won, _, err := c.runRound(ctx, table, search.Round{Turn: true, Tries: c.leadingJoins(c.tries(table))}) // it takes no Ready server
	if won != nil || err != nil || c.search.KeyHeld() || c.search.Refused() || c.search.Pinned() {
		return won, err
	}
	waiter := f.waiters.Join(c.client, proto.Size(c.request), func() []waiting.Opening { return openings(c) })
	if waiter == nil {
		c.lineFull = true
		return nil, nil
	}
	f.countWaiting(c)
	c.leaveLine = func() func() {
		waiter.StepAside()
		f.demand.Forget(c.asDemand())
		return func() { f.countWaiting(c) }
	}
	defer func() { c.leaveLine = nil }()
	f.inFlight.Add(-1)
	defer f.inFlight.Add(1)
	defer c.search.ForgetStale() // after Leave, when the line no longer reads the search
	defer waiter.Leave()
	for _, route := range table.Routes {
		if route.IsLocal() {
			defer f.local.Follow(route.Namespace, f.waiters.Wake)()
		}
	}
	return f.takeTurns(ctx, c, waiter, waitEnd(ctx, c.planner, table))
}

func (f *Federation) takeTurns(ctx context.Context, c *call, waiter *waiting.Waiter, end time.Time) (*attempt, error) {
	inLine, stop := context.WithDeadline(ctx, end)
	defer stop()
	pauses, draining := newPauses(), f.draining
	for !c.search.Refused() && !c.search.Pinned() {
		select {
		case <-inLine.Done():
			return nil, nil
		case <-draining:
			draining = nil
			if len(f.group.PreferredOwners(c.subject)) == 0 {
				continue
			}
			if c.search.AnyExcluded() { // another replica would not know to leave those clusters alone
				return nil, nil
			}
			return nil, c.fail(ctx, billetv1.Failure_NOT_READY, "this replica is stopping, so another must take over the wait")
		case place := <-waiter.Turns():
			if result, _ := c.search.Result(place.Cluster); result.Overloaded() && !c.slots.queueAt(inLine, place) {
				sleep(inLine, admission.ShortestPause)
				waiter.Rest()
				continue
			}
			table, plan := c.usePlan()
			steps := stepsFrom(place, c, table, plan)
			won, _, err := c.runRound(ctx, table, search.Round{Turn: true, Tries: c.tries(table), Plan: targetsOf(table, steps)})
			if c.slots.release(); won != nil || err != nil {
				return won, err
			}
			if result, _ := c.search.Result(place.Cluster); !result.Full() || len(steps) == 0 || c.search.KeyHeld() {
				sleep(inLine, pauses.NextBackOff())
			}
			waiter.Rest()
		}
	}
	return nil, nil
}

// stepsFrom returns the plan from the place of a turn on, or nothing if the plan has lost that place.
func stepsFrom(place peers.Place, c *call, table *peers.Table, plan policy.Plan) []policy.Step {
	i := slices.IndexFunc(plan.Steps, func(step policy.Step) bool { return table.Routes[step.Index].Place() == place })
	if i < 0 || c.search.Excluded(place.Cluster) {
		return nil
	}
	return plan.Steps[i:]
}

func waitEnd(ctx context.Context, p *planner, table *peers.Table) time.Time {
	var slowest time.Duration
	for _, route := range table.Routes {
		for _, endpoint := range route.Endpoints {
			slowest = max(slowest, endpoint.View().RoundTrip)
		}
	}
	deadline, _ := ctx.Deadline()
	latest := deadline.Add(-min(lastLook+2*slowest, time.Until(deadline)/2))
	if asked := p.began.Add(p.request.GetWait().AsDuration()); asked.Before(latest) {
		return asked
	}
	return latest
}

// openings lists the clusters that look to have room, but for those that must not be asked again.
// Any that has failed this request goes last. If the key has come to hold a server, that is the only opening.
func openings(c *call) []waiting.Opening {
	table, plan := c.plan()
	if c.keyed() {
		if holders := c.finder.holders(c.key, table.Routes, nil); len(holders) > 0 {
			return []waiting.Opening{{Place: table.Routes[holders[0].Where].Place(), Room: math.MaxInt}}
		}
	}
	var likely, doubtful []waiting.Opening
	for _, step := range plan.Steps {
		route := &table.Routes[step.Index]
		opening := waiting.Opening{Place: route.Place(), Room: step.Room}
		switch result, asked := c.search.Result(route.Cluster); {
		case step.Outlook != policy.Open || c.search.Excluded(route.Cluster):
		case asked && !result.Full():
			doubtful = append(doubtful, opening)
		default:
			likely = append(likely, opening)
		}
	}
	return append(likely, doubtful...)
}
