package fleet

import (
	"cmp"
	"math"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// The functions here divide a Fleet between its current set and its last good one, which is old[good].

// trialSizes keeps the Fleet's size in the last good set, and tries the current one on top of that.
func trialSizes(fleet int32, strategy agonesv1.Strategy, current version, old []version, good int) (int32, []int32) {
	spare := max(fleet-claimedBy(current, old), 0)
	tried := min(surgeOf(strategy, fleet), spare)
	// A maxUnavailable above maxSurge is how a full cluster makes room for the first new servers.
	unavailable := max(share(paceOf(strategy).MaxUnavailable, spare, false), 1)
	givenUp := max(min(unavailable-tried, spare-1), 0)

	desired, kept := keepReady(old, good, spare-givenUp-old[good].ready())
	desired[good] = max(fleet-claimedBy(current, old)+old[good].claimed()-givenUp-kept, 0)
	return min(max(tried+givenUp, 1), fleet), desired
}

// canarySizes gives the current set the spare servers that a share of new matches needs.
// The last good set keeps as many as maxSurge allows.
func canarySizes(fleet int32, strategy agonesv1.Strategy, part float64, current version, old []version, good int) (int32, []int32) {
	spare := max(fleet-claimedBy(current, old), 0)
	room := spare + surgeOf(strategy, fleet)
	var wanted, canary int32
	if part > 0 && fleet > 0 {
		// A small pool runs dry more often than a large one, so it gets a standard deviation more than its part.
		mean := part * float64(spare)
		wanted = min(roundUp(mean+math.Sqrt(mean*(1-part))), max(room-spare, roundUp(part*float64(room))), spare)
		if !current.proven() {
			wanted = max(min(wanted, room-spare), 1)
		}
		canary = current.claimed() + settle(wanted, current.spare(), room-old[good].spare())
	}

	stable := min(spare, room-wanted)
	if wanted > 0 && current.lacksRoom {
		unavailable := max(share(paceOf(strategy).MaxUnavailable, spare, false), 1)
		stable = spare - max(min(wanted, current.ready()+unavailable, spare-1), 0)
	} else if wanted > 0 {
		// Where there is room for both, old servers make way only for new ones that are Ready.
		stable = max(settle(stable, old[good].spare(), room-wanted), min(old[good].spare(), spare-current.ready()))
	}
	desired, _ := keepReady(old, good, spare-old[good].ready()-min(current.ready(), wanted))
	desired[good] = max(fleet-claimedBy(current, old)+old[good].claimed()+stable-spare, 0)
	return canary, desired
}

// settle leaves a set a few spare servers too many if they fit. Each allocation lowers what is wanted, until an autoscaler answers it.
func settle(wanted, has, fits int32) int32 {
	if wanted > 0 && has > wanted && has <= min(wanted+1+wanted/8, fits) {
		return has
	}
	return wanted
}

// keepReady sizes the old sets but the last good one. They keep as many Ready servers as are lacking, and start none.
func keepReady(old []version, good int, lacking int32) (desired []int32, kept int32) {
	desired = make([]int32, len(old))
	for i, v := range old {
		if keep := min(v.ready(), lacking-kept); i != good && keep > 0 {
			desired[i], kept = v.claimed()+keep, kept+keep
		}
	}
	return desired, kept
}

// withinSurge holds back growth until the servers that it replaces have gone.
// Old sets grow first, and only the current one waits for leaving.
func withinSurge(p plan, fleet int32, strategy agonesv1.Strategy, current version, old []version, leaving int32) plan {
	free := max(fleet, claimedBy(current, old)) + surgeOf(strategy, fleet) - current.occupied
	for _, v := range old {
		free -= v.occupied
	}
	grow := func(v version, wanted int32) int32 {
		allowed := min(wanted, v.occupied+max(free, 0))
		free -= max(allowed-v.occupied, 0)
		p.heldBack = p.heldBack || allowed < wanted
		return allowed
	}
	for i, v := range old {
		p.old[i] = grow(v, p.old[i])
	}
	free -= leaving
	p.current = grow(current, p.current)
	return p
}

func claimedBy(current version, old []version) int32 {
	claimed := current.claimed()
	for _, v := range old {
		claimed += v.claimed()
	}
	return claimed
}

func paceOf(strategy agonesv1.Strategy) *agonesv1.RollingUpdate {
	return cmp.Or(strategy.RollingUpdate, &agonesv1.RollingUpdate{})
}

// surgeOf is at most the Fleet's size, or 1, so that sums cannot overflow.
func surgeOf(strategy agonesv1.Strategy, fleet int32) int32 {
	return max(min(share(paceOf(strategy).MaxSurge, fleet, true), fleet, math.MaxInt32-fleet), 1)
}

func roundUp(x float64) int32 { return int32(math.Ceil(x - 1e-9)) }
