package fleet

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// version is one of a Fleet's sets: what it is asked for, and what it has.
type version struct {
	desired int32
	agonesv1.Totals
	// occupied is the most servers that it has, or may have before it acts on a new size. Only withinSurge reads it.
	occupied int32
	// busy means that its starting servers replace those that matches took, and not old ones. Only shrink reads it.
	busy bool
	// lacksRoom means that its new servers wait for a Node or a quota.
	lacksRoom bool
}

func (v version) claimed() int32 { return v.AllocatedReplicas + v.ReservedReplicas }

// spare is how many unclaimed servers the set will have once it has done as asked.
func (v version) spare() int32 { return max(v.desired-v.claimed(), 0) }

// ready leaves out the servers that the set is about to shut down.
func (v version) ready() int32 { return min(v.ReadyReplicas, v.spare()) }

func (v version) proven() bool { return serverindex.Serving(v.Totals) > 0 }

// sizes returns the replicas for a Fleet's current set and for its old ones, oldest first.
// It counts what sets were asked for as done, so it may be repeated at any moment.
func sizes(fleet int32, strategy agonesv1.Strategy, current version, old []version) (int32, []int32) {
	old = slices.Clone(old)
	var held, oldTotal int32
	oldRemain := false
	othersServe := current.proven() || slices.ContainsFunc(old, version.proven)
	for i := range old {
		// A version that serves nobody has nothing to hand over, and may hold the room that its fix needs.
		if strategy.Type == agonesv1.StrategyRecreate || !old[i].proven() && othersServe {
			old[i].desired = 0
		}
		held += old[i].claimed()
		oldTotal += old[i].claimed() + old[i].spare()
		oldRemain = oldRemain || old[i].desired > 0
	}
	room := max(fleet-held, 0)
	if !oldRemain {
		return room, desiredOf(old)
	}

	trying := !current.proven() && current.desired > 0 && fleet > 0
	current.desired = min(max(current.desired, fleet-oldTotal+surgeOf(strategy, fleet)), room)
	if trying {
		// With every old server taken there is no room, but giving up the trial would pass for success.
		current.desired = max(current.desired, 1)
	}
	shrink(fleet, paceOf(strategy), current, old, max(room-current.claimed(), 0))
	return current.desired, desiredOf(old)
}

// shrink lowers the old sets as far as the Ready servers allow. wanted is how many of those the Fleet asks for.
func shrink(fleet int32, pace *agonesv1.RollingUpdate, current version, old []version, wanted int32) {
	ready := current.ready()
	for _, v := range old {
		ready += v.ready()
	}
	starting := current.spare() - current.ready()
	if current.busy {
		starting = 0
	}
	unavailable := max(min(share(pace.MaxUnavailable, ready, false), fleet), 1)
	slack := unavailable - starting
	// Ready servers beyond those wanted may always go. The last one never does while any is wanted.
	budget := max(min(slack, ready-1), ready-wanted, 0)
	trusted := slack > 0 && (current.proven() || current.desired == 0)

	for i, v := range old {
		taken := min(budget, v.ready())
		if !trusted && taken == 0 {
			continue
		}
		budget -= taken
		// An old set gives up its starting servers first, so it is left with Ready ones only.
		old[i].desired = 0
		if left := v.ready() - taken; left > 0 {
			old[i].desired = v.claimed() + left
		}
	}
}

func share(value *intstr.IntOrString, of int32, roundUp bool) int32 {
	quarter := intstr.FromString("25%")
	count, err := intstr.GetScaledValueFromIntOrPercent(cmp.Or(value, &quarter), int(of), roundUp)
	if err != nil {
		return 0 // admission refuses such a value; the slowest pace is safe
	}
	return int32(count)
}

func desiredOf(versions []version) []int32 {
	desired := make([]int32, len(versions))
	for i, v := range versions {
		desired[i] = v.desired
	}
	return desired
}
