package federation

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
)

// call carries out one request: the planner orders the clusters, the search decides what to ask next, and the sender asks.
type call struct {
	*planner
	search search.Search
	sender sender
	slots  slots
	probes probes
	finder *keyFinder
	used   usedPlan
	// subject is what the replica that serves the request owns.
	subject string
	// lineFull means that the request could not wait for a server, as it asked to.
	lineFull bool
	// tookOver means that another replica had the request first, and may have claimed for it.
	tookOver bool
	// checkedAll is set once every cluster has said that it does not hold the key.
	checkedAll bool
	// lost says what became of each server that was claimed and did not acknowledge.
	lost []string
	// keyLost means that the key has just lost the server that the request was waiting for.
	keyLost bool
	// leaveLine is set while the request stands in line. It lets those behind it pass, until back is called.
	leaveLine func() (back func())
}

// allocate is the story of one request. Once it returns a server, the caller counts as told.
func (f *Federation) allocate(
	caller context.Context, request *billetv1.AllocateRequest, tookOver bool,
) (*billetv1.AllocateResponse, error) {
	p, err := f.newPlanner(caller, request)
	if err != nil {
		return nil, err
	}
	c := &call{planner: p, sender: sender{senderConfig: &f.sending, planner: p}, finder: &f.finder, tookOver: tookOver}
	c.slots, c.subject = slots{queues: f.slots, client: p.client}, f.group.Subject(p.namespace, request.GetKey())
	defer c.slots.release()
	defer c.probes.stop()
	c.search.MayHaveAllocated = tookOver
	f.inFlight.Add(1)
	defer f.inFlight.Add(-1)
	f.sending.retries.Earn()
	ctx, cancel := within(caller, f.options.TotalTimeout+p.timeToLoad()+request.GetWait().AsDuration())
	defer cancel()
	if p.keyed() {
		unlock, err := f.keyLocks.Lock(ctx, p.key)
		if err != nil {
			c.search.MayHaveAllocated = true
			return nil, c.fail(ctx, billetv1.Failure_KEY_UNREACHABLE, "another request with this key is still in progress; retry with the same key")
		}
		defer unlock()
	}

	listed := p.listPlayersMatches(ctx)
	defer listed.stop()
	won, err := f.wait(ctx, c)
	if won == nil && err == nil {
		won, err = c.searchInRounds(ctx)
	}
	if won == nil && err == nil && c.search.Overloaded() {
		ctx, cancel = within(caller, queueLimit(caller))
		defer cancel()
		won, err = c.searchFromQueue(ctx, f.options.TotalTimeout+p.timeToLoad())
	}
	c.warnOfNoRoom(ctx, listed, won)
	if won != nil && caller.Err() != nil {
		c.search.MayHaveAllocated = true
		c.sender.noteUnanswered(won)
		won = nil
	}
	c.sender.finish(won)
	if won == nil && err == nil {
		err = c.failure(ctx)
	}
	f.countDemand(c, won, err)
	c.logPlan(caller, won)
	if err != nil {
		return nil, err
	}
	return c.answer(won), nil
}

func (c *call) answer(won *attempt) *billetv1.AllocateResponse {
	if c.keyed() && won.answer.KeepsKeys {
		c.finder.remember(c.key, won.route, won.hold())
	}
	server := won.answer.GetServer()
	server.Source = source(won.endpoint)
	won.answer.Warnings = append(won.answer.Warnings, c.leftOut(won)...)
	return &billetv1.AllocateResponse{
		Server: server, Cluster: won.route.Cluster, Replayed: won.result.HoldsKey, PassedOver: c.passedOver(won),
		Attempts: c.search.Attempts, Warnings: c.replyWarnings(won),
	}
}

func (c *call) failure(ctx context.Context) error {
	table, plan := c.plan()
	reason, message := c.search.Failure(targetsOf(table, plan.Steps))
	switch {
	case reason == billetv1.Failure_NO_USABLE_POLICY:
		reason, message = c.whyNoPolicy(table, plan)
	case reason == billetv1.Failure_CLUSTERS_UNAVAILABLE && len(plan.Steps) == 1:
		// Its only cluster was tried although it is down, and a timeout does not say why.
		if _, fault := table.Routes[plan.Steps[0].Index].Best(time.Now()); fault != nil && fault.Reason == peers.APIServerDown {
			message += ": " + fault.String()
		}
	case reason == billetv1.Failure_NO_SERVER && c.lineFull:
		reason, message = billetv1.Failure_OVERLOADED, "too many of this caller's requests are waiting for a server; retry after a pause"
	case reason == billetv1.Failure_NO_SERVER && c.request.GetServerName() != "":
		message = c.whyNotNamed()
	}
	return c.fail(ctx, reason, message+c.describeLost(), c.failureWarnings(reason, table, plan)...)
}

func (c *call) fail(ctx context.Context, reason billetv1.Failure_Reason, message string, warnings ...string) error {
	failure := &billetv1.Failure{Reason: reason, Attempts: c.search.Attempts, MayHaveAllocated: c.search.MayHaveAllocated, Warnings: warnings}
	if reason == billetv1.Failure_OVERLOADED && c.slots.retryAfter > 0 {
		failure.RetryAfter = durationpb.New(c.slots.retryAfter)
	}
	return fail(ctx, failure, withWarnings(message, warnings))
}

// source is as Agones clients expect it.
func source(endpoint *peers.Endpoint) string { return cmp.Or(endpoint.Address, "local") }
