package promises

import (
	"time"

	"google.golang.org/grpc/codes"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
)

var eu0, eu1, us0, us1, asia0 = Replica{"eu", 0}, Replica{"eu", 1}, Replica{"us", 0}, Replica{"us", 1}, Replica{"asia", 0}

func at(ms int) time.Time { return time.UnixMilli(1_000_000 + int64(ms)) }

// story is a history with one match, written by hand. Times are in milliseconds.
type story struct {
	*History
	match *match
}

func tell(kind Kind, write func(story)) Report {
	s := story{newHistory(), &match{id: "m", kind: kind}}
	if kind != Unkeyed && kind != GameConfirmed {
		s.match.key = "m"
	}
	s.matches = []*match{s.match}
	write(s)
	for _, t := range s.tenancies {
		if t.end == "" {
			s.open[t.serverID] = t
		}
	}
	return s.check(Options{NewsTime: time.Second, EndTime: time.Second})
}

// claim is a server in one region that an attempt from another claimed.
func (s story) claim(ms int, sender, region string) *tenancy {
	t := &tenancy{
		serverID: serverID{region, "server" + clock(at(ms))}, match: "m", node: "node", claimed: at(ms), seen: at(ms + 2),
		attempt: claim.Entry{Attempt: claim.ID{1}, Sender: sender, SentAt: at(ms).UnixMilli()},
	}
	s.tenancies, s.byWrite[write{serverID: t.serverID}] = append(s.tenancies, t), t
	return t
}

// played is a claim whose game returns to Ready long after.
func (s story) played(ms int, sender, region string) *tenancy {
	return s.claim(ms, sender, region).becomes(60_000, agonesv1.StateReady, "")
}

func (t *tenancy) becomes(ms int, state agonesv1.State, reason string) *tenancy {
	t.end, t.reason, t.ended = state, reason, at(ms)
	return t
}

// fails adds a call that ends with a bare deadline. It is valid until the next is added.
func (s story) fails(v verb, entry Replica, from, to int) *call {
	s.match.calls = append(s.match.calls, call{
		verb: v, entry: entry, span: span{at(from), at(to)}, viaOwner: v == allocate && s.match.key != "", code: codes.DeadlineExceeded,
	})
	return &s.match.calls[len(s.match.calls)-1]
}

func (c *call) with(reason billetv1.Failure_Reason, attempts ...attempt) *call {
	c.reason, c.attempts = reason, attempts
	return c
}

func (s story) tells(v verb, entry Replica, ms int, t *tenancy) *call {
	unconfirmed := v == allocate && s.match.kind == Confirming
	s.match.grants = append(s.match.grants, grant{write{serverID: t.serverID}, len(s.match.calls), unconfirmed})
	c := s.fails(v, entry, ms, ms+10)
	c.code, c.server, c.replayed = codes.OK, t.serverID, t.claimed.Before(c.from)
	return c
}

func (c *call) knowing(cluster string) {
	c.keyCluster, c.askedAt = cluster, c.from.Add(-time.Millisecond)
}

func (s story) fault(from, to int, trouble Trouble, where Replica, peer string) {
	s.outages = append(s.outages, outage{Fault{Trouble: trouble, Replica: where, Peer: peer}, span{at(from), at(to)}, at(from + 1)})
}
