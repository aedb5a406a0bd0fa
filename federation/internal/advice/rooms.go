package advice

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/internal/spelling"
)

// maxRoomNames bounds the counters and lists of one request that are checked.
const maxRoomNames = 16

// room is a counter or a list that a request names. selector is -1 for an action's.
type room struct {
	field    string
	selector int
	isList   bool
	name     string
}

// Rooms warns of the counters and lists that a request names, and no Fleet or server has.
// Leave out the actions of one that was served, as its server's cluster has warned of those.
func Rooms(request *allocation.AllocationRequest, actions bool, clusters iter.Seq[Cluster]) []string {
	named := selectedRooms("gameServerSelectors", request.GetGameServerSelectors())
	if actions {
		named = appendRooms(named, room{selector: -1}, request.GetCounters())
		named = appendRooms(named, room{selector: -1, isList: true}, request.GetLists())
	}
	return unknownRooms(named, clusters)
}

func selectedRooms(field string, selectors []*allocation.GameServerSelector) (named []room) {
	for i, selector := range selectors {
		named = appendRooms(named, room{field: field, selector: i}, selector.GetCounters())
		named = appendRooms(named, room{field: field, selector: i, isList: true}, selector.GetLists())
	}
	return named
}

func appendRooms[T any](named []room, next room, byName map[string]T) []room {
	if len(byName) == 0 {
		return named
	}
	for _, next.name = range slices.Sorted(maps.Keys(byName)) {
		same := func(other room) bool { return other.isList == next.isList && other.name == next.name }
		if len(named) < maxRoomNames && !slices.ContainsFunc(named, same) {
			named = append(named, next)
		}
	}
	return named
}

func unknownRooms(named []room, clusters iter.Seq[Cluster]) (warnings []string) {
	for _, r := range named {
		if warning := r.unknown(clusters); warning != "" && len(warnings) < maxWarnings {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// offers yields what the Fleets' new servers will have, and what the present ones do.
func (c Cluster) offers(yield func(*peerv1.Offer) bool) {
	for _, fleet := range c.Fleets.GetFleets() {
		if !yield(fleet.GetTemplate()) {
			return
		}
	}
	slices.Values(c.Capacity.GetOffers())(yield)
}

// unknown warns of a slip for a known name, and of any other name only if every cluster has listed all that it has.
func (r room) unknown(clusters iter.Seq[Cluster]) string {
	kind, roomsOf := "counter", (*peerv1.Offer).GetCounters
	if r.isList {
		kind, roomsOf = "list", (*peerv1.Offer).GetLists
	}
	known, sure, anyFleet := map[string]bool{}, true, false
	for cluster := range clusters {
		sure, anyFleet = sure && cluster.complete(), anyFleet || len(cluster.Fleets.GetFleets()) > 0
		for offer := range cluster.offers {
			sure = sure && !offer.GetMoreRooms()
			for _, other := range roomsOf(offer) {
				if other.GetKey() == r.name {
					return ""
				}
				if len(known) < maxCandidates {
					known[spelling.Clip(other.GetKey())] = true
				}
			}
		}
	}
	warning := fmt.Sprintf("%ss: no Fleet has reported a %[1]s %s", kind, spelling.Quote(r.name))
	if r.selector >= 0 {
		warning = fmt.Sprintf("%s[%d].%s", r.field, r.selector, warning)
	}
	names := slices.Sorted(maps.Keys(known))
	switch slip := spelling.Slip(r.name, names); {
	case slip >= 0:
		return warning + "; did you mean " + spelling.Quote(names[slip]) + "?"
	case !sure || !anyFleet:
		return ""
	case len(names) == 0:
		return warning + ", nor any other; add it to the Fleet's template"
	}
	return fmt.Sprintf("%s; the %ss are %s", warning, kind, list(names))
}
