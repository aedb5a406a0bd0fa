package federation

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
	"google.golang.org/grpc/codes"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/link"
	"github.com/billet-project/billet/federation/internal/routes"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/policy"
)

const (
	maxRounds  = 4
	firstPause = 50 * time.Millisecond
	// reconnectWait is how long a request with nowhere to go waits for a link to come back.
	reconnectWait = 2 * time.Second
)

// call is one request on its way through the clusters.
type call struct {
	*Federation
	request   *billetv1.AllocateRequest
	namespace string
	began     time.Time
	planning  policy.Request
	targets   access.Targets
	// selectors is a hash of what the request looks for.
	selectors uint64
	// key and digest are zero for a request without a key.
	key, digest claim.ID
	// local is the table of a request that uses no policies.
	local *routes.Table

	verdicts map[string]verdict
	attempts []*billetv1.Attempt
	// unanswered are the keyed attempts with an unknown outcome, whose fate depends on how the call ends.
	unanswered []sent
	// mayHaveAllocated is set by any unknown outcome, at stock Agones too.
	mayHaveAllocated bool
	// tookOver means that another replica had this call first, and may have claimed for it.
	tookOver bool
	// checkedAll is set once every cluster has been asked for the key.
	checkedAll bool
	// keyCluster is set while a cluster is known to hold the key.
	keyCluster string
	// refusal ends the call: no other cluster may be asked.
	refusal error
}

// verdict is where one cluster stands for this call.
type verdict struct {
	outcome billetv1.Outcome
	refusal billetv1.Failure_Reason
	message string
	// reached means that the cluster was really asked. again means that asking once more is safe and may help.
	reached, again bool
}

// win is a server, not yet passed on.
type win struct {
	sent
	reply *peerv1.ClaimResponse
}

// allocate is the story of one request. Once it returns a server, the caller counts as told.
func (f *Federation) allocate(caller context.Context, request *billetv1.AllocateRequest, unknownBefore bool) (*billetv1.AllocateResponse, error) {
	c, err := f.newCall(caller, request)
	if err != nil {
		return nil, err
	}
	c.mayHaveAllocated, c.tookOver = unknownBefore, unknownBefore
	defer f.inFlight.Add(-1)
	if f.inFlight.Add(1) > int64(f.options.MaxInFlight) {
		return nil, c.fail(codes.Unavailable, billetv1.Failure_OVERLOADED,
			"the allocator is overloaded: %d requests are in progress; retry after a pause", f.options.MaxInFlight)
	}
	f.retries.Earn()
	ctx, cancel := within(caller, f.options.TotalTimeout+request.GetWait().AsDuration())
	defer cancel()
	unlock, locked := f.keys.lock(ctx, c.key)
	if !locked {
		c.mayHaveAllocated = true
		return nil, c.fail(endCode(ctx), billetv1.Failure_KEY_UNREACHABLE, "another request with this key is still in progress; retry with the same key")
	}
	defer unlock()

	won := c.wait(ctx)
	if won == nil {
		won = c.search(ctx)
	}
	if won != nil && caller.Err() != nil {
		c.abandon(won)
		won = nil
	}
	c.settleUnanswered(won)
	if won == nil {
		return nil, c.failure(ctx)
	}
	return c.answer(won), nil
}

func (f *Federation) newCall(ctx context.Context, request *billetv1.AllocateRequest) (*call, error) {
	c := &call{
		Federation: f, request: request, namespace: request.GetAllocation().GetNamespace(), began: time.Now(),
		planning: policy.Request{Allocate: request, Seed: rand.Uint64()}, verdicts: map[string]verdict{},
		selectors: hashSelectors(request.GetAllocation()), targets: access.TargetsOf(ctx),
	}
	if c.targets != nil {
		c.planning.MayLandIn = c.targets.Allow
	}
	if request.GetKey() != "" {
		c.key, c.digest = keys.Digest(c.namespace, request.GetKey()), requestDigest(request)
		c.planning.Seed = binary.BigEndian.Uint64(c.key[:])
	}
	if !request.GetAllocation().GetMultiClusterSetting().GetEnabled() {
		c.local, c.planning.Allocate = f.directory.Local(f.name, c.namespace), &billetv1.AllocateRequest{Allocation: request.GetAllocation()}
		return c, nil
	}
	var err error
	if c.planning.Policies, err = policySelector(request); err != nil {
		return nil, refuse(codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, "policySelector: %v", err)
	}
	return c, nil
}

// plan orders the clusters by the policies and the news of this moment.
func (c *call) plan() (*routes.Table, policy.Plan) {
	table := c.local
	if table == nil {
		table = c.table(c.namespace)
	}
	now := time.Now()
	return table, table.Plan(c.planningAt(now), table.Observe(c.selectors, now))
}

func (c *call) planningAt(now time.Time) policy.Request {
	planning := c.planning
	if c.request.GetWait() != nil {
		planning.Waited = now.Sub(c.began)
	}
	return planning
}

var noPolicies = &routes.Table{Table: policy.NewTable(nil, "")}

func (f *Federation) table(namespace string) *routes.Table {
	if tables, _ := f.directory.Tables(); tables[namespace] != nil {
		return tables[namespace]
	}
	return noPolicies
}

// search goes through the plan, and again after a pause while a cluster's failure may pass.
func (c *call) search(ctx context.Context) *win {
	var pauses backoff.BackOff
	for round := 1; c.refusal == nil && ctx.Err() == nil; round++ {
		table, plan := c.plan()
		won, held := c.replay(ctx, table)
		if !held {
			won = c.askInOrder(ctx, table, plan)
		}
		if won != nil || c.refusal != nil || round == maxRounds {
			return won
		}
		if pauses == nil {
			pauses = newPauses()
		}
		switch {
		case !c.any(func(v verdict) bool { return v.reached }):
			if held || round > 1 || !c.awaitLink(ctx, table, plan) {
				return nil
			}
		case !c.any(func(v verdict) bool { return v.again }), !c.retries.Spend(time.Now()), !sleep(ctx, pauses.NextBackOff()):
			return nil
		}
	}
	return nil
}

// askInOrder asks each cluster of the plan that has not yet given its last word.
func (c *call) askInOrder(ctx context.Context, table *routes.Table, plan policy.Plan) *win {
	steps := plan.Steps
	if len(c.verdicts) > 0 {
		steps = slices.DeleteFunc(slices.Clone(steps), func(step policy.Step) bool {
			v := c.verdicts[table.Routes[step.Index].Cluster]
			return v.reached && !v.again
		})
	}
	var checks *survey
	defer func() { checks.stop() }()
	for i, step := range steps {
		route, rest := &table.Routes[step.Index], steps[i+1:]
		someFull := c.any(func(v verdict) bool { return v.outcome == billetv1.Outcome_FULL })
		switch {
		case ctx.Err() != nil || c.refusal != nil || c.keyCluster != "":
			return nil
		case step.Outlook == policy.Broken, step.Outlook == policy.Down && someFull && !route.Hopeful():
			c.skip(route) // when no live cluster has answered, even those set aside are tried
			continue
		case checks.foundFull(ctx, c, route, step.Outlook):
			continue
		case checks == nil && (someFull || step.Outlook == policy.LooksFull):
			checks = c.startSurvey(ctx, table, rest)
		}
		if won := c.ask(ctx, route, fresh, len(rest) > 0 && rest[0].Outlook == policy.Open); won != nil {
			return won
		}
	}
	return nil
}

// awaitLink reports whether one of the plan's unreachable clusters came back within a moment.
func (c *call) awaitLink(ctx context.Context, table *routes.Table, plan policy.Plan) bool {
	ctx, cancel := context.WithTimeout(ctx, reconnectWait)
	defer cancel()
	for hopeful := true; hopeful && sleep(ctx, firstPause); {
		hopeful = false
		for _, step := range plan.Steps {
			_, fault := table.Routes[step.Index].Best(time.Now())
			if fault == nil || fault.Reason == routes.Failing {
				return true
			}
			hopeful = hopeful || fault.Reason == link.Unreachable
		}
	}
	return false
}

func (c *call) answer(won *win) *billetv1.AllocateResponse {
	server := won.reply.GetServer()
	server.Source = source(won.door)
	if c.key != (claim.ID{}) && !won.stock {
		c.keys.remember(c.key, place(won.route), won.holding())
	}
	return &billetv1.AllocateResponse{
		Server: server, Cluster: won.route.Cluster, Replayed: won.reply.GetReplayed() != nil,
		Attempts: c.attempts, Warnings: won.reply.GetWarnings(),
	}
}

// source is as Agones clients expect it.
func source(door *routes.Door) string { return cmp.Or(door.Endpoint, "local") }

func (c *call) any(holds func(verdict) bool) bool {
	for _, v := range c.verdicts {
		if holds(v) {
			return true
		}
	}
	return false
}

func newPauses() backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstPause), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
}

// sleep reports whether the pause ended before ctx did.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}
