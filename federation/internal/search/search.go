// Package search decides what a request asks next, given what it has heard so far. It reads no
// clock and opens no connection: its caller carries out each Action, and records what came of it.
package search

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/policy"
)

const (
	maxRounds = 4
	// maxAttemptsShown bounds a reply's list of attempts. A long wait drops the oldest.
	maxAttemptsShown = 64
)

// Target is a cluster that a request may ask.
type Target struct {
	Cluster string
	// Index is the caller's own number for it.
	Index   int
	Outlook policy.Outlook
	// Hopeful means that a cluster whose Outlook is Down is only slow.
	Hopeful bool
}

// Round is what is known as one pass over the clusters begins.
type Round struct {
	// Holders are the clusters that hold the request's key, latest first.
	Holders []Target
	// Silence, if set, says which other cluster may hold the key. Nothing new is then claimed.
	Silence string
	// Tries come before Plan, in order.
	Tries []Try
	// Plan is the clusters that the policies allow, in order.
	Plan []Target
	// Turn is set for a waiting request, which claims only from the first of Plan.
	Turn bool
}

// Kind is a kind of Action.
type Kind uint8

// The kinds.
const (
	// Stop ends the round or the request, with no server.
	Stop Kind = iota
	// Replay asks Target for the server that the key holds there, and for no other.
	Replay
	// Claim asks Target for a server.
	Claim
	// Skip leaves Target unasked. The caller says why, with Skipped.
	Skip
	// StartChecks asks all of Rest at once whether they have a server, so that "none" takes one round trip.
	StartChecks
	// ReadCheck records Target as full, if its check has said so.
	ReadCheck
	// AwaitCheck is ReadCheck after waiting for the answer.
	AwaitCheck
	// AwaitConnection begins another round if a cluster comes back within a moment.
	AwaitConnection
	// Retry begins another round after a pause, if the retry budget allows.
	Retry
	// Probe waits to hear what Target has for the selector of Try. The caller says so, with Probed.
	Probe
)

// Action is the next thing to do.
type Action struct {
	Kind   Kind
	Target Target
	// Rest are the clusters still in line after Target.
	Rest []Target
	// Try is set for a Probe, and for a Claim that must carry only its selector.
	Try *Try
	// Tries are those still to be made, this one included. Their probes are all sent at once.
	Tries []Try

	leavesTime bool
}

// HasFallback reports whether a promising cluster is next in line, so that this one must leave it time.
func (a Action) HasFallback() bool {
	return a.leavesTime || len(a.Rest) > 0 && a.Rest[0].Outlook == policy.Open
}

// Search is what one request has heard. The zero Search has heard nothing.
type Search struct {
	// MayHaveAllocated is set by any unknown outcome.
	MayHaveAllocated bool
	// Attempts are the latest, for the reply.
	Attempts []*billetv1.Attempt

	results  map[string]Result
	findings map[tryID]finding
	rounds   int
	// keyCluster is set while a cluster is known to hold the key, and mismatch if that is for another request.
	keyCluster, mismatch string
	gaveUp               bool

	// left is what remains of the round. last is the action under way, or Stop if there is none.
	left     Round
	last     Action
	checking bool
}

// Begin starts a round.
func (s *Search) Begin(round Round) {
	s.left, s.last, s.checking = round, Action{}, false
	s.expectKey()
	if !round.Turn {
		s.rounds++
	}
}

func (s *Search) expectKey() {
	s.keyCluster = ""
	if len(s.left.Holders) > 0 {
		s.keyCluster = s.left.Holders[0].Cluster
	}
}

// Next says what to do now.
func (s *Search) Next() Action {
	s.last = s.next()
	return s.last
}

func (s *Search) next() Action {
	if s.Refused() {
		return Action{Kind: Stop}
	}
	if s.keyCluster == "" {
		if action, ok := s.nextTry(); ok {
			return action
		}
		if s.last.Try != nil {
			s.last = Action{} // the plan begins here
		}
		if s.Pinned() {
			return s.afterRound()
		}
		if action, ok := s.nextInPlan(); ok {
			return action
		}
	} else if len(s.left.Holders) > 0 && s.last.Kind != Replay {
		holder := s.left.Holders[0]
		delete(s.results, holder.Cluster) // an earlier "full" says nothing about the key
		return Action{Kind: Replay, Target: holder}
	}
	return s.afterRound()
}

// nextInPlan deals with the first cluster that has not yet given its last word.
func (s *Search) nextInPlan() (Action, bool) {
	if !s.left.Turn && len(s.results) > 0 {
		s.dropAnswered()
	}
	if len(s.left.Plan) == 0 {
		return Action{}, false
	}
	target, rest := s.left.Plan[0], s.left.Plan[1:]
	kind := s.approach(target)
	switch {
	case kind == StartChecks:
		s.checking = true
	case s.left.Turn:
		s.left.Plan = nil
	case kind == Claim, kind == Skip:
		s.left.Plan = rest
	}
	return Action{Kind: kind, Target: target, Rest: rest}, true
}

// dropAnswered shortens the plan: all of it as the round reaches it, and after that only where a check has just answered.
func (s *Search) dropAnswered() {
	answered := func(t Target) bool { return s.results[t.Cluster].Reached && !s.results[t.Cluster].Again }
	if s.last.Kind == Stop {
		s.left.Plan = slices.DeleteFunc(s.left.Plan, answered)
	} else if len(s.left.Plan) > 0 && answered(s.left.Plan[0]) {
		s.left.Plan = s.left.Plan[1:]
	}
}

func (s *Search) approach(target Target) Kind {
	someFull, someBusy := s.any(Result.Full), s.any(Result.Overloaded)
	prepared := s.last.Kind != Stop && s.last.Target == target // its checks have just been started or read
	switch {
	case s.left.Turn, prepared:
		return Claim
	// Until a live cluster has answered, even those that are down are tried.
	case target.Outlook == policy.Broken, target.Outlook == policy.Down && (someFull || someBusy) && !target.Hopeful:
		return Skip
	case s.checking && target.Outlook == policy.LooksFull:
		return AwaitCheck
	case s.checking:
		return ReadCheck
	case someFull || target.Outlook == policy.LooksFull:
		return StartChecks
	}
	return Claim
}

func (s *Search) afterRound() Action {
	reached := s.any(func(r Result) bool { return r.Reached })
	switch {
	case s.left.Turn, s.rounds >= maxRounds:
	case !reached && s.rounds == 1 && s.keyCluster == "":
		return Action{Kind: AwaitConnection}
	case reached && s.any(func(r Result) bool { return r.Again }):
		return Action{Kind: Retry}
	}
	return Action{Kind: Stop}
}

// Record notes how an attempt at a cluster ended.
func (s *Search) Record(cluster, endpoint string, result Result, took time.Duration) {
	if s.last.Kind == Replay && result.Full() {
		s.Show(cluster, endpoint, Result{Outcome: result.Outcome, Message: "the key no longer holds a server there"}, took)
		delete(s.results, cluster) // that match is over, which says nothing about room
		s.left.Holders, s.last = s.left.Holders[1:], Action{}
		s.expectKey()
		return
	}
	if try := s.last.Try; try != nil && s.recordTry(*try, result) {
		result.Message = fmt.Sprintf("it has no server for gameServerSelectors[%d]", try.Selector)
		s.Show(cluster, endpoint, result, took)
		return
	}
	s.Show(cluster, endpoint, result, took)
	if s.results == nil {
		s.results = map[string]Result{}
	}
	s.results[cluster] = result
	s.MayHaveAllocated = s.MayHaveAllocated || result.Outcome == billetv1.Outcome_UNKNOWN
	switch {
	case result.Refusal == billetv1.Failure_KEY_MISMATCH:
		s.mismatch = cluster
	case result.HoldsKey:
		s.keyCluster = cluster
	}
}

// Skipped notes why a cluster was not asked, unless an earlier round has said how it stands.
func (s *Search) Skipped(cluster, endpoint, why string) {
	if last, known := s.results[cluster]; known && s.last.Try == nil {
		last.Again = false
		s.results[cluster] = last
		return
	}
	s.Record(cluster, endpoint, Result{Outcome: billetv1.Outcome_NOT_DONE, Message: why}, 0)
}

// Busy notes that a cluster was not asked because it has all the attempts that it can take.
func (s *Search) Busy(cluster, endpoint string) {
	s.Record(cluster, endpoint, Result{
		Outcome: billetv1.Outcome_NOT_DONE, Refusal: billetv1.Failure_OVERLOADED, Reached: true, Message: "it is busy with earlier requests",
	}, 0)
}

// Show lists an attempt in the reply, without taking it for where its cluster stands.
func (s *Search) Show(cluster, endpoint string, result Result, took time.Duration) {
	if len(s.Attempts) == maxAttemptsShown {
		s.Attempts = slices.Delete(s.Attempts, 0, 1)
	}
	s.Attempts = append(s.Attempts, &billetv1.Attempt{
		Cluster: cluster, Endpoint: endpoint, Outcome: result.Outcome, Took: durationpb.New(took), Message: result.Message,
	})
}

// GiveUp ends the search, whatever is left to ask.
func (s *Search) GiveUp() { s.gaveUp = true }

// Refused reports whether the request must end now, with no other cluster asked.
func (s *Search) Refused() bool {
	return s.gaveUp || s.mismatch != "" || s.left.Silence != "" && s.keyCluster == ""
}

// KeyHeld reports whether a cluster holds the request's key, so that no new server may be claimed.
func (s *Search) KeyHeld() bool { return s.keyCluster != "" }

// Result returns where a cluster stands, if it has been asked or skipped.
func (s *Search) Result(cluster string) (Result, bool) {
	result, known := s.results[cluster]
	return result, known
}

// Excluded reports whether a cluster must not be asked again.
func (s *Search) Excluded(cluster string) bool { return s.results[cluster].excludes() }

// AnyExcluded reports whether any cluster must not be asked again.
func (s *Search) AnyExcluded() bool { return s.any(Result.excludes) }

// Overloaded reports whether a cluster that was too busy might serve the request later.
func (s *Search) Overloaded() bool { return s.any(Result.Overloaded) && !s.Refused() }

// ForgetStale drops the answers that a wait has put out of date.
func (s *Search) ForgetStale() {
	if s.gaveUp {
		return
	}
	s.rounds = 0
	maps.DeleteFunc(s.results, func(_ string, r Result) bool { return !r.excludes() })
}

func (s *Search) any(holds func(Result) bool) bool {
	for _, result := range s.results {
		if holds(result) {
			return true
		}
	}
	return false
}
