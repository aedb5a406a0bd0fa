package promises

import (
	"slices"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

const (
	// storeTime is how long an allocator that can reach its API server may take to store a take-back.
	storeTime = time.Second
	// ownerSilentAfter is the least time for which a replica waits for an owner before it serves the call itself.
	ownerSilentAfter = time.Second
)

// checkStranded judges the servers that are still Allocated when every match is over.
func (k *checker) checkStranded() {
	for _, t := range k.open {
		m, heard := k.byID[t.match], k.told[t]
		_, victim := k.killedAt(t.serverID, t.node)
		switch limit := k.strandedLimit(m, t); {
		case victim:
			k.find(NothingStranded, "a fault ended its game, and it was not recorded Unhealthy: %v%s", t, k.describe(m))
		case heard.players:
			k.find(NothingStranded, "its caller released it, and it stayed: %v%s", t, k.describe(m))
		case heard.joiners:
			k.count("servers left Allocated for the callers that joined them")
		case limit != "":
			add(&k.Stranded, limit, 1)
		default:
			k.find(NothingStranded, "%v%s", t, k.describe(m))
		}
	}
}

// strandedLimit names the limit under which a server may stay Allocated with nobody told, if any does.
func (k *checker) strandedLimit(m *match, t *tenancy) Limit {
	switch {
	case m == nil || m.kind == Exact:
		return ""
	case t.shared:
		return limitSealedByJoin
	case t.sealed && m.wentUnheard(confirm, t):
		return limitConfirmLost
	case t.sealed && m.kind != Confirming && (m.wentUnheard(lookup, t) || k.replayWentUnheard(m, t)):
		return limitSealedByRetry
	case t.sealed, m.kind == Confirming, m.kind == GameConfirmed, k.stored[t.attempt.Attempt]:
		return ""
	case m.kind == Acknowledging && t.spoke.IsZero() && !k.foundLate(t, k.collectBy(t)): // its own cluster takes it back
		return ""
	}
	for _, c := range k.mayHaveSent(m, t) {
		if limit := k.unheardLimit(c, t); limit != "" {
			return limit
		}
	}
	return ""
}

// collectBy is when a cluster takes back an acknowledging caller's server that nobody has come for.
func (k *checker) collectBy(t *tenancy) time.Time {
	return t.claimed.Add(acknowledgeWithin + k.TakeBackGrace)
}

// foundLate reports whether, by then, a replica can have first seen a claim after its time.
// It leaves such a one alone, as a restore of etcd may have brought it back.
func (k *checker) foundLate(t *tenancy, until time.Time) bool {
	due := k.collectBy(t)
	hid := func(o outage) bool {
		restarted := o.Trouble.in(KillAllocator, StopAllocator)
		blinded := o.Trouble.in(FreezeAllocator, FreezeAPIServer, LagWatches, RestartAPIServer) && o.contains(t.seen)
		return o.Region == t.region && (restarted || blinded)
	}
	return !until.Before(due) && (t.seen.After(due) || len(k.during(span{due, until}, hid)) > 0)
}

// unheardLimit names the limit under which a call claimed a server, and neither told of it nor stored its take-back.
func (k *checker) unheardLimit(c call, t *tenancy) Limit {
	if c.unanswered() && !k.answered[t.serverID].Before(t.claimed) {
		return limitReplyLost
	}
	sender, known := k.senderOf(c, t)
	maySend := func(o outage) bool {
		return o.Replica == sender || !known && o.Region == sender.Region
	}
	cannotStore := func(o outage) bool { return o.Trouble.hindersWrites() && o.Region == sender.Region }

	// Until the take-back is stored, only the sender's memory has it.
	serving := span{t.claimed, latest(c.to, t.claimed)}
	atRisk := span{c.from, serving.to.Add(storeTime)}
	for _, o := range k.during(atRisk, func(o outage) bool { return cannotStore(o) || o.Trouble == FreezeAllocator && maySend(o) }) {
		atRisk.to = latest(atRisk.to, o.to.Add(2*storeTime)) // a write that failed is repeated after a pause
	}
	died := k.during(atRisk, func(o outage) bool {
		return maySend(o) && (o.Trouble == KillAllocator && atRisk.overlaps(span{o.from, o.inflicted}) ||
			o.Trouble == StopAllocator && len(k.during(o.span, cannotStore)) > 0)
	})
	if len(died) > 0 {
		return limitSenderDied
	}
	if known && sender == c.entry {
		return ""
	}
	gaveUp := c.unanswered() && slices.ContainsFunc(k.ownerSilent[c.entry], atRisk.contains)
	parted := k.during(serving, func(o outage) bool {
		return o.Trouble.in(FreezeAllocator, PartReplicas) && o.Region == sender.Region ||
			o.Trouble == KillAllocator && o.Replica == c.entry
	})
	if gaveUp || len(parted) > 0 {
		return limitOwnerReplyLost
	}
	return ""
}

// senderOf returns the process that sent a call's claim or, if that is not known, one in its region.
func (k *checker) senderOf(c call, t *tenancy) (sender Replica, known bool) {
	for _, s := range k.sent[c.trace] {
		if s.cluster == t.region && s.contains(t.claimed) {
			return s.sender, true
		}
	}
	return c.entry, !c.viaOwner
}

// wentUnheard reports whether such a call may have reached the server, and had no clear end.
func (m *match) wentUnheard(use verb, t *tenancy) bool {
	return slices.ContainsFunc(m.calls, func(c call) bool {
		return c.verb == use && c.worthRepeating() && (c.named == serverID{} || c.named == t.serverID)
	})
}

// replayWentUnheard reports whether an attempt with the key, beside the one that claimed the server, lost its reply.
func (k *checker) replayWentUnheard(m *match, t *tenancy) bool {
	lost := 0
	for _, c := range m.calls {
		if c.verb == allocate && m.key != "" {
			lost += k.unheardSenders(c, t)
		}
	}
	return lost > 1
}

// unheardSenders is how many processes can have sent a call's attempts to the server's cluster, and not passed the answer on.
// One process is not enough to strand a server, since it never seals its own attempt.
func (k *checker) unheardSenders(c call, t *tenancy) int {
	// An answer lists the attempts of one process, and none of an owner that failed before it.
	ownerFailed := k.during(c.span, func(o outage) bool { return o.Region == c.entry.Region && o.Trouble.movesOwner() })
	unheard := func(a attempt) bool {
		return a.cluster == t.region && a.outcome != billetv1.Outcome_FULL && (a.outcome != billetv1.Outcome_ALLOCATED || !c.succeeded())
	}
	switch {
	case len(ownerFailed) > 0, c.unanswered() && c.to.Sub(c.from) >= ownerSilentAfter:
		return 2
	case !c.succeeded() && len(c.attempts) == 0, slices.ContainsFunc(c.attempts, unheard):
		return 1
	}
	return 0
}
