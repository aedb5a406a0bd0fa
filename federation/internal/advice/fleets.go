package advice

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/spelling"
)

// A request is checked for its first maxFleetNames Fleets, and each that is unknown is compared with maxCandidates names.
const maxFleetNames, maxCandidates = 16, 1024

// Cluster is what a cluster has said of its Fleets and servers. Either is nil if it does not say.
type Cluster struct {
	Name     string
	Fleets   *peerv1.Fleets
	Capacity *peerv1.Capacity
	// Stale means that it said so before it went out of reach.
	Stale bool
}

// names yields the Fleets, and the Fleet labels of the servers on offer, which may have no Fleet.
func (c Cluster) names(yield func(string) bool) {
	for _, fleet := range c.Fleets.GetFleets() {
		if !yield(fleet.GetTemplate().GetFleet()) {
			return
		}
	}
	for _, offer := range c.Capacity.GetOffers() {
		if offer.GetFleet() != "" && !yield(offer.GetFleet()) {
			return
		}
	}
}

func (c Cluster) complete() bool {
	return !c.Stale && c.Fleets != nil && !c.Fleets.GetIncomplete() && c.Capacity != nil && !c.Capacity.GetTruncated()
}

// Fleets warns of the Fleets that selectors name and no cluster has. served is the Fleet that gave the request a server, if one did.
// It reads only as many clusters as it takes to find each name.
func Fleets(selectors []*allocation.GameServerSelector, served string, clusters iter.Seq[Cluster]) []string {
	return unknownFleets("gameServerSelectors", selectors, served, clusters)
}

// NoMatches says what may be misspelt in a List that found nothing.
func NoMatches(request *billetv1.ListMatchesRequest, clusters iter.Seq[Cluster]) []string {
	if isEmpty(clusters) {
		return []string{fmt.Sprintf("namespace: %s leads to no Fleet and no game server; check its spelling",
			spelling.Quote(request.GetNamespace()))}
	}
	selectors := request.GetSelectors()
	return append(unknownFleets("selectors", selectors, "", clusters), unknownRooms(selectedRooms("selectors", selectors), clusters)...)
}

// isEmpty reports whether every cluster has said that it has nothing.
func isEmpty(clusters iter.Seq[Cluster]) (empty bool) {
	for cluster := range clusters {
		if empty = cluster.complete() && len(cluster.Fleets.GetFleets())+len(cluster.Capacity.GetOffers()) == 0; !empty {
			break
		}
	}
	return empty
}

func unknownFleets(field string, selectors []*allocation.GameServerSelector, served string, clusters iter.Seq[Cluster]) []string {
	var checked, warnings []string
	for i, selector := range selectors {
		for name := range fleetsOf(selector) {
			if name == "" || name == served || slices.Contains(checked, name) {
				continue
			}
			if !exists(name, clusters) {
				if warning := unknownFleet(name, clusters); warning != "" {
					warnings = append(warnings, fmt.Sprintf("%s[%d]: %s", field, i, warning))
				}
			}
			if checked = append(checked, name); len(checked) == maxFleetNames || len(warnings) == maxWarnings {
				return warnings
			}
		}
	}
	return warnings
}

func fleetsOf(selector *allocation.GameServerSelector) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield(selector.GetMatchLabels()[agonesv1.FleetLabel]) {
			return
		}
		for _, expression := range selector.GetMatchExpressions() {
			if expression.GetKey() != agonesv1.FleetLabel || expression.GetOperator() != allocation.LabelMatchExpressions_In {
				continue
			}
			for _, value := range expression.GetValues() {
				if !yield(value) {
					return
				}
			}
		}
	}
}

func exists(name string, clusters iter.Seq[Cluster]) bool {
	for cluster := range clusters {
		for other := range cluster.names {
			if other == name {
				return true
			}
		}
	}
	return false
}

// unknownFleet says that there is no such Fleet only if every cluster has listed all that it has.
func unknownFleet(name string, clusters iter.Seq[Cluster]) string {
	var unsure []string
	known, heard := map[string]bool{}, false
	for cluster := range clusters {
		if heard = true; !cluster.complete() && !slices.Contains(unsure, cluster.Name) {
			unsure = append(unsure, cluster.Name)
		}
		for other := range cluster.names {
			if len(known) < maxCandidates {
				known[spelling.Clip(other)] = true
			}
		}
	}
	names := slices.Sorted(maps.Keys(known))
	slip := spelling.Slip(name, names)
	switch {
	case !heard, len(unsure) > 0 && slip < 0:
		return ""
	case len(unsure) > 0:
		return fmt.Sprintf("no cluster has reported a Fleet %s, though %s may have it; did you mean %s?",
			spelling.Quote(name), list(unsure), spelling.Quote(names[slip]))
	case slip >= 0:
		return fmt.Sprintf("no such Fleet %s; did you mean %s?", spelling.Quote(name), spelling.Quote(names[slip]))
	case len(names) == 0:
		return fmt.Sprintf("no such Fleet %s, nor any other; check the namespace", spelling.Quote(name))
	}
	if like := spelling.Nearest(name, names); like != "" {
		return fmt.Sprintf("no such Fleet %s; did you mean %s?", spelling.Quote(name), spelling.Quote(like))
	}
	return fmt.Sprintf("no such Fleet %s; the Fleets are %s", spelling.Quote(name), list(names))
}
