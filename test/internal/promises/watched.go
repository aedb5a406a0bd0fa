package promises

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// lossTime is how long a region or an entry point may be silent before a watcher is told that it is lost.
const lossTime = 10 * time.Second

// checkWatchers holds what each watcher was told to what the API servers saw.
func (k *checker) checkWatchers() {
	onServer := map[serverID][]*tenancy{}
	for _, t := range k.tenancies {
		onServer[t.serverID] = append(onServer[t.serverID], t)
	}
	for _, w := range k.watchers {
		seen := map[*tenancy][]sighting{}
		for _, s := range w.sightings {
			if t := s.among(onServer[s.serverID]); t != nil && w.follows(t) {
				seen[t] = append(seen[t], s)
			} else {
				k.find(EndsAreSeen, "%s was told of no match that it asked for: %v", w.name, s)
			}
		}
		for _, t := range k.tenancies {
			if !w.follows(t) {
				continue
			}
			if allowed, how := k.judgeSightings(w, t, seen[t]); !allowed {
				k.find(EndsAreSeen, "%s: %s: %v%s%s", w.name, how, t, w.describe(t, seen[t]), k.describe(k.byID[t.match]))
			} else if how != "" {
				k.count(how)
			}
		}
		for _, cluster := range slices.Sorted(maps.Keys(w.lost)) {
			add(&k.Counts, "times that a watcher was told of a lost region or entry point", len(w.lost[cluster]))
			if w.lostDuring(cluster, span{forever, forever}) {
				k.find(EndsAreSeen, "%s never found %q again, lost at %s", w.name, cluster, clock(w.lost[cluster][len(w.lost[cluster])-1].from))
			}
		}
	}
}

// among picks the tenancy that a sighting is of. One caller can have claimed a server twice, and a match starts when its claim was sent.
func (s sighting) among(tenancies []*tenancy) (found *tenancy) {
	for _, t := range tenancies {
		if t.match == s.match && (found == nil || t.attempt.SentAt == s.startedAt.UnixMilli()) {
			found = t
		}
	}
	return found
}

// judgeSightings requires one start and then one end, or a reported loss in their place.
func (k *checker) judgeSightings(w *watcher, t *tenancy, seen []sighting) (allowed bool, how string) {
	_, told := k.told[t]
	ends := func(s sighting) bool { return s.what == billetv1.MatchEvent_ENDED }
	switch {
	case slices.ContainsFunc(seen, func(s sighting) bool { return s.what == billetv1.MatchEvent_DESELECTED }):
		return false, "it was deselected, though its labels stayed"
	case len(seen) == 0 && !told:
		return true, ""
	case len(seen) == 0 && t.end != "" && w.blindDuring(t.region, span{t.claimed, k.dueBy(t)}):
		return true, "matches that began and ended while their watcher was told of a loss"
	case len(seen) == 0:
		return false, "it was never seen, and its region was not reported lost"
	case ends(seen[0]):
		return false, "it ended without a start"
	case len(seen) > 2, len(seen) == 2 && !ends(seen[1]):
		return false, "it started or ended twice"
	case len(seen) == 1 && t.end != "":
		return false, "its end was never seen"
	case len(seen) == 1:
		return true, ""
	}
	end := seen[1]
	if caused, over := k.earliestEnd(t); !over || end.at.Before(caused) {
		return false, "it was seen to end while it ran"
	}
	blind := w.blindDuring(t.region, span{earliest(t.ended, end.at), earliest(end.at, k.dueBy(t))}) || t.end == ""
	switch {
	case end.reason == billetv1.MatchEnd_REASON_UNSPECIFIED && w.blindDuring(t.region, span{t.claimed, end.at}):
		return true, "ends seen with no reason, after a reported loss"
	case !slices.Contains(k.fittingReasons(t), end.reason):
		return false, fmt.Sprintf("the reason is none of %v", k.fittingReasons(t))
	case end.at.Sub(t.ended) <= time.Second:
		return true, "ends seen within a second"
	case blind:
		return true, "ends seen later, after a reported loss"
	case end.at.After(k.dueBy(t)):
		return false, "its end was seen late, and its region was not reported lost"
	}
	return true, "ends seen later, with no loss reported"
}

// dueBy is when a watcher must have heard of a match's end, or of its region's loss.
func (k *checker) dueBy(t *tenancy) time.Time {
	due := t.ended.Add(k.EndTime)
	for _, o := range k.during(span{t.ended, due}, func(o outage) bool { return o.Trouble.delaysWatchers() }) {
		silentUntil := o.to
		if o.Trouble != LagWatches { // a lagging watch looks well
			silentUntil = earliest(o.to, o.inflicted.Add(lossTime))
		}
		due = latest(due, silentUntil.Add(k.EndTime))
	}
	return due
}

// earliestEnd is when whatever ended a match began. The history's own watch may be behind a watcher's, so its time would not do.
func (k *checker) earliestEnd(t *tenancy) (at time.Time, over bool) {
	var causes []time.Time
	if killed, victim := k.killedAt(t.serverID, t.node); victim {
		causes = append(causes, killed)
	}
	m := k.byID[t.match]
	switch {
	case t.end == "", t.end == agonesv1.StateUnhealthy && len(causes) > 0:
	case t.end == agonesv1.StateReady && m != nil && m.finishOn(t.serverID) != nil:
		causes = append(causes, m.finishOn(t.serverID).from)
	case t.reason == reasonReleased && m.released(t):
		causes = append(causes, m.calls[slices.IndexFunc(m.calls, func(c call) bool { return c.verb == release })].from)
	case t.reason == reasonNotConfirmed:
		causes = append(causes, t.confirmBy)
	default:
		causes = append(causes, t.claimed)
	}
	if len(causes) == 0 {
		return at, false
	}
	return slices.MinFunc(causes, time.Time.Compare), true
}

// fittingReasons has several if a fault came together with another cause.
func (k *checker) fittingReasons(t *tenancy) (reasons []billetv1.MatchEnd_Reason) {
	if _, lost := k.deadNodes[serverID{t.region, t.node}]; lost {
		reasons = append(reasons, billetv1.MatchEnd_NODE_LOST)
	}
	if killed, victim := k.deadServers[t.serverID]; victim {
		crashed := k.during(span{killed, forever}, func(o outage) bool {
			return o.Trouble == CrashGame && serverID{o.Region, o.Server} == t.serverID
		})
		if len(crashed) > 0 {
			reasons = append(reasons, billetv1.MatchEnd_CRASHED)
		} else {
			reasons = append(reasons, billetv1.MatchEnd_NODE_LOST)
		}
	}
	switch {
	case t.end == agonesv1.StateReady:
		return append(reasons, billetv1.MatchEnd_BACK_TO_READY)
	case t.end == deleted:
		return append(reasons, billetv1.MatchEnd_DELETED)
	case t.reason == reasonReleased:
		return append(reasons, billetv1.MatchEnd_RELEASED)
	case t.reason == reasonNotConfirmed:
		return append(reasons, billetv1.MatchEnd_UNCONFIRMED)
	case t.reason == reasonTakenBack:
		return append(reasons, billetv1.MatchEnd_TAKEN_BACK)
	}
	return reasons
}

func (w *watcher) describe(t *tenancy, seen []sighting) string {
	var text strings.Builder
	for _, s := range seen {
		fmt.Fprintf(&text, "\n\t%v", s)
	}
	for _, cluster := range []string{t.region, ""} {
		for _, lost := range w.lost[cluster] {
			if lost.overlaps(span{t.claimed.Add(-lossTime), latest(t.claimed, t.ended).Add(2 * lossTime)}) {
				fmt.Fprintf(&text, "\n\t%v: %q was reported lost", lost, cluster)
			}
		}
	}
	return text.String()
}
