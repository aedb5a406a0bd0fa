package federation

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/policy"
)

const (
	firstPause = 50 * time.Millisecond
	// reconnectWait is how long a request with nowhere to go waits for a connection to come back.
	reconnectWait = 2 * time.Second
)

// searchInRounds goes through the plan, and again for as long as the search asks to.
func (c *call) searchInRounds(ctx context.Context) (*attempt, error) {
	pauses := sync.OnceValue(newPauses)
	for again := true; again && ctx.Err() == nil && !c.search.Refused(); {
		table, plan := c.usePlan()
		round := search.Round{Tries: c.tries(table), Plan: targetsOf(table, c.slots.heldFirst(table, plan.Steps))}
		won, next, err := c.runRound(ctx, table, round)
		switch {
		case won != nil || err != nil:
			return won, err
		case next == search.AwaitConnection:
			again = awaitConnection(ctx, table, plan)
		case next == search.Retry:
			again = c.sender.retries.Spend(time.Now())
			if again {
				sleep(ctx, pauses().NextBackOff())
			}
		default:
			again = false
		}
	}
	return nil, nil
}

// runRound does what the search says until a server is won or the round ends, and returns what is to follow.
func (c *call) runRound(ctx context.Context, table *peers.Table, round search.Round) (won *attempt, next search.Kind, err error) {
	round.Holders, round.Silence = c.findHolders(ctx, table)
	c.dropStaleProbes()
	defer c.probes.endRound()
	c.search.Begin(round)
	var checks checks
	defer checks.stop()
	for won == nil && ctx.Err() == nil {
		if c.keyLost {
			c.keyLost = false
			return c.runRound(ctx, table, round)
		}
		action := c.search.Next()
		if action.Kind == search.Stop || action.Kind == search.Retry || action.Kind == search.AwaitConnection {
			return nil, action.Kind, nil
		}
		switch route := &table.Routes[action.Target.Index]; action.Kind {
		case search.Replay:
			if err := checkTargets(ctx, route); err != nil {
				return nil, search.Stop, err
			}
			won = c.ask(ctx, route, action)
		case search.Claim:
			won = c.ask(ctx, route, action)
		case search.Probe:
			c.readProbe(ctx, table, action)
		case search.Skip:
			c.skip(route)
		case search.StartChecks:
			checks.start(ctx, liveRoutes(table, action.Rest), func(route *peers.Route) *peerv1.CheckRequest {
				return c.checkRequest(route, c.request.GetAllocation().GetGameServerSelectors())
			})
		case search.ReadCheck, search.AwaitCheck:
			c.readCheck(ctx, route, checks.of[route], action.Kind == search.AwaitCheck)
		}
	}
	return won, search.Stop, nil
}

// findHolders lists the clusters that hold the request's key, and says which other may.
func (c *call) findHolders(ctx context.Context, table *peers.Table) (targets []search.Target, silence string) {
	if !c.keyed() {
		return nil, ""
	}
	for i := range table.Routes {
		if err := table.Routes[i].AwaitKeys(ctx, c.subject); err != nil {
			silence = silenceOf(&table.Routes[i], err)
		}
	}
	var reported []holder
	if checkAll := c.request.GetCheckAllClusters(); (checkAll || c.tookOver) && !c.checkedAll {
		var unanswered string
		reported, unanswered = askForKey(ctx, c.key, table.Routes, checkAll)
		if checkAll {
			silence = cmp.Or(unanswered, silence)
		}
		c.checkedAll = silence == "" && len(reported) == 0
	}
	for _, h := range c.finder.holders(c.key, table.Routes, reported) {
		targets = append(targets, search.Target{Cluster: table.Routes[h.Where].Cluster, Index: h.Where})
	}
	if len(targets) > 1 {
		c.sender.metrics.splitKeys.Add(ctx, 1)
	}
	return targets, silence
}

// askOnce tries one cluster, or returns nil if it is down or too busy. A replay takes no slot, as its server is already claimed.
func (c *call) askOnce(ctx context.Context, route *peers.Route, action search.Action) *attempt {
	endpoints, place := route.Usable(time.Now()), route.Place()
	if len(endpoints) == 0 {
		c.skip(route)
		return nil
	}
	var last *attempt
	if action.Kind == search.Replay {
		last = c.askEach(ctx, route, endpoints, action)
		c.slots.hear(place, last.answer.ClaimResponse)
	} else if slot := c.slots.take(ctx, place); slot != nil {
		last = c.askEach(ctx, route, endpoints, action)
		c.slots.leave(place, slot, last.answer.ClaimResponse)
	} else {
		c.search.Busy(route.Cluster, endpoints[0].Address)
		return nil
	}
	return last
}

// askEach tries a cluster's endpoints until one answers, and returns the last attempt.
func (c *call) askEach(ctx context.Context, route *peers.Route, endpoints []*peers.Endpoint, action search.Action) (sent *attempt) {
	for i, endpoint := range endpoints {
		last := i == len(endpoints)-1
		sent = c.sender.send(ctx, route, endpoint, action, action.HasFallback() || !last)
		if sent.answer.GetLoading() != nil {
			break
		}
		c.record(sent)
		if last || !sent.result.Again || ctx.Err() != nil {
			break
		}
		if sent.result.Reached {
			allowed := c.sender.retries.Spend(time.Now())
			if !allowed {
				break
			}
		}
	}
	return sent
}

func (c *call) record(a *attempt) {
	c.search.Record(a.route.Cluster, a.endpoint.Address, a.result, a.took)
	c.finder.learn(c.key, a)
}

func (c *call) skip(route *peers.Route) {
	address, why := "", "it was down a moment ago"
	endpoint, fault := route.Best(time.Now())
	if endpoint != nil {
		address = endpoint.Address
	}
	if fault != nil {
		why = peers.Clip(fault.String())
	}
	c.search.Skipped(route.Cluster, address, why)
}

// readCheck records a cluster as full if its check says so. asked is nil for one that could not be checked.
func (c *call) readCheck(ctx context.Context, route *peers.Route, asked *check, wait bool) {
	if asked == nil {
		return
	}
	if wait {
		await(ctx, asked.done)
	}
	if isClosed(asked.done) && asked.err == nil && !asked.reply.GetMatches() && asked.reply.GetHolding() == nil {
		asked.endpoint.NoteFull(peers.Want{Namespace: route.Namespace, Selectors: c.selectors}, asked.capacity, time.Now())
		c.search.Record(route.Cluster, asked.endpoint.Address, search.Result{Outcome: billetv1.Outcome_FULL, Reached: true}, asked.took)
		c.sender.metrics.countAttempt(ctx, route.Cluster, billetv1.Outcome_FULL, asked.took)
	}
}

// awaitConnection reports whether one of the plan's unreachable clusters came back within a moment.
func awaitConnection(ctx context.Context, table *peers.Table, plan policy.Plan) bool {
	ctx, cancel := context.WithTimeout(ctx, reconnectWait)
	defer cancel()
	for hopeful := true; hopeful; {
		sleep(ctx, firstPause)
		if ctx.Err() != nil {
			return false
		}
		hopeful = false
		for _, step := range plan.Steps {
			_, fault := table.Routes[step.Index].Best(time.Now())
			if fault == nil || fault.Reason == peers.Failing {
				return true
			}
			hopeful = hopeful || fault.Reason == peers.Unreachable
		}
	}
	return false
}

func newPauses() backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstPause), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
}

// sleep ends early if ctx does.
func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
