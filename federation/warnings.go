package federation

import (
	"iter"
	"slices"
	"strings"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/advice"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/joining"
	"github.com/billet-project/billet/policy"
)

// doubts tells of what looks like a mistake in the request. won is nil unless it was given a server.
func (p *planner) doubts(table *peers.Table, won *attempt, explaining bool) []string {
	var served string
	var misled peers.Misled
	if won != nil {
		served = won.answer.GetServer().GetMetadata().GetLabels()[agonesv1.FleetLabel]
	} else {
		misled = table.Misled()
	}
	clusters := clustersOf(table.Routes, misled, func(namespace string) bool {
		return p.planning.Targets == nil || p.planning.Targets.Allow(namespace)
	})
	var labels []string
	if won == nil {
		labels = advice.Labels(p.request.GetAllocation().GetGameServerSelectors(), clusters)
	}
	return slices.Concat(
		advice.Fleets(p.request.GetAllocation().GetGameServerSelectors(), served, clusters),
		labels,
		advice.Rooms(p.request.GetAllocation(), won == nil, clusters),
		advice.StatelessRejoin(p.request),
		advice.Regions(p.request, table.Table, explaining),
		advice.Unmeasured(p.request),
	)
}

// clustersOf yields what is known of each cluster in which the caller may claim, whether or not this request can use it.
func clustersOf(routes []peers.Route, misled peers.Misled, allows func(namespace string) bool) iter.Seq[advice.Cluster] {
	return func(yield func(advice.Cluster) bool) {
		now := time.Now()
		for i := range routes {
			route := &routes[i]
			if !allows(route.Namespace) {
				continue
			}
			endpoint, fault := route.Best(now)
			known := advice.Cluster{Name: route.Cluster, Stale: fault != nil || misled[route.Name] != ""}
			if endpoint != nil {
				known.Fleets, known.Capacity = endpoint.Cluster().Fleets(route.Namespace), endpoint.Cluster().Capacity(route.Namespace)
			}
			if !yield(known) {
				return
			}
		}
	}
}

// replyWarnings puts the cluster's own first, since the Agones API has room for only a few.
func (c *call) replyWarnings(won *attempt) []string {
	table := c.table()
	var unsearched []string
	if c.mayHaveMissedARejoin(won) {
		_, plan := c.plan()
		unsearched = advice.Unsearched(table.Table, plan)
	}
	var elsewhere []string
	if why := table.LatelyMisled(won.route); why != "" {
		elsewhere = []string{why}
	}
	return slices.Concat(won.answer.GetWarnings(), elsewhere, c.search.Unheard(), unsearched, c.doubts(table, won, false))
}

// maxWrongPolicies bounds those that are warned of. An error's message repeats them, and gRPC carries that in a header.
const maxWrongPolicies = 2

// wrongPolicies warns of the steps of a plan that lead to another cluster than they name.
func wrongPolicies(table *peers.Table, plan policy.Plan) (warnings []string) {
	misled := table.Misled()
	for _, step := range plan.Steps {
		if why := misled[table.Routes[step.Index].Name]; why != "" && len(warnings) < maxWrongPolicies {
			warnings = append(warnings, why)
		}
	}
	return warnings
}

// mayHaveMissedARejoin reports whether a request with selectorsFirst was served by a selector after one that looks for a player's match.
func (c *call) mayHaveMissedARejoin(won *attempt) bool {
	selectors := c.request.GetAllocation().GetGameServerSelectors()
	if !c.request.GetSelectorsFirst() || len(selectors) < 2 || won.result.HoldsKey {
		return false
	}
	used := len(selectors) - 1
	if won.try != nil {
		used = won.try.Selector
	}
	return slices.ContainsFunc(selectors[:used], joining.IsRejoin)
}

// failureWarnings says what may lie behind a search that found nothing.
func (p *planner) failureWarnings(reason billetv1.Failure_Reason, table *peers.Table, plan policy.Plan) []string {
	switch reason {
	case billetv1.Failure_NO_SERVER, billetv1.Failure_CLUSTERS_UNAVAILABLE, billetv1.Failure_NO_USABLE_POLICY:
		return slices.Concat(p.doubts(table, nil, false), advice.Drained(p.request, table.Table, plan), wrongPolicies(table, plan))
	}
	return nil
}

// withWarnings repeats them in an error's message, which is all that Agones clients see.
func withWarnings(message string, warnings []string) string {
	if len(warnings) == 0 {
		return message
	}
	return message + " [" + strings.Join(warnings, "] [") + "]"
}
