package promises

import (
	"fmt"
	"slices"

	"github.com/anishathalye/porcupine"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// The reasons that a cluster gives for shutting down an Allocated server.
const (
	reasonReleased     = "Released"
	reasonNotConfirmed = "NotConfirmed"
	reasonTakenBack    = "TakenBack"
)

// checker judges a history that nothing is changing.
type checker struct {
	*History
	Options
	Report
	byID map[string]*match
	// told holds the tenancies that some caller was told of.
	told map[*tenancy]audience
}

// audience is who was told of a tenancy. With neither field set, its own caller was, and did not confirm.
type audience struct{ players, joiners bool }

func (h *History) newChecker(options Options) *checker {
	k := &checker{History: h, Options: options, byID: map[string]*match{}, told: map[*tenancy]audience{}}
	for _, m := range h.matches {
		k.byID[m.id], m.tenancies = m, nil
		for _, g := range m.grants {
			t := h.byWrite[g.write]
			heard := k.told[t]
			k.told[t] = audience{heard.players || m.kind != Joining && !g.unconfirmed, heard.joiners || m.kind == Joining}
		}
	}
	for _, t := range h.tenancies {
		if m := k.byID[t.match]; m != nil {
			m.tenancies = append(m.tenancies, t)
		}
	}
	return k
}

func (h *History) check(options Options) Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	k := h.newChecker(options)
	k.countWork()
	k.checkOneMatchEach()
	k.checkEndings()
	k.checkKeys()
	k.checkStranded()
	k.checkWatchers()
	k.checkWords()
	return k.Report
}

// unsettled reports whether a server is Allocated that should not stay so.
func (h *History) unsettled() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	k := h.newChecker(Options{})
	k.checkStranded()
	return len(k.Findings) > 0
}

func (k *checker) countWork() {
	for _, o := range k.outages {
		add(&k.Report.Faults, o.Trouble, 1)
	}
	for _, m := range k.matches {
		if len(m.grants) > 0 {
			k.Report.Allocations++
			k.count("allocations for " + string(m.kind) + " callers")
		}
		if len(m.grants) > 0 && m.reused {
			k.count("keys reused for a next match")
		}
		for _, c := range m.calls {
			if c.succeeded() {
				k.count("calls of " + string(c.verb) + " that succeeded")
			} else {
				k.count("calls of " + string(c.verb) + " that failed")
			}
		}
	}
}

// step is a match taking or leaving a server.
type step struct {
	match  string
	finish bool
}

// oneMatchAtATime is a server as callers should see it. Its state is the match that holds it.
var oneMatchAtATime = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		holder, s := state.(string), input.(step)
		if s.finish {
			return holder == s.match, ""
		}
		return holder == "" || holder == s.match, s.match
	},
}

func (k *checker) checkOneMatchEach() {
	byServer := map[serverID][]porcupine.Operation{}
	note := func(id serverID, s step, when span) {
		byServer[id] = append(byServer[id], porcupine.Operation{Input: s, Call: when.from.UnixNano(), Return: when.to.UnixNano()})
	}
	for _, m := range k.matches {
		for _, finished := range m.finishes {
			told := m.grants[slices.IndexFunc(m.grants, func(g grant) bool { return g.serverID == finished.serverID })]
			note(finished.serverID, step{match: m.id}, span{m.calls[0].from, m.calls[told.call].to})
			note(finished.serverID, step{match: m.id, finish: true}, finished.span)
		}
		for _, told := range m.grants {
			if t := k.byWrite[told.write]; t == nil || m.kind != Joining && t.match != m.id {
				k.find(OneMatchEach, "%s was told of %v, but the API server saw %v%s", m.id, told.serverID, t, k.describe(m))
			}
		}
	}
	for id, operations := range byServer {
		if !porcupine.CheckOperations(oneMatchAtATime, operations) {
			k.find(OneMatchEach, "%v served two matches at once", id)
		}
	}
}

func (k *checker) checkEndings() {
	for _, t := range k.tenancies {
		if t.end == "" || t.end == agonesv1.StateReady {
			continue
		}
		if allowed, how := k.judgeEnding(t); allowed {
			k.count(how)
		} else {
			k.find(NoMatchEnded, "%s: %v%s", how, t, k.describe(k.byID[t.match]))
		}
	}
}

func (k *checker) judgeEnding(t *tenancy) (allowed bool, how string) {
	heard, told := k.told[t]
	killed, victim := k.killedAt(t.serverID, t.node)
	victim = victim && !killed.After(t.ended)
	shutDown := t.end == agonesv1.StateShutdown
	switch {
	case victim && t.end == agonesv1.StateUnhealthy && t.reason != "":
		return true, "servers ended by a fault of their own Pod or Node, and recorded Unhealthy"
	case shutDown && t.reason == reasonReleased:
		if t.shared || told && !k.byID[t.match].released(t) {
			return false, "a Release ended a match that it was not meant for"
		}
	case shutDown && t.reason == reasonNotConfirmed:
		if t.sealed || heard.players || heard.joiners || t.confirmBy.IsZero() || t.ended.Before(t.confirmBy) {
			return false, "it was confirmed, or still had time to be"
		}
	case victim && (told || t.reason == ""):
		return false, "a fault ended it, and it was not recorded Unhealthy"
	case told || t.sealed:
		return false, "somebody was told of it, or may have been"
	}
	return true, fmt.Sprintf("servers that became %s as %s", t.end, t.reason)
}

// checkWords looks for an answer that came before the game had begun to acknowledge. An earlier match's word does not count.
// A server that players may know of cannot be taken back, and so is given with a warning when its time is up.
func (k *checker) checkWords() {
	for _, m := range k.matches {
		for _, told := range m.grants {
			t, c := k.byWrite[told.write], m.calls[told.call]
			switch {
			case m.kind != Acknowledging || c.verb != allocate || t == nil:
			case !t.spoke.IsZero() && !c.to.Before(t.spoke):
				k.count("answers that followed the game's word")
			case c.warned && !c.to.Before(t.claimed.Add(acknowledgeWithin)) && (t.shared || m.lookedUpBefore(c)):
				k.count("answers that warned of a silent game, whose server a join or a Lookup had sealed")
			case c.warned && k.foundLate(t, c.to):
				k.count("answers that warned of a silent game, whose claim a replica first saw after its time")
			default:
				k.find(NotBeforeTheWord, "%s was told of %v%s", m.id, t, k.describe(m))
			}
		}
	}
}

func (m *match) lookedUpBefore(c call) bool {
	return slices.ContainsFunc(m.calls, func(other call) bool { return other.verb == lookup && other.from.Before(c.to) })
}

// released reports whether the match's own caller had asked for this server's end.
func (m *match) released(t *tenancy) bool {
	return m != nil && slices.ContainsFunc(m.calls, func(c call) bool {
		return c.verb == release && !c.from.After(t.ended) && (c.named == serverID{} || c.named == t.serverID)
	})
}
