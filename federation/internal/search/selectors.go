package search

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/policy"
)

// Try is one selector in one cluster, for a request with selectorsFirst.
type Try struct {
	Target
	// Selector is its place in the request's list.
	Selector int
	// Rejoin means that the selector looks for one player's match, which no other server can stand in for.
	Rejoin bool
}

// Finding is what a cluster has for one selector.
type Finding uint8

// The findings.
const (
	// Silent means that the cluster gave no answer.
	Silent Finding = iota
	// NoServer means that nothing there matches.
	NoServer
	// HasServer means that something does, or that the cluster holds the request's key.
	HasServer
	// CannotSay is for stock Agones, which can only be asked by claiming.
	CannotSay
)

type tryID struct {
	selector int
	cluster  string
}

func (t Try) id() tryID { return tryID{t.Selector, t.Cluster} }

type finding struct {
	Finding
	rejoin bool
	// trouble says why the cluster could not be asked, or gave no server.
	trouble string
}

// pins reports whether the player's match is known to be there, so that no later selector may be used.
func (f finding) pins() bool { return f.rejoin && f.Finding == HasServer }

// nextTry goes through the round's tries. Only answers to this request decide, never a summary of capacity.
func (s *Search) nextTry() (Action, bool) {
	for len(s.left.Tries) > 0 {
		try := s.left.Tries[0]
		if pin, pinned := s.pin(); pinned && pin.selector < try.Selector {
			break
		}
		found, known := s.findings[try.id()]
		probed := s.last.Kind == Probe && *s.last.Try == try
		switch {
		case known && found.Finding == NoServer, probed && found.Finding == Silent:
		case s.Excluded(try.Cluster):
			s.find(try, found.Finding, s.results[try.Cluster].String())
		case probed, found.pins():
			s.left.Tries = s.left.Tries[1:]
			return Action{Kind: Claim, Target: try.Target, Try: &try, leavesTime: !found.pins()}, true
		default:
			return Action{Kind: Probe, Target: try.Target, Try: &try, Tries: s.left.Tries}, true
		}
		s.left.Tries = s.left.Tries[1:]
	}
	return Action{}, false
}

// Askable reports whether a probe of the cluster is worth waiting for.
func (t Target) Askable() bool { return t.Outlook < policy.Down || t.Hopeful }

// Probed notes the answer to a Probe. With Silent, trouble says why.
func (s *Search) Probed(found Finding, trouble string) { s.find(*s.last.Try, found, trouble) }

func (s *Search) find(try Try, found Finding, trouble string) {
	if s.findings == nil {
		s.findings = map[tryID]finding{}
	}
	s.findings[try.id()] = finding{found, try.Rejoin, trouble}
}

// recordTry notes a claim for one selector. It reports whether that is all there is to note:
// "full" says nothing of the cluster's servers for the other selectors.
func (s *Search) recordTry(try Try, result Result) (done bool) {
	switch {
	case result.Full():
		s.find(try, NoServer, "")
		delete(s.results, try.Cluster)
		return true
	case result.Outcome != billetv1.Outcome_ALLOCATED:
		s.find(try, s.findings[try.id()].Finding, result.String())
		// One failure in a round is enough, or each selector would wait for the same timeout.
		s.left.Tries = slices.DeleteFunc(s.left.Tries, func(t Try) bool { return t.Cluster == try.Cluster })
	}
	return false
}

// pin returns the first try that has found the player's match.
func (s *Search) pin() (first tryID, pinned bool) {
	for id, found := range s.findings {
		if found.pins() && (!pinned || compareTries(id, first) < 0) {
			first, pinned = id, true
		}
	}
	return first, pinned
}

// Pinned reports whether a cluster has the player's match and has not yet given it, so that no new match may be made.
func (s *Search) Pinned() bool {
	_, pinned := s.pin()
	return pinned
}

// ForgetFindings drops what a pause has put out of date. Where the player's match is stays known until that cluster denies it.
func (s *Search) ForgetFindings() {
	maps.DeleteFunc(s.findings, func(_ tryID, f finding) bool { return !f.pins() })
}

// Unheard is for a request that has just been given a server. It tells of the clusters that may have had one for an earlier selector.
func (s *Search) Unheard() (warnings []string) {
	if len(s.findings) == 0 || s.keyCluster != "" {
		return nil
	}
	var named []string
	for _, id := range slices.SortedFunc(maps.Keys(s.findings), compareTries) {
		// A claim with every selector has tried them all in its own cluster.
		earlier := s.last.Try == nil && id.cluster != s.last.Target.Cluster || s.last.Try != nil && id.selector < s.last.Try.Selector
		if trouble := s.findings[id].trouble; earlier && trouble != "" && !slices.Contains(named, id.cluster) && len(named) < maxNamed {
			named = append(named, id.cluster)
			warnings = append(warnings, fmt.Sprintf(
				"selectorsFirst: cluster %q may have a server for gameServerSelectors[%d], and a later selector was used: %s",
				id.cluster, id.selector, trouble))
		}
	}
	return warnings
}

func compareTries(a, b tryID) int {
	return cmp.Or(cmp.Compare(a.selector, b.selector), cmp.Compare(a.cluster, b.cluster))
}

func (s *Search) pinFailure() (billetv1.Failure_Reason, string) {
	pin, _ := s.pin()
	reason := billetv1.Failure_CLUSTERS_UNAVAILABLE
	if s.results[pin.cluster].Overloaded() {
		reason = billetv1.Failure_OVERLOADED
	}
	return reason, fmt.Sprintf("cluster %q has the match that gameServerSelectors[%d] looks for, and did not give it (%s); "+
		"no later selector was used, so retry", pin.cluster, pin.selector, cmp.Or(s.findings[pin].trouble, "no time was left to ask it"))
}
