package federation

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/queue"
	"github.com/billet-project/billet/federation/internal/routes"
	"github.com/billet-project/billet/policy"
)

// lastLook is kept at the end of a deadline, beside the round trips, to ask every cluster once more.
const lastLook = 200 * time.Millisecond

// wait stands in line for a server, if the request asks to. It returns nil when the time is up,
// and the usual search then has the last word.
func (c *call) wait(ctx context.Context) *win {
	if c.request.GetWait().AsDuration() <= 0 {
		return nil
	}
	table, plan := c.plan()
	overCap := slices.ContainsFunc(plan.LeftOut, func(out policy.LeftOut) bool { return out.Cause == policy.OverCap })
	if len(plan.Steps) == 0 && !overCap {
		return nil
	}
	if won, held := c.replay(ctx, table); held {
		return won
	}
	waiting, stop := context.WithDeadline(ctx, c.waitEnd(ctx, table))
	defer stop()
	ticket := c.waiters.Join(c.openings)
	if ticket == nil {
		c.refusal = c.fail(codes.Unavailable, billetv1.Failure_OVERLOADED, "too many requests are waiting; retry after a pause")
		return nil
	}
	c.inFlight.Add(-1) // the queue has its own limit
	defer c.inFlight.Add(1)
	// Answers go out of date. This runs after Leave, when the queue no longer reads the verdicts.
	defer maps.DeleteFunc(c.verdicts, func(_ string, v verdict) bool { return !v.closesDoor() })
	defer ticket.Leave()
	for _, route := range table.Routes {
		if len(route.Endpoints) == 0 {
			defer c.home.Follow(route.Namespace, c.waiters.Wake)()
		}
	}

	pauses, draining := newPauses(), c.draining
	for c.refusal == nil {
		select {
		case <-waiting.Done():
			return nil
		case <-draining:
			if draining = nil; len(c.group.Ahead(c.namespace)) == 0 {
				continue
			}
			// Another replica would not know which clusters must not be asked again.
			if !c.any(verdict.closesDoor) {
				c.refusal = c.fail(codes.Unavailable, billetv1.Failure_NOT_READY, "this replica is stopping, so another must take over the wait")
			}
			return nil
		case at := <-ticket.Turns():
			won, faulted := c.takeTurn(ctx, at)
			if won != nil {
				return won
			}
			if faulted {
				sleep(waiting, pauses.NextBackOff())
			}
			ticket.Rest()
		}
	}
	return nil
}

func (c *call) waitEnd(ctx context.Context, table *routes.Table) time.Time {
	var slowest time.Duration
	for _, route := range table.Routes {
		for _, door := range route.Doors {
			slowest = max(slowest, door.View().RoundTrip)
		}
	}
	deadline, _ := ctx.Deadline()
	latest := deadline.Add(-min(lastLook+2*slowest, time.Until(deadline)/2))
	if asked := c.began.Add(c.request.GetWait().AsDuration()); asked.Before(latest) {
		return asked
	}
	return latest
}

// openings lists the clusters that look to have room, but for those that must not be asked again.
// Any that has failed this call goes last. If the key has come to hold a server, that is the only opening.
func (c *call) openings() []queue.Opening {
	table, plan := c.plan()
	if c.key != (claim.ID{}) {
		if holders := c.holders(c.key, table.Routes); len(holders) > 0 {
			return []queue.Opening{{Place: place(holders[0].route), Room: math.MaxInt}}
		}
	}
	var openings, doubtful []queue.Opening
	for _, step := range plan.Steps {
		route := &table.Routes[step.Index]
		opening := queue.Opening{Place: place(route), Room: step.Room}
		switch v, asked := c.verdicts[route.Cluster]; {
		case step.Outlook != policy.Open || v.closesDoor():
		case asked && v.outcome != billetv1.Outcome_FULL:
			doubtful = append(doubtful, opening)
		default:
			openings = append(openings, opening)
		}
	}
	return append(openings, doubtful...)
}

func (v verdict) closesDoor() bool {
	return v.outcome == billetv1.Outcome_UNKNOWN && !v.again ||
		v.refusal == billetv1.Failure_INVALID_REQUEST || v.refusal == billetv1.Failure_NOT_ALLOWED
}

// takeTurn asks the one cluster that the queue has set aside room in.
func (c *call) takeTurn(ctx context.Context, at queue.Place) (won *win, faulted bool) {
	table, plan := c.plan()
	if won, held := c.replay(ctx, table); held {
		return won, true
	}
	for i, step := range plan.Steps {
		if route := &table.Routes[step.Index]; place(route) == at && !c.verdicts[route.Cluster].closesDoor() {
			others := i+1 < len(plan.Steps) && plan.Steps[i+1].Outlook == policy.Open
			won = c.ask(ctx, route, fresh, others)
			return won, c.verdicts[route.Cluster].outcome != billetv1.Outcome_FULL
		}
	}
	return nil, true // the plan has changed under the turn
}

func place(route *routes.Route) queue.Place {
	return queue.Place{Cluster: route.Cluster, Namespace: route.Namespace}
}
