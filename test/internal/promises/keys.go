package promises

import (
	"slices"
	"strings"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func (k *checker) checkKeys() {
	for _, m := range k.matches {
		if m.key != "" && len(m.grants) > 0 {
			k.checkSplit(m)
			k.checkFound(m)
		}
	}
}

// checkSplit looks for a second server that a key gave while the first was still its match's.
func (k *checker) checkSplit(m *match) {
	i := slices.IndexFunc(m.grants, func(g grant) bool { return !g.unconfirmed })
	if i < 0 {
		return
	}
	first := k.byWrite[m.grants[i].write]
	for _, later := range m.grants[i+1:] {
		second, telling := k.byWrite[later.write], m.calls[later.call]
		if first == nil || second == nil || !k.heldThrough(first, telling) {
			continue
		}
		if k.count("keys answered again during their match"); first == second {
			continue
		}
		if limit := k.splitLimit(m, first, second, telling); limit != "" {
			add(&k.SplitKeys, limit, 1)
		} else {
			k.find(OneServerPerKey, "%s was given %v and then %v%s", m.id, first.serverID, second.serverID, k.describe(m))
		}
	}
}

// checkFound looks for an answer that a key holds no server, given while it held one.
func (k *checker) checkFound(m *match) {
	told := m.grants[0]
	t := k.byWrite[told.write]
	for _, c := range m.calls[told.call:] {
		// Without a server's name, a call acts on the latest claim alone, which may be another that has just gone.
		meant := c.named == told.serverID || len(m.tenancies) == 1
		if t != nil && c.notFound() && meant && k.heldThrough(t, c) {
			k.find(OneServerPerKey, "%s was told that its key holds nothing, while it held %v%s", m.id, t.serverID, k.describe(m))
		}
	}
}

// heldThrough reports whether a server was certainly still its match's when one of that match's calls ended.
func (k *checker) heldThrough(t *tenancy, c call) bool {
	if killed, victim := k.killedAt(t.serverID, t.node); victim {
		return c.to.Before(killed) && t.end != agonesv1.StateShutdown
	}
	// A game calls Ready only after its caller's last call.
	return t.end == "" || t.end == agonesv1.StateReady || t.reason == reasonNotConfirmed && c.to.Before(t.confirmBy)
}

// splitLimit names the limit under which a caller that had been told of first was told of second, if any does.
func (k *checker) splitLimit(m *match, first, second *tenancy, telling call) Limit {
	switch {
	case m.kind == Exact:
		return ""
	case telling.verb == allocate && !telling.replayed:
		return k.unawareLimit(m, telling, first, second)
	case k.sentAt(second).Before(k.sentAt(first)): // the later attempt wins, wherever it is known
		return k.unawareLimit(m, telling, first, second)
	}
	for _, sending := range k.mayHaveSent(m, second) {
		if limit := k.unawareLimit(m, sending, first, second); limit != "" {
			return limit
		}
	}
	return ""
}

// sentAt is the time by which allocators order a key's attempts.
func (k *checker) sentAt(t *tenancy) time.Time {
	return time.UnixMilli(t.attempt.SentAt).Add(k.ClockAhead[t.region])
}

// mayHaveSent returns the calls that can have sent the attempt that claimed a server.
func (k *checker) mayHaveSent(m *match, t *tenancy) (calls []call) {
	for _, c := range m.calls {
		// A fault can hold up a request, or its attempt, until the caller has left.
		last := c.to
		for _, o := range k.during(c.span, func(outage) bool { return true }) {
			last = latest(last, o.to)
		}
		if c.verb == allocate && strings.HasSuffix(t.attempt.Sender, c.entry.Region) &&
			!t.claimed.Before(c.from) && !t.claimed.After(last.Add(callDeadline)) {
			calls = append(calls, c)
		}
	}
	return calls
}

// unawareLimit names the limit under which a call gave one server although the key held another, if any does.
func (k *checker) unawareLimit(m *match, c call, missed, given *tenancy) Limit {
	region := c.entry.Region
	if given.region == missed.region {
		// The cluster itself knows its keys, whatever the entry region does.
		claims := span{earliest(missed.claimed, given.claimed), latest(missed.seen, given.seen)}
		handedOver := k.during(claims, func(o outage) bool { return o.Trouble.movesOwner() && o.Region == given.region })
		if len(handedOver) > 0 && k.newsLimit(missed, missed.region, given.claimed) != "" {
			return limitTwoOwners
		}
		return ""
	}
	if knew, since := k.ownerKnew(m, c, missed); knew {
		sameOwner := len(k.during(span{since, c.to}, func(o outage) bool { return o.Trouble.movesOwner() && o.Region == region })) == 0
		if sameOwner {
			return ""
		}
	}
	// A starved machine parts regions too. That is believed only where no fault was inflicted, so that it hides no key forgotten in one.
	inflicted := k.during(span{missed.seen, c.from}, delaysNews(missed.region, region))
	if slices.Contains(c.down, missed.region) && len(inflicted) == 0 {
		return limitUnplannedPartition
	}
	return k.newsLimit(missed, region, c.from)
}

// ownerKnew reports whether the owner in a call's entry region had shown that it knew of a claim, and when it last had.
func (k *checker) ownerKnew(m *match, c call, t *tenancy) (knew bool, at time.Time) {
	if !c.viaOwner {
		return false, at
	}
	if c.keyCluster == t.region && !c.askedAt.Before(t.claimed) {
		return true, c.askedAt
	}
	for _, earlier := range m.calls {
		if earlier.viaOwner && earlier.server == t.serverID && earlier.entry.Region == c.entry.Region && !earlier.to.After(c.from) {
			knew, at = true, earlier.from
		}
	}
	return knew, at
}

// newsLimit names what kept the news of a claim from a region until then. It is empty if the way was clear for long enough.
func (k *checker) newsLimit(t *tenancy, region string, until time.Time) Limit {
	if !until.After(t.seen) {
		return limitBeforeNews
	}
	delays := delaysNews(t.region, region)
	// A replica that starts while the way is blocked has lost what it had learnt.
	since := t.seen
	restarts := func(o outage) bool { return o.Region == region && o.Trouble.in(KillAllocator, StopAllocator) }
	for _, o := range k.during(span{since, until}, restarts) {
		if len(k.during(o.span, delays)) > 0 {
			since = latest(since, o.from)
		}
	}
	var unblocked time.Duration
	reached := since
	for _, o := range k.during(span{since, until}, delays) {
		unblocked += max(0, o.from.Sub(reached))
		reached = latest(reached, o.to)
	}
	switch unblocked += max(0, until.Sub(reached)); {
	case unblocked >= k.NewsTime:
		return ""
	case len(k.during(span{since, until}, blocksNews(t.region, region))) > 0:
		return limitPartition
	}
	return limitBeforeNews
}

// blocksNews picks the partitions between a cluster's claims and a region's allocators.
func blocksNews(from, to string) func(outage) bool {
	return func(o outage) bool {
		if from == to {
			return o.Trouble == FreezeAPIServer && o.Region == to
		}
		return o.Trouble == Isolate && (o.Region == from || o.Region == to) ||
			o.Trouble.in(CutOneWay, LosePeerReplies, RefusePeer) && o.Region == to && o.Peer == from ||
			o.Trouble == CutOneWay && o.Region == from && o.Peer == to
	}
}

// delaysNews adds the faults of whatever carries the news: the cluster's watch, the stream's sender and its reader.
func delaysNews(from, to string) func(outage) bool {
	return func(o outage) bool {
		return blocksNews(from, to)(o) || o.Region == to && o.Trouble == FreezeAllocator || o.Region == from && o.Trouble == LagWatches ||
			o.Region == from && from != to && (o.Trouble == FreezeAPIServer || o.Trouble.hitsAllocator())
	}
}

func latest(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
func earliest(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
