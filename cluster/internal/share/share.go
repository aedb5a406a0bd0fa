// Package share keeps a release to its share of a Fleet's new matches, by a running credit: each match earns
// the release its share, and each that it serves costs 1. It does no I/O, and its caller does the locking.
package share

import (
	"math"
	"reflect"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/internal/release"
)

const (
	// match is the credit that one match costs. Whole numbers keep twenty shares of 5% from adding up to 0.999.
	match = 1_000_000
	// mostCredit bounds the run of matches that a release gets after a spell with no Ready server.
	mostCredit = 3 * match
)

// Splits are those of one namespace, by Fleet. Nil has none.
type Splits map[string]*Split

// A Split divides one Fleet's new matches between two versions, for one step.
type Split struct {
	terms terms
	// release and lastGood go on from step to step.
	release, lastGood *index.Version
	credit            int64
	// ready counts the Fleet's Ready servers of any version.
	ready, mostReady int64
}

// terms are what a Split is made from.
type terms struct {
	sets
	step  int32
	share int64
}

type sets struct{ release, lastGood rolloutv1.Set }

// Next returns the Split for a FleetRollout that has a releaseSet. It is last, which may be nil, if that still fits.
// A new one has counted no servers.
func Next(last *Split, rollout *rolloutv1.FleetRollout) *Split {
	status := &rollout.Status
	next := &Split{terms: terms{sets: sets{release: *status.ReleaseSet}, step: status.Step}}
	if fraction := release.Fraction(status.Share); fraction > 0 {
		next.terms.share = int64(math.Round(min(fraction, 1) * match))
	}
	if status.LastGoodSet != nil {
		next.terms.lastGood = *status.LastGoodSet
	}
	switch {
	case last != nil && reflect.DeepEqual(last.terms, next.terms):
		return last
	case last != nil && reflect.DeepEqual(last.terms.sets, next.terms.sets):
		next.release, next.lastGood = last.release, last.lastGood
	default:
		next.release = index.NewVersion(rollout.Spec.FleetName, next.terms.release.Name, next.terms.release.Labels)
		next.lastGood = index.NewVersion(rollout.Spec.FleetName, next.terms.lastGood.Name, next.terms.lastGood.Labels)
	}
	return next
}

// of returns the Split that a server's next match falls under, or nil. A join is no new match.
func (ss Splits) of(server *index.Server) *Split {
	if len(ss) == 0 || server == nil || server.Allocated {
		return nil
	}
	return ss[server.Fleet()]
}

// counting is of, but nil for a selector that selects a version.
func (ss Splits) counting(server *index.Server, selector *index.Selector) *Split {
	if s := ss.of(server); s != nil && selector.MayMatchBoth(s.release, s.lastGood) {
		return s
	}
	return nil
}

func (s *Split) isRelease(server *index.Server) bool { return server.Set() == s.terms.release.Name }

// Withholds reports whether a server is a Ready one of a release that has no share.
func (ss Splits) Withholds(server *index.Server) bool {
	s := ss.of(server)
	return s != nil && s.terms.share == 0 && s.isRelease(server)
}

// Replace notes that a server on offer changed. Either may be nil.
func (ss Splits) Replace(before, after *index.Server) {
	if s := ss.of(before); s != nil {
		s.ready--
	}
	s := ss.of(after)
	if s == nil {
		return
	}
	s.ready++
	s.mostReady = max(s.mostReady, s.ready)
	switch after.Set() {
	case s.terms.release.Name:
		s.release.See(after)
	case s.terms.lastGood.Name:
		s.lastGood.See(after)
	}
}

// Steer chooses a selector's server, as index.Query asks. It changes nothing.
func (ss Splits) Steer(selector *index.Selector, best func(*index.Selector) *index.Server) *index.Server {
	var onCredit *index.Server
	for rest := selector; ; {
		server := best(rest)
		if server == nil {
			return onCredit
		}
		s := ss.counting(server, selector)
		if s == nil {
			return server
		}
		afterServing := s.credit + s.terms.share - match
		switch releasesTurn := afterServing >= 0; {
		case releasesTurn == s.isRelease(server):
			return server
		case releasesTurn:
			if released := best(selector.Within(s.terms.release.Name)); released != nil {
				return released
			}
			return server
		case onCredit == nil && afterServing >= -s.mostDebt():
			onCredit = server
		}
		rest = rest.Without(s.terms.release.Name)
	}
}

// mostDebt lets a burst use the release's part of the Fleet's Ready servers, which is there to be used, and no more.
func (s *Split) mostDebt() int64 { return s.terms.share * s.mostReady / match * match }

// A Charge is what one claim did to a credit.
type Charge struct {
	split  *Split
	change int64
}

// Charge counts a claim on the server that was chosen for a selector.
func (ss Splits) Charge(server *index.Server, selector *index.Selector) Charge {
	s := ss.counting(server, selector)
	if s == nil {
		return Charge{}
	}
	change := min(s.terms.share, mostCredit-s.credit)
	if s.isRelease(server) {
		change = s.terms.share - match
	}
	s.credit += change
	return Charge{s, change}
}

// Refund undoes the charge of a claim that came to nothing.
func (c Charge) Refund() {
	if c.split != nil {
		c.split.credit = min(c.split.credit-c.change, mostCredit)
	}
}
