package federation

import (
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/demand"
)

// asDemand is the request as the Fleets that it wants will hear of it.
func (p *planner) asDemand() demand.Request {
	return demand.Request{ID: p.planning.Seed, Keyed: p.keyed(), Choices: func() []demand.Choice {
		now := time.Now()
		return demand.Choices(p.table(), p.planningAt(now), now)
	}}
}

// countDemand counts a request that has ended, unless its key had a server already or it is not for lack of one that it failed.
func (f *Federation) countDemand(c *call, won *attempt, err error) {
	switch reason := billetv1.FailureOf(err).GetReason(); {
	case won != nil && !won.result.HoldsKey:
		fleet := won.answer.GetServer().GetMetadata().GetLabels()[agonesv1.FleetLabel]
		f.demand.Answer(c.asDemand(), demand.Server{Cluster: won.route.Cluster, Fleet: fleet})
	case won == nil && !c.search.KeyHeld() &&
		(reason == billetv1.Failure_NO_SERVER || reason == billetv1.Failure_CLUSTERS_UNAVAILABLE || reason == billetv1.Failure_OVERLOADED):
		f.demand.Answer(c.asDemand(), demand.Server{})
	default:
		f.demand.Forget(c.asDemand())
	}
}
