package fleet

import (
	"slices"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// leavingPatience is how long the departing servers of a dropped trial may keep the next one waiting.
const leavingPatience = 30 * time.Second

// plan is the replicas for a Fleet's sets.
type plan struct {
	current int32
	// old are in the order of family.old.
	old []int32
	// heldBack means that a set would grow, were it not for maxSurge.
	heldBack bool
}

func (f *fleets) plan(family *family) plan {
	strategy, current := family.fleet.Spec.Strategy, f.version(family.current)
	old := make([]version, len(family.old))
	for i, set := range family.old {
		old[i] = f.version(set)
	}
	good := slices.Index(family.old, family.lastGood)

	var p plan
	stage, share := family.stage(current)
	switch stage {
	case onTrial:
		p.current, p.old = trialSizes(family.replicas, strategy, current, old, good)
	case sharing:
		p.current, p.old = canarySizes(family.replicas, strategy, share, current, old, good)
	case rolling:
		kept := slices.Clone(old)
		for i, set := range family.old {
			// Going back to the last good version is immediate.
			if family.current != nil && family.current == family.lastGood && (set.Annotations[canaryAnnotation] != "" || !old[i].proven()) {
				kept[i].desired = 0
			}
		}
		current.busy = f.busy(family)
		p.current, p.old = sizes(family.replicas, strategy, current, kept)
		if strategy.Type == agonesv1.StrategyRecreate {
			return p
		}
	}

	// Each set may have servers that it is no longer asked for, or be creating some. Those count against maxSurge too.
	var leaving int32
	for i, set := range family.old {
		old[i].occupied = f.occupied(set)
		if stage != rolling && i != good && !current.proven() && !old[i].proven() {
			leaving += f.leaving(set)
		}
	}
	current.occupied = f.occupied(family.current)
	return withinSurge(p, family.replicas, strategy, current, old, leaving)
}

func (f *fleets) version(set *agonesv1.GameServerSet) version {
	if set == nil {
		return version{}
	}
	totals := serverindex.Tally(&set.Spec.Template.Spec, f.servers.Of(set.UID))
	return version{desired: set.Spec.Replicas, Totals: totals, lacksRoom: lacksRoom(obstacleOf(set))}
}

// occupied is the most servers that a set has, or may have before it acts on a new size.
func (f *fleets) occupied(set *agonesv1.GameServerSet) int32 {
	if set == nil {
		return 0
	}
	// This is read first: the set gives up a size only once the index shows the servers that it made for it.
	pursued := f.pursued(set)
	var present int32
	for _, server := range f.servers.Of(set.UID) {
		if !serverindex.Leaving(server) && server.Status.State != agonesv1.StateUnhealthy {
			present++
		}
	}
	return max(set.Spec.Replicas, pursued, present)
}

func (f *fleets) leaving(set *agonesv1.GameServerSet) (count int32) {
	for _, server := range f.servers.Of(set.UID) {
		since := server.CreationTimestamp
		if server.DeletionTimestamp != nil {
			since = *server.DeletionTimestamp
		}
		if serverindex.Leaving(server) && time.Since(since.Time) < leavingPatience {
			count++
		}
	}
	return count
}
