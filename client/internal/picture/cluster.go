package picture

import (
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// keptEnds is as many as a cluster remembers, and so can tell of again. Up to twice as many are kept.
const keptEnds = 10_000

// cluster is what the user has been told of one cluster.
type cluster struct {
	name string
	tell func(*event)
	// running is by server name. The latest ends are in ended, and those before them in endedEarlier.
	running             map[string]*billetv1.Match
	ended, endedEarlier map[uint64]bool
	// lostAt is zero unless it has been said to be lost.
	lostAt time.Time

	// behindSince is set while a recap is due, and held has the stream's events meanwhile.
	behindSince time.Time
	held        []*event
	// silent means that the stream has no news of it, and askedTooSoon that it had none when the last recap was asked for.
	silent, askedTooSoon bool
	// failedAt is when it last gave no recap.
	failedAt time.Time
}

var seed = maphash.MakeSeed()

func fingerprint(m *billetv1.Match) uint64 {
	if m.GetId() != "" {
		return maphash.String(seed, m.GetId())
	}
	return maphash.String(seed, m.GetServerName()+" "+m.GetStartedAt().AsTime().String())
}

func (c *cluster) hasEnded(m *billetv1.Match) bool {
	mark := fingerprint(m)
	return c.ended[mark] || c.endedEarlier[mark]
}

func (c *cluster) remember(m *billetv1.Match) {
	if c.ended == nil || len(c.ended) >= keptEnds {
		c.endedEarlier, c.ended = c.ended, map[uint64]bool{}
	}
	c.ended[fingerprint(m)] = true
}

// differ reports whether two matches of one server are certainly not the same. Their starts do not show it:
// a replica that came later knows only of the latest join.
func differ(a, b *billetv1.Match) bool {
	return a.GetId() != "" && b.GetId() != "" && a.GetId() != b.GetId()
}

// predates reports whether a match may have come before the one that is known to run on its server.
func predates(m, known *billetv1.Match) bool {
	same := m.GetId() != "" && m.GetId() == known.GetId()
	return known != nil && !same && m.GetStartedAt().AsTime().Before(known.GetStartedAt().AsTime())
}

func (c *cluster) lose(why string, now time.Time) {
	if c.lostAt.IsZero() {
		c.lostAt = now
		c.tell(&event{Type: billetv1.MatchEvent_CLUSTER_LOST, Cluster: c.name, Message: why})
	}
}

func (c *cluster) find() {
	if !c.lostAt.IsZero() {
		c.lostAt = time.Time{}
		c.tell(&event{Type: billetv1.MatchEvent_CLUSTER_FOUND, Cluster: c.name})
	}
}

// apply takes a stream's event, which may repeat what a recap or an earlier stream has said.
func (c *cluster) apply(e *event) {
	m := e.GetMatch()
	known := c.running[m.GetServerName()]
	switch kind := e.GetType(); {
	case kind == billetv1.MatchEvent_CLUSTER_FOUND:
		c.find()
	case kind > billetv1.MatchEvent_CLUSTER_FOUND || m == nil: // from a later release
		c.tell(e)
	case c.hasEnded(m), differ(m, known) && predates(m, known):
	case kind == billetv1.MatchEvent_ENDED, kind == billetv1.MatchEvent_DESELECTED:
		if known != nil && !differ(m, known) {
			c.drop(kind, m, e.GetEnd())
		}
	default:
		c.put(kind, m)
	}
}

func (c *cluster) put(kind billetv1.MatchEvent_Type, m *billetv1.Match) {
	known := c.running[m.GetServerName()]
	switch {
	case known != nil && !differ(m, known):
		if m.Id, m.StartedAt = known.GetId(), known.GetStartedAt(); proto.Equal(m, known) {
			return
		}
		kind = billetv1.MatchEvent_CHANGED
	case kind == billetv1.MatchEvent_CHANGED:
		kind = billetv1.MatchEvent_PRESENT
	}
	c.running[m.GetServerName()] = m
	c.tell(&event{Type: kind, Cluster: c.name, Match: m})
}

// drop takes a running match away, with all that was known of it if m has only its name.
func (c *cluster) drop(kind billetv1.MatchEvent_Type, m *billetv1.Match, end *billetv1.MatchEnd) {
	known := c.running[m.GetServerName()]
	delete(c.running, m.GetServerName())
	if kind == billetv1.MatchEvent_ENDED {
		c.remember(known)
		c.remember(m)
	}
	if len(m.GetLabels())+len(m.GetCounters())+len(m.GetLists()) == 0 {
		m = known
	} else if m != known {
		m.Id, m.StartedAt = known.GetId(), known.GetStartedAt()
	}
	c.tell(&event{Type: kind, Cluster: c.name, Match: m, End: end})
}

// catchUp takes a recap, and then what was held. It calls admitGap before it tells of an end that has no reason.
func (c *cluster) catchUp(recap []*event, admitGap func()) {
	endUnseen := func(m *billetv1.Match) {
		if c.lostAt.IsZero() {
			admitGap()
		}
		c.drop(billetv1.MatchEvent_ENDED, m, &billetv1.MatchEnd{Message: "it ended while out of sight, and its cluster does not remember how"})
	}
	live := map[string]*event{}
	for _, e := range recap {
		if m := e.GetMatch(); m != nil && e.GetEnd() == nil && !c.hasEnded(m) {
			live[m.GetServerName()] = e
		}
	}
	for _, e := range recap {
		m := e.GetMatch()
		known := c.running[m.GetServerName()]
		switch {
		case e.GetEnd() == nil, m == nil, c.hasEnded(m), predates(m, known):
		case differ(m, known) && live[m.GetServerName()].GetMatch().GetId() == known.GetId(): // whatever their starts say
		case e.GetType() == billetv1.MatchEvent_DESELECTED && (known == nil || differ(m, known)):
		default:
			if differ(m, known) {
				endUnseen(known)
			}
			if c.running[m.GetServerName()] == nil {
				c.put(billetv1.MatchEvent_STARTED, m)
			}
			c.drop(billetv1.MatchEvent_ENDED, m, e.GetEnd())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.running)) {
		switch known, now := c.running[name], live[name]; {
		case now == nil, differ(known, now.GetMatch()):
			endUnseen(known)
		case now.GetType() == billetv1.MatchEvent_DESELECTED:
			c.drop(billetv1.MatchEvent_DESELECTED, now.GetMatch(), nil)
		}
	}
	for _, e := range c.held {
		if e.GetType() == billetv1.MatchEvent_PRESENT && live[e.GetMatch().GetServerName()].GetType() == billetv1.MatchEvent_STARTED {
			e.Type = billetv1.MatchEvent_STARTED
		}
		c.apply(e)
	}
	c.held, c.behindSince = nil, time.Time{}
	c.find()
}
