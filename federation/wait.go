package federation

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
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
	// "Full" goes out of date. This runs after Leave, when the queue no longer reads the verdicts.
	defer maps.DeleteFunc(c.verdicts, func(_ string, v verdict) bool { return v.outcome == billetv1.Outcome_FULL })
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
			if draining = nil; len(c.group.Ahead(c.namespace)) > 0 {
				c.refusal = errHandOver
			}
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
func (c *call) openings() []queue.Opening {
	var openings []queue.Opening
	table, plan := c.plan()
	for _, step := range plan.Steps {
		route := &table.Routes[step.Index]
		if step.Outlook == policy.Open && !c.verdicts[route.Cluster].closesDoor() {
			openings = append(openings, queue.Opening{Place: place(route), Room: step.Room})
		}
	}
	return openings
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
		if route := &table.Routes[step.Index]; place(route) == at {
			others := i+1 < len(plan.Steps) && plan.Steps[i+1].Outlook == policy.Open
			won = c.ask(ctx, route, fresh, others)
			return won, c.verdicts[route.Cluster].outcome != billetv1.Outcome_FULL
		}
	}
	return nil, false
}

func place(route *routes.Route) queue.Place {
	return queue.Place{Cluster: route.Cluster, Namespace: route.Namespace}
}
