package federation

import (
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/demand"
	"github.com/billet-project/billet/internal/joining"
)

// asDemand is the request as the Fleets that it wants will hear of it.
func (c *call) asDemand() demand.Request {
	p := c.planner
	request := demand.Request{ID: p.planning.Seed, Choices: func() []demand.Choice {
		now := time.Now()
		return demand.Choices(p.table(), p.planningAt(now), now)
	}}
	if p.keyed() {
		// This outlives the request, so it must not hold on to it.
		finder, key, routes := c.finder, p.key, p.table().Routes
		request.HasServer = func() bool { return len(finder.holders(key, routes, nil)) > 0 }
	}
	return request
}

// countDemand counts a request that has ended, unless its key had a server already or more servers would not have helped it.
func (f *Federation) countDemand(c *call, won *attempt, err error) {
	reason := billetv1.FailureOf(err).GetReason()
	lacked := reason == billetv1.Failure_NO_SERVER || reason == billetv1.Failure_CLUSTERS_UNAVAILABLE ||
		reason == billetv1.Failure_OVERLOADED && c.lineFull
	switch {
	case c.request.GetServerName() != "": // no new server could be that one
	case won != nil && !won.result.HoldsKey && !c.wantedNoNewServer(won):
		fleet := won.answer.GetServer().GetMetadata().GetLabels()[agonesv1.FleetLabel]
		f.demand.Answer(c.asDemand(), demand.Server{Cluster: won.route.Cluster, Fleet: fleet})
	case lacked && !c.search.Pinned():
		f.demand.Answer(c.asDemand(), demand.Server{})
		f.refusals.Add(c.namespace, c.table(), c.request.GetAllocation().GetGameServerSelectors(), time.Now())
	default:
		f.demand.Forget(c.asDemand())
	}
}

// wantedNoNewServer reports whether a request is known to have joined a match that it put before any Ready server.
func (c *call) wantedNoNewServer(won *attempt) bool {
	joins := joining.Leading(c.request.GetAllocation().GetGameServerSelectors())
	if won.try != nil {
		return won.try.Selector < joins
	}
	return won.route.JoinsOnly && joins > 0
}

func (f *Federation) countWaiting(c *call) {
	if c.request.GetServerName() == "" {
		f.demand.Wait(c.asDemand())
	}
}
