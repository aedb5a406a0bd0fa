package federation

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/link"
	"github.com/billet-project/billet/federation/internal/routes"
)

const (
	// clockSlack covers the error in our estimate of the other side's clock.
	clockSlack = time.Second
	// maxAttemptsShown bounds a reply's list of attempts. A long wait drops the oldest.
	maxAttemptsShown = 64
	maxMessageLength = 300
)

// purpose says whether an attempt may claim a new server.
type purpose bool

const (
	fresh      purpose = false
	replayOnly purpose = true
)

// sent is an attempt that went out.
type sent struct {
	route   *routes.Route
	door    *routes.Door
	request *peerv1.ClaimRequest
	stock   bool
}

// ask tries one cluster, through each of its doors until one answers. others says that a cluster is next in line.
func (c *call) ask(ctx context.Context, route *routes.Route, why purpose, others bool) *win {
	doors := usableDoors(route)
	if len(doors) == 0 {
		c.skip(route)
	}
	for i, door := range doors {
		won, v := c.attempt(ctx, route, door, why, others || i+1 < len(doors))
		if won != nil || !v.again || ctx.Err() != nil || v.reached && i+1 < len(doors) && !c.retries.Spend(time.Now()) {
			return won
		}
	}
	return nil
}

// usableDoors returns a route's healthy doors or, if there are none, those that are at least connected.
func usableDoors(route *routes.Route) []*routes.Door {
	var healthy, setAside []*routes.Door
	for _, door := range route.Doors {
		if door.View().Phase == link.Down {
			continue
		}
		if _, aside := door.SetAside(time.Now()); aside {
			setAside = append(setAside, door)
		} else {
			healthy = append(healthy, door)
		}
	}
	if len(healthy) == 0 {
		return setAside
	}
	return healthy
}

// attempt sends one claim, and records how it ended.
func (c *call) attempt(ctx context.Context, route *routes.Route, door *routes.Door, why purpose, others bool) (*win, verdict) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, c.timeout(ctx, route, others))
	defer cancel()
	ctx, endSpan := startAttemptSpan(ctx, route.Cluster, door.Endpoint)

	view, capacity := door.Settled(ctx), door.Capacity(route.Namespace)
	out := sent{route: route, door: door, stock: view.Stock, request: c.claimRequest(ctx, route, view, why)}
	reply, reached := door.Claim(ctx, out.request)
	out.stock = out.stock && door.View().Stock

	v := verdict{outcome: reply.GetOutcome(), refusal: reply.GetRefusal(), message: reply.GetMessage(), reached: reached}
	switch {
	case v.outcome == billetv1.Outcome_ALLOCATED && reply.GetServer() != nil:
	case v.outcome == billetv1.Outcome_FULL && why == replayOnly:
		v.message = "the key no longer holds a server there"
	case v.outcome == billetv1.Outcome_FULL:
		door.NoteFull(routes.Want{Namespace: route.Namespace, Selectors: c.selectors}, capacity, time.Now())
	case v.outcome == billetv1.Outcome_NOT_DONE:
		v.again = v.refusal == billetv1.Failure_REASON_UNSPECIFIED || v.refusal == billetv1.Failure_NOT_READY
	default:
		// Stock Agones cannot take the first server back, so a second try there could only take another.
		v.outcome, v.again = billetv1.Outcome_UNKNOWN, !view.Stock && !door.View().Stock
		c.noteUnanswered(out)
	}
	c.record(route, door.Endpoint, v, time.Since(began))
	c.metrics.countAttempt(ctx, route.Cluster, v.outcome, time.Since(began))
	endSpan(v)

	switch {
	case v.outcome == billetv1.Outcome_ALLOCATED:
		return &win{sent: out, reply: reply}, v
	case v.refusal == billetv1.Failure_KEY_MISMATCH:
		c.refusal = c.fail(codes.FailedPrecondition, v.refusal,
			"key: it already holds a server in cluster %q for a different request; repeat that request, or use a new key", route.Cluster)
	case reply.GetReplayed() != nil: // the key is held there, so no other cluster may be asked
		c.keyCluster = route.Cluster
		c.keys.remember(c.key, place(route), reply.GetReplayed())
	}
	return nil, v
}

// timeout is the policy's, cut so that whatever is next in line still has time.
func (c *call) timeout(ctx context.Context, route *routes.Route, others bool) time.Duration {
	timeout := cmp.Or(route.Timeout, c.options.AttemptTimeout)
	if deadline, _ := ctx.Deadline(); others {
		return min(timeout, time.Until(deadline)/2)
	}
	return timeout
}

// claimRequest names no policies, so the cluster that gets it never passes it on.
func (c *call) claimRequest(ctx context.Context, route *routes.Route, view *link.View, why purpose) *peerv1.ClaimRequest {
	var attempt claim.ID
	_, _ = rand.Read(attempt[:])
	deadline, _ := ctx.Deadline()
	request := &peerv1.ClaimRequest{
		Allocation: wanted(c.request.GetAllocation(), route.Namespace),
		Attempt:    attempt.Bytes(), Sender: c.name,
		SentAt: time.Now().UnixMilli(), ExpiresAt: deadline.Add(view.ClockAhead + clockSlack).UnixMilli(),
		Key: c.key.Bytes(), Request: c.digest.Bytes(), ReplayOnly: bool(why), ConfirmWithin: c.request.GetConfirmWithin(),
	}
	if c.key != (claim.ID{}) {
		for _, abandoned := range c.ledger.Abandoned(c.key) {
			request.Abandoned = append(request.Abandoned, abandoned.Bytes())
		}
	}
	return request
}

// wanted is the part of a request that says which server to claim and what to write on it.
func wanted(request *allocation.AllocationRequest, namespace string) *allocation.AllocationRequest {
	return &allocation.AllocationRequest{
		Namespace: namespace, GameServerSelectors: request.GetGameServerSelectors(), Scheduling: request.GetScheduling(),
		Priorities: request.GetPriorities(), Metadata: request.GetMetadata(), Counters: request.GetCounters(), Lists: request.GetLists(),
	}
}

// skip records why a cluster was not asked, unless an earlier round has said so.
func (c *call) skip(route *routes.Route) {
	if last, known := c.verdicts[route.Cluster]; known {
		last.again = false
		c.verdicts[route.Cluster] = last
		return
	}
	door, fault := route.Best(time.Now())
	v, endpoint := verdict{outcome: billetv1.Outcome_NOT_DONE, message: "it was down a moment ago"}, ""
	if fault != nil {
		v.message = fault.String()
	}
	if door != nil {
		endpoint = door.Endpoint
	}
	c.record(route, endpoint, v, 0)
}

func (c *call) record(route *routes.Route, endpoint string, v verdict, took time.Duration) {
	v.message = clip(v.message)
	c.verdicts[route.Cluster] = v
	if len(c.attempts) == maxAttemptsShown {
		c.attempts = slices.Delete(c.attempts, 0, 1)
	}
	c.attempts = append(c.attempts, &billetv1.Attempt{
		Cluster: route.Cluster, Endpoint: endpoint, Outcome: v.outcome, Took: durationpb.New(took), Message: v.message,
	})
}
