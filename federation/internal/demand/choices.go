// Package demand tells each cluster of the requests that wanted its Fleets, wherever they were served.
// An entry point's Reporter counts them. The cluster's Tally sums the reports, for its metrics and its autoscalers.
package demand

import (
	"slices"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/offers"
	"github.com/billet-project/billet/policy"
)

// maxChoices bounds how far demand is passed on.
const maxChoices = 32

// Choice is a Fleet that a request could use.
type Choice struct {
	route *peers.Route
	// selector is the place of the first selector that matches it.
	selector int
	// fleet is nil for a cluster that describes no Fleet which matches. It may still serve the request.
	fleet *peerv1.Fleet
}

func (c Choice) name() string { return c.fleet.GetTemplate().GetFleet() }

func (c Choice) isFleet() bool { return c.fleet != nil }

func (c Choice) canGrow() bool { return c.isFleet() && !c.fleet.GetAtMaximum() }

// Choices lists a request's Fleets as policy, weight, latency and its selectors order them, whatever servers they have.
// It leaves out clusters that are down or drained, and ends with the second cluster that can grow.
// With selectorsFirst, one selector's Fleets in every cluster come before the next one's.
func Choices(table *peers.Table, request policy.Request, now time.Time) []Choice {
	var choices []Choice
	selectors, growing := request.Allocate.GetAllocation().GetGameServerSelectors(), 0
	selectorsFirst := request.Allocate.GetSelectorsFirst() && len(selectors) > 1
	for _, step := range table.Plan(request, nil).Steps {
		route := &table.Routes[step.Index]
		endpoint, fault := route.Best(now)
		if fault != nil || route.JoinsOnly {
			continue
		}
		first := len(choices)
		for selector, fleet := range offers.FleetsFor(selectors, endpoint.Cluster().Fleets(route.Namespace).GetFleets()) {
			choices = append(choices, Choice{route, selector, fleet})
		}
		if len(choices) == first {
			choices = append(choices, Choice{route: route})
		}
		if slices.ContainsFunc(choices[first:], Choice.canGrow) {
			growing++
		}
		if !selectorsFirst && (growing == 2 || len(choices) >= maxChoices) {
			break
		}
	}
	if selectorsFirst {
		slices.SortStableFunc(choices, func(a, b Choice) int { return a.selector - b.selector })
	}
	return choices[:min(len(choices), maxChoices)]
}

// Server says where a request was served. The zero Server means nowhere.
type Server struct{ Cluster, Fleet string }

// outcome is what a request counts as, for one of its choices.
type outcome uint8

const (
	served outcome = iota
	spilled
	missed
	secondChoice
)

// assign counts a request that has had its answer. It was wanted at its first choice, and passes on from a Fleet
// that could neither serve it nor grow. So only the last Fleet that is needed keeps spare servers for the overflow.
func assign(choices []Choice, server Server, count func(Choice, outcome)) {
	source := slices.IndexFunc(choices, func(c Choice) bool { return c.route.Cluster == server.Cluster && c.name() == server.Fleet })
	if source < 0 {
		source = slices.IndexFunc(choices, func(c Choice) bool { return c.route.Cluster == server.Cluster })
	}
	unserved := spilled
	if server == (Server{}) {
		unserved = missed
	}
	for i, choice := range choices {
		// One selector's Fleets are equally good.
		isServed := source >= i && choices[source].route == choice.route && choices[source].selector == choice.selector
		if isServed {
			i, choice = source, choices[source]
			count(choice, served)
		} else {
			count(choice, unserved)
		}
		if isServed || choice.canGrow() {
			countSecondChoices(choice.route, choices[i+1:], count)
			return
		}
	}
}

// countSecondChoices finds where the demand would go if its Fleet could not grow, and where if its cluster were lost.
func countSecondChoices(first *peers.Route, rest []Choice, count func(Choice, outcome)) {
	var foundHere, foundElsewhere bool
	for _, choice := range rest {
		found := &foundElsewhere
		if choice.route == first {
			found = &foundHere
		}
		if !*found && choice.fleet.GetStandby() {
			count(choice, secondChoice)
		}
		*found = *found || choice.canGrow()
	}
}

// allotment gives each waiting request one Fleet, so that it starts one server.
type allotment map[fleetAt]uint32

type fleetAt struct {
	place peers.Place
	name  string
}

// allot returns the first choice that can grow or still has room. With none, the first Fleet hears of the request, and so shows its need.
func (a allotment) allot(choices []Choice) (Choice, bool) {
	i := slices.IndexFunc(choices, func(c Choice) bool {
		return c.canGrow() || a[fleetAt{c.route.Place(), c.name()}] < c.fleet.GetHeadroom()
	})
	if i < 0 {
		i = slices.IndexFunc(choices, Choice.isFleet)
	}
	if i < 0 {
		return Choice{}, false
	}
	a[fleetAt{choices[i].route.Place(), choices[i].name()}]++
	return choices[i], true
}
