package matches

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/ending"
)

// keptEnds is as many as a cluster remembers, and so can send again.
const keptEnds = 10_000

// change is a match's start (no before), its end (no after), or anything between.
type change struct {
	before, after *billetv1.Match
	end           *billetv1.MatchEnd
}

// known is what one source has said of its matches, over any number of streams and replicas. It does no I/O.
type known struct {
	cluster string
	running map[string]*peerv1.MatchState
	// ends are by the server's UID, and endOrder has those UIDs oldest first. They hold no Match.
	ends     map[string][]*peerv1.MatchState
	endOrder []string
	// changes are those not yet taken.
	changes []change
}

func newKnown(cluster string) *known {
	return &known{cluster: cluster, running: map[string]*peerv1.MatchState{}, ends: map[string][]*peerv1.MatchState{}}
}

func (k *known) present() []*billetv1.Match {
	matches := make([]*billetv1.Match, 0, len(k.running))
	for _, name := range slices.Sorted(maps.Keys(k.running)) {
		matches = append(matches, k.running[name].GetMatch())
	}
	return matches
}

func (k *known) take() (changes []change) {
	changes, k.changes = k.changes, nil
	return changes
}

// follow takes in a stream's changes, which have every start and end.
func (k *known) follow(states []*peerv1.MatchState) []change {
	for _, state := range states {
		if state.GetEnd() == nil {
			k.put(state)
		} else {
			k.end(state.GetMatch().GetServerName(), state.GetEnd())
			k.remember(state)
		}
	}
	return k.take()
}

// reopen takes in the opening of a stream, and returns the changes that make up for the time since the last.
func (k *known) reopen(opening []*peerv1.MatchState, now *timestamppb.Timestamp) []change {
	listed := map[string]bool{}
	for _, state := range opening {
		name := state.GetMatch().GetServerName()
		before := k.running[name].GetLineage()
		if state.GetEnd() == nil {
			listed[name] = true
		} else if k.endOf(state) != nil || predates(state.GetLineage(), before) {
			continue
		}
		switch {
		case before == nil, ending.Continues(before, state.GetLineage()):
		case before.GetUid() == state.GetLineage().GetUid():
			k.endUnseen(name, billetv1.MatchEnd_BACK_TO_READY, "its server began another match while its cluster was out of reach", now)
		default:
			k.endUnseen(name, billetv1.MatchEnd_REASON_UNSPECIFIED, forgotten, now)
		}
		if k.put(state); state.GetEnd() != nil {
			k.end(name, state.GetEnd())
			k.remember(state)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(k.running)) {
		if !listed[name] {
			k.endUnseen(name, billetv1.MatchEnd_REASON_UNSPECIFIED, forgotten, now)
		}
	}
	return k.take()
}

const forgotten = "it ended while its cluster was out of reach, and that cluster does not remember how or when"

// predates reports whether an end is that of an earlier match than the one known to run on its server.
func predates(ended, running *peerv1.Lineage) bool {
	sameClaim := ended.GetClaim() != 0 && ended.GetClaim() == running.GetClaim()
	return !sameClaim && ended.GetAllocatedAt() < running.GetAllocatedAt()
}

func (k *known) put(state *peerv1.MatchState) {
	match := state.GetMatch()
	if match == nil {
		return
	}
	before := k.running[match.GetServerName()].GetMatch()
	if before != nil {
		match.Id, match.StartedAt = before.GetId(), before.GetStartedAt() // a replica that came later may know only of the latest join
	} else if end := k.endOf(state); end != nil && end.GetReason() != billetv1.MatchEnd_BACK_TO_READY {
		return // this replica has yet to find that its game is over
	}
	match.Cluster = k.cluster
	k.running[match.GetServerName()] = state
	if before == nil || !proto.Equal(before, match) {
		k.changes = append(k.changes, change{before: before, after: match})
	}
}

func (k *known) end(name string, end *billetv1.MatchEnd) {
	if before := k.running[name]; before != nil {
		delete(k.running, name)
		k.changes = append(k.changes, change{before: before.GetMatch(), end: end})
	}
}

func (k *known) endUnseen(name string, reason billetv1.MatchEnd_Reason, message string, now *timestamppb.Timestamp) {
	k.end(name, &billetv1.MatchEnd{Reason: reason, Message: message, EndedAt: now})
}

func (k *known) remember(state *peerv1.MatchState) {
	uid := state.GetLineage().GetUid()
	k.ends[uid] = append(k.ends[uid], &peerv1.MatchState{Lineage: state.GetLineage(), End: state.GetEnd()})
	if k.endOrder = append(k.endOrder, uid); len(k.endOrder) > keptEnds {
		oldest := k.endOrder[0]
		k.endOrder = k.endOrder[1:]
		if k.ends[oldest] = slices.Delete(k.ends[oldest], 0, 1); len(k.ends[oldest]) == 0 {
			delete(k.ends, oldest)
		}
	}
}

// endOf returns how a match was heard to end, or nil.
func (k *known) endOf(state *peerv1.MatchState) *billetv1.MatchEnd {
	a := state.GetLineage()
	for _, ended := range slices.Backward(k.ends[a.GetUid()]) {
		if b := ended.GetLineage(); a.GetAllocatedAt() == b.GetAllocatedAt() || a.GetClaim() != 0 && a.GetClaim() == b.GetClaim() {
			return ended.GetEnd()
		}
	}
	return nil
}
