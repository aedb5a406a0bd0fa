package policy

import (
	"cmp"
	"math"
	"slices"
	"strings"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

const (
	defaultToleranceMS = 10
	unmeasured         = math.MaxUint32
)

// distance is how far a region is from the players, in milliseconds, or its place in the caller's order.
type distance struct{ worst, mean uint32 }

// ruler measures regions for one request.
type ruler struct {
	players   []*billetv1.Player
	order     []string
	tolerance uint32
	cap       uint32
	// blind means that a player has no measurements, and is not among players.
	blind bool
}

func newRuler(request Request) ruler {
	r := ruler{players: request.Allocate.GetPlayers(), order: request.Allocate.GetRegionOrder(), cap: unmeasured}
	if len(r.players) == 0 {
		return r
	}
	r.tolerance = defaultToleranceMS
	if request.Allocate.LatencyToleranceMs != nil {
		r.tolerance = request.Allocate.GetLatencyToleranceMs()
	}
	for _, limit := range request.Allocate.GetLatencyCaps() {
		if limit.GetAfter().AsDuration() <= request.Waited {
			r.cap = min(limit.GetMaxMs(), unmeasured-1)
		}
	}
	if r.blind = slices.ContainsFunc(r.players, hasNoMeasurements); r.blind {
		r.players = slices.DeleteFunc(slices.Clone(r.players), hasNoMeasurements)
	}
	return r
}

func hasNoMeasurements(player *billetv1.Player) bool { return len(player.GetLatencyMs()) == 0 }

func (r *ruler) measure(region string) distance {
	if len(r.players) == 0 {
		if len(r.order) == 0 {
			return distance{}
		}
		if place := slices.IndexFunc(r.order, func(name string) bool { return strings.EqualFold(name, region) }); place >= 0 {
			return distance{worst: uint32(place)}
		}
		return distance{worst: unmeasured}
	}
	var worst uint32
	var sum uint64
	spelt := region
	for _, player := range r.players {
		name, measured := nameIn(player.GetLatencyMs(), region, spelt)
		if !measured {
			return distance{worst: unmeasured}
		}
		ms := player.GetLatencyMs()[name]
		worst, sum, spelt = max(worst, ms), sum+uint64(ms), name
	}
	return distance{worst: worst, mean: uint32(sum / uint64(len(r.players)))}
}

// nameIn finds a region among a player's measurements, in any letter case. Players tend to spell it alike, which saves the search.
func nameIn(latencies map[string]uint32, region, likely string) (name string, found bool) {
	for _, name := range [...]string{region, likely} {
		if _, found := latencies[name]; found {
			return name, true
		}
	}
	for other := range latencies {
		if strings.EqualFold(other, region) && (!found || other < name) { // the least, so that a plan can be repeated
			name, found = other, true
		}
	}
	return name, found
}

func (r *ruler) overCap(d distance) bool { return d.worst > r.cap || r.blind && r.cap != unmeasured }

// band numbers the steps by distance. A band holds the steps within the tolerance of the nearest one
// left, by worst latency and then by mean. Measuring from the nearest keeps small gaps from adding up.
func (r *ruler) band(steps []Step) {
	if len(r.players) == 0 && len(r.order) == 0 {
		return
	}
	slices.SortFunc(steps, func(a, b Step) int {
		return cmp.Or(cmp.Compare(a.Outlook, b.Outlook), cmp.Compare(a.distance.worst, b.distance.worst))
	})
	var band int32
	for len(steps) > 0 {
		near := steps[:r.within(steps, func(d distance) uint32 { return d.worst })]
		steps = steps[len(near):]
		slices.SortFunc(near, func(a, b Step) int { return cmp.Compare(a.distance.mean, b.distance.mean) })
		for ; len(near) > 0; band++ {
			equal := r.within(near, func(d distance) uint32 { return d.mean })
			for i := range equal {
				near[i].band = band
			}
			near = near[equal:]
		}
	}
}

// within counts the leading steps that are as good as the first, by a measure they are sorted on.
func (r *ruler) within(steps []Step, measure func(distance) uint32) int {
	first := steps[0]
	for i, step := range steps {
		if step.Outlook != first.Outlook || measure(step.distance)-measure(first.distance) > r.tolerance {
			return i
		}
	}
	return len(steps)
}
