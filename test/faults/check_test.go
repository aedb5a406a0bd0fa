package faults

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// findings are the broken promises, by promise, and counts of what the promises' limits allow.
type findings struct {
	twoMatches, endedMatches, splitKeys, leaks []string
	counts                                     map[string]int
}

func (h *history) check() findings {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := findings{counts: map[string]int{}}
	h.checkOneMatchEach(&f)
	told := h.checkNoMatchEnded(&f)
	h.checkKeys(&f)
	h.checkLeaks(&f, told)
	return f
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

func (h *history) checkOneMatchEach(f *findings) {
	byServer := map[serverID][]porcupine.Operation{}
	add := func(id serverID, s step, when span) {
		byServer[id] = append(byServer[id], porcupine.Operation{Input: s, Call: when.from.UnixNano(), Return: when.to.UnixNano()})
	}
	for _, m := range h.matches {
		for id, finished := range m.finishes {
			taken := span{m.tries[0].from, finished.from} // unless an answer names it, Confirm did
			if i := slices.IndexFunc(m.tries, func(t try) bool { return t.err == nil && t.server() == id }); i >= 0 {
				taken.to = m.tries[i].to
			}
			add(id, step{match: m.id}, taken)
			add(id, step{match: m.id, finish: true}, finished)
		}
		for _, told := range m.told {
			if spell := h.byGrant[told]; spell == nil || m.kind != joining && spell.match != m.id {
				f.twoMatches = append(f.twoMatches, fmt.Sprintf("%s was told of %v, but the API server saw %+v", m.id, told, spell))
			}
		}
	}
	for id, operations := range byServer {
		if !porcupine.CheckOperations(oneMatchAtATime, operations) {
			f.twoMatches = append(f.twoMatches, fmt.Sprintf("%v served two matches at once", id))
		}
	}
}

func (h *history) checkNoMatchEnded(f *findings) (told map[*tenancy]bool) {
	told = map[*tenancy]bool{}
	for _, m := range h.matches {
		if len(m.told) > 0 {
			f.counts["answers to "+string(m.kind)+" callers"]++
		}
		for _, g := range m.told {
			told[h.byGrant[g]] = true
		}
	}
	for _, spell := range h.tenancies {
		switch {
		case spell.end == "" || spell.end == string(agonesv1.StateReady):
		case told[spell]:
			f.endedMatches = append(f.endedMatches, fmt.Sprintf("%v of %s became %s: %s", spell.serverID, spell.match, spell.end, spell.reason))
		default:
			f.counts["untold servers shut down as "+spell.reason]++
		}
	}
	return told
}

func (h *history) checkKeys(f *findings) {
	for _, m := range h.matches {
		if m.kind != keyed || len(m.told) < 2 {
			continue
		}
		f.counts["keys asked again during their match"]++
		if m.told[0].serverID == m.told[1].serverID {
			continue
		}
		// A key may split only if a fault kept its entry regions from knowing of each other's claims.
		regions := []string{m.told[0].region}
		for _, t := range m.tries {
			regions = append(regions, t.entry)
		}
		last := m.tries[len(m.tries)-1]
		disturbed := h.during(span{m.tries[0].from, last.to}, regions, killAllocator, freezeAllocator)
		parted := h.during(span{m.tries[0].from, last.to}, regions, isolate, cutOneWay, losePeerReplies, freezeAPIServer)
		if retried := len(m.tries) > 2; disturbed || parted && last.unheard || retried && (parted || last.unheard) {
			f.counts["keys split within the stated limits"]++
		} else {
			f.splitKeys = append(f.splitKeys, fmt.Sprintf("%s was given %v: %s", m.id, m.told, describe(m)))
		}
	}
}

// during reports whether one of the troubles touched one of the regions at that time.
func (h *history) during(when span, regions []string, troubles ...trouble) bool {
	return slices.ContainsFunc(h.faults, func(f fault) bool {
		return f.overlaps(when) && slices.Contains(troubles, f.trouble) && (slices.Contains(regions, f.region) || slices.Contains(regions, f.other))
	})
}

func (h *history) checkLeaks(f *findings, told map[*tenancy]bool) {
	matches := map[string]*match{}
	for _, m := range h.matches {
		matches[m.id] = m
	}
	for _, spell := range h.open {
		m := matches[spell.match]
		switch limit := h.limitFor(spell, m); {
		case told[spell]:
			f.counts["servers left Allocated, known to a caller"]++
		case limit != "":
			f.counts["servers left Allocated, untold: "+limit]++
		default:
			f.leaks = append(f.leaks, fmt.Sprintf("%v of %s, with %+v: %s", spell.serverID, spell.match, spell.record, describe(m)))
		}
	}
}

// limitFor names the stated limit under which a server may stay Allocated with nobody told, if any does.
func (h *history) limitFor(spell *tenancy, m *match) string {
	if spell.record.Sealed {
		return "sealed by a call whose answer was lost"
	}
	if m == nil || m.kind == confirming || len(spell.record.Entries) == 0 {
		return ""
	}
	sent := time.UnixMilli(spell.record.Entries[0].SentAt)
	for _, t := range m.tries {
		if !strings.HasSuffix(spell.record.Entries[0].Sender, t.entry) || sent.Before(t.from.Add(-time.Millisecond)) {
			continue
		}
		// A duty is safe once stored, which takes a moment, or as long as the API server is frozen.
		if h.during(span{t.from, t.to.Add(callDeadline)}, []string{t.entry}, killAllocator) {
			return "the sender died"
		}
		if t.err != nil && (billetv1.FailureOf(t.err) == nil || strings.Contains(t.err.Error(), "the replica serving")) || h.during(t.span, []string{t.entry}, freezeAllocator) {
			return "the reply was sent and lost"
		}
	}
	return ""
}

func describe(m *match) (text string) {
	if m == nil {
		return "no caller asked for it"
	}
	for _, t := range m.tries {
		text += fmt.Sprintf("\n\t%s to %s, %s at %s (unheard: %t): %v %v %v",
			t.from.Format(time.StampMilli), t.to.Format("05.000"), m.kind, t.entry, t.unheard, t.server(), t.reply.GetAttempts(), t.err)
	}
	return text
}
