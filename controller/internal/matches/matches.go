// Package matches follows the matches on each set's servers: when they began, and how they ended.
package matches

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

const (
	// keptEnds is how many of a set's latest ends are remembered.
	keptEnds = 100
	// keptReturns bounds the matches that wait for Take, which is called only during a release.
	keptReturns = 1000
)

// Match is a server that has a match or has left service, or a match whose server went back to Ready.
type Match struct {
	// Server is empty if it went back to Ready.
	Server string
	// Start is zero for a server that left service with no match.
	Start   time.Time
	Outcome Outcome
	// Cause says how it crashed.
	Cause string
}

// End is a match that finished or crashed.
type End struct {
	At      time.Time
	Lasted  time.Duration
	Crashed bool
}

// Tracker follows every set.
type Tracker struct {
	ended metric.Int64Counter

	mu    sync.Mutex
	bySet map[types.UID]*set
}

type set struct {
	// byServer loses a server when its deletion begins.
	byServer  map[types.UID]Match
	returns   []Match
	ends      []End
	lastCrash string
}

// NewTracker returns a Tracker that knows nothing until it is given the changes of an index.
func NewTracker() *Tracker {
	ended, _ := otel.Meter("billet/controller").Int64Counter("billet_fleet_matches_total",
		metric.WithDescription("Matches that ended, by outcome."))
	return &Tracker{ended: ended, bySet: map[types.UID]*set{}}
}

// Observe notes one change.
func (t *Tracker) Observe(change serverindex.Change, now time.Time) {
	server := change.Server()
	owner, state := serverindex.SetOf(server), server.Status.State
	if owner == "" {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	gone := change.New == nil || server.DeletionTimestamp != nil
	s := t.bySet[owner]
	if s == nil && gone {
		return
	}
	if s == nil {
		s = &set{byServer: map[types.UID]Match{}}
		t.bySet[owner] = s
	}
	match, known := s.byServer[server.UID]
	if !known && change.Old == nil {
		match.Start = storedStart(server)
	}
	running := known && match.Outcome == ""
	match.Server = server.Name

	switch {
	case gone:
		delete(s.byServer, server.UID)
		if running {
			match.Outcome = cmp.Or(OutcomeOf(&server.Status), Lost)
			t.end(s, server, match, now)
		}
	case known && !running:
	case state.Final():
		if match.Outcome = OutcomeOf(&server.Status); match.Outcome == Crashed {
			match.Cause = server.Name + ": " + cmp.Or(server.Status.Message, "it became "+string(state))
		}
		s.byServer[server.UID] = match
		if running {
			t.end(s, server, match, now)
		}
	case state == agonesv1.StateAllocated:
		if match.Start.IsZero() {
			match.Start = now
		}
		// Starts are compared with a stored time, which has microseconds.
		match.Start = match.Start.Truncate(time.Microsecond)
		s.byServer[server.UID] = match
	case running:
		delete(s.byServer, server.UID)
		match.Server, match.Outcome = "", Finished
		s.returns = keepLast(append(s.returns, match), keptReturns)
		t.end(s, server, match, now)
	}
}

func (t *Tracker) end(s *set, server *agonesv1.GameServer, match Match, now time.Time) {
	if match.Outcome != Lost {
		s.ends = keepLast(append(s.ends, End{At: now, Lasted: now.Sub(match.Start), Crashed: match.Outcome == Crashed}), keptEnds)
		s.lastCrash = cmp.Or(match.Cause, s.lastCrash)
	}
	t.ended.Add(context.Background(), 1, metric.WithAttributes(attribute.String("outcome", string(match.Outcome)),
		attribute.String("fleet_name", cmp.Or(server.Labels[agonesv1.FleetLabel], "none")), attribute.String("namespace", server.Namespace)))
}

func keepLast[T any](all []T, most int) []T { return all[max(len(all)-most, 0):] }

// Take returns a set's matches at one moment. Those whose servers went back to Ready are given only once.
func (t *Tracker) Take(owner types.UID) (all []Match) {
	t.with(owner, func(s *set) {
		all, s.returns = s.returns, nil
		for _, match := range s.byServer {
			all = append(all, match)
		}
	})
	return all
}

// PutBack undoes a Take whose matches were not counted.
func (t *Tracker) PutBack(owner types.UID, taken []Match) {
	returns := slices.DeleteFunc(slices.Clone(taken), func(m Match) bool { return m.Server != "" })
	t.with(owner, func(s *set) { s.returns = keepLast(append(returns, s.returns...), keptReturns) })
}

// Ends returns a set's latest ends, oldest first, and how the last crash came about.
func (t *Tracker) Ends(owner types.UID) (ends []End, lastCrash string) {
	t.with(owner, func(s *set) { ends, lastCrash = slices.Clone(s.ends), s.lastCrash })
	return ends, lastCrash
}

// Forget drops a deleted set.
func (t *Tracker) Forget(owner types.UID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.bySet, owner)
}

func (t *Tracker) with(owner types.UID, use func(*set)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.bySet[owner]; s != nil {
		use(s)
	}
}
