package promises

import (
	"slices"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

const (
	// storeTime is how long an allocator that can reach its API server may take to store a take-back.
	storeTime = time.Second
	// secondAttemptAfter is the least pause before an allocator tries a cluster again within one call.
	secondAttemptAfter = 25 * time.Millisecond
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
	case t.sealed && k.sealerWentUnheard(m, t):
		return limitSealedByRetry
	case t.sealed, m.kind == Confirming, m.kind == GameConfirmed, k.stored[t.attempt.Attempt]:
		return ""
	}
	for _, c := range k.mayHaveSent(m, t) {
		if limit := k.unheardLimit(c, t); limit != "" {
			return limit
		}
	}
	return ""
}

// unheardLimit names the limit under which a call claimed a server, and neither told of it nor stored its take-back.
func (k *checker) unheardLimit(c call, t *tenancy) Limit {
	if c.unanswered() && !k.answered[t.serverID].Before(t.claimed) {
		return limitReplyLost
	}
	region := c.entry.Region
	serves := func(o outage) bool { return o.Replica == c.entry || c.viaOwner && o.Region == region }
	apiFrozen := func(o outage) bool { return o.Trouble == FreezeAPIServer && o.Region == region }
	frozen := func(o outage) bool { return o.Trouble == FreezeAllocator && serves(o) }

	// Until the take-back is stored, only the sender's memory has it.
	atRisk := span{c.from, latest(c.to, t.claimed).Add(storeTime)}
	for _, o := range k.during(atRisk, func(o outage) bool { return apiFrozen(o) || frozen(o) }) {
		atRisk.to = latest(atRisk.to, o.to.Add(2*storeTime)) // a write that failed is repeated after a pause
	}
	died := k.during(atRisk, func(o outage) bool {
		return serves(o) && (o.Trouble == KillAllocator && atRisk.overlaps(span{o.from, o.inflicted}) ||
			o.Trouble == StopAllocator && len(k.during(o.span, apiFrozen)) > 0)
	})
	if len(died) > 0 {
		return limitSenderDied
	}
	gaveUp := c.unanswered() && slices.ContainsFunc(k.ownerSilent[c.entry], func(at time.Time) bool {
		return span{t.claimed, atRisk.to}.overlaps(span{at, at})
	})
	if c.viaOwner && (gaveUp || len(k.during(span{t.claimed, latest(c.to, t.claimed)}, frozen)) > 0) {
		return limitOwnerReplyLost
	}
	return ""
}

// sealerWentUnheard reports whether some request that would seal the server, beside the one that claimed it, lost its reply.
func (k *checker) sealerWentUnheard(m *match, t *tenancy) bool {
	if m.key == "" {
		return false
	}
	lostAttempts := 0
	for _, c := range m.calls {
		switch {
		case c.verb == lookup || c.verb == confirm:
			if c.worthRepeating() && (c.named == serverID{} || c.named == t.serverID) {
				return true
			}
		case c.verb == allocate && m.kind != Confirming: // with confirmWithin, a replay seals nothing
			lostAttempts += k.lostAttempts(c, t)
		}
	}
	return lostAttempts > 1
}

// lostAttempts is how many of a call's attempts at the server's cluster can have gone unheard.
func (k *checker) lostAttempts(c call, t *tenancy) (n int) {
	// An answer lists the attempts of one process, and none of an owner that failed before it.
	ownerFailed := k.during(c.span, func(o outage) bool { return o.Region == c.entry.Region && o.Trouble.hitsAllocator() })
	switch {
	case len(ownerFailed) > 0, c.unanswered() && c.to.Sub(c.from) >= secondAttemptAfter:
		return 2
	case c.unanswered(), !c.succeeded() && len(c.attempts) == 0:
		return 1
	}
	for _, a := range c.attempts {
		if a.cluster == t.region && a.outcome != billetv1.Outcome_FULL && (a.outcome != billetv1.Outcome_ALLOCATED || !c.succeeded()) {
			n++
		}
	}
	return n
}
