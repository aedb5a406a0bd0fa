package promises

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// viewer is a watcher of a story whose one match, in eu, began at 5 ms.
type viewer struct {
	story
	*watcher
	server *tenancy
}

func (v viewer) sees(ms int, what billetv1.MatchEvent_Type, reason billetv1.MatchEnd_Reason) viewer {
	v.hear(&billetv1.MatchEvent{Type: what, Cluster: "eu", End: &billetv1.MatchEnd{Reason: reason}, Match: &billetv1.Match{
		ServerName: v.server.name, StartedAt: timestamppb.New(v.server.claimed), Labels: map[string]string{matchLabel: v.server.match},
	}}, at(ms))
	return v
}

func (v viewer) start(ms int) viewer { return v.sees(ms, billetv1.MatchEvent_STARTED, 0) }

func (v viewer) end(ms int, reason billetv1.MatchEnd_Reason) viewer {
	return v.sees(ms, billetv1.MatchEvent_ENDED, reason)
}

func (v viewer) loses(cluster string, from, to int) viewer {
	v.hear(&billetv1.MatchEvent{Type: billetv1.MatchEvent_CLUSTER_LOST, Cluster: cluster}, at(from))
	v.hear(&billetv1.MatchEvent{Type: billetv1.MatchEvent_CLUSTER_FOUND, Cluster: cluster}, at(to))
	return v
}

// finishes has the game call Ready at 5 s.
func (v viewer) finishes() viewer {
	v.server.becomes(5010, agonesv1.StateReady, "")
	v.match.finishes = []finish{{v.server.serverID, span{at(5000), at(5020)}}}
	return v
}

// suffers has a fault end the game at 5 s, which the controller records at 5.1 s.
func (v viewer) suffers(trouble Trouble) viewer {
	v.deadServers[v.server.serverID] = at(5000)
	v.fault(5000, 6000, trouble, eu0, "")
	v.outages[0].Server = v.server.name
	v.server.becomes(5100, agonesv1.StateUnhealthy, "some reason")
	return v
}

func TestWatchers(t *testing.T) {
	const (
		ready, crashed, nodeLost = billetv1.MatchEnd_BACK_TO_READY, billetv1.MatchEnd_CRASHED, billetv1.MatchEnd_NODE_LOST
		noReason                 = billetv1.MatchEnd_REASON_UNSPECIFIED
	)
	for name, tc := range map[string]struct {
		// finding is empty if nothing is wrong.
		finding string
		write   func(viewer)
	}{
		"seen as it was":                    {"", func(v viewer) { v.finishes().start(20).end(5030, ready) }},
		"seen before the history saw it":    {"", func(v viewer) { v.finishes().start(20).end(5005, ready) }},
		"a crash, ahead of the controller":  {"", func(v viewer) { v.suffers(CrashGame).start(20).end(5010, crashed) }},
		"an eviction":                       {"", func(v viewer) { v.suffers(EvictPod).start(20).end(5010, nodeLost) }},
		"late, with the region lost":        {"", func(v viewer) { v.finishes().start(20).loses("eu", 5500, 9000).end(9000, ready) }},
		"late, with every entry point lost": {"", func(v viewer) { v.finishes().start(20).loses("", 4000, 9000).end(9000, noReason) }},
		"wholly inside a loss":              {"", func(v viewer) { v.finishes().loses("eu", 0, 9000) }},
		"late by a short freeze": {"", func(v viewer) {
			v.finishes().start(20).end(7500, ready).fault(4000, 7000, FreezeAllocator, eu0, "")
		}},

		"never seen":                    {"never seen, and", func(v viewer) { v.finishes() }},
		"never seen, with another lost": {"never seen, and", func(v viewer) { v.finishes().loses("us", 0, 9000) }},
		"its end missed":                {"end was never seen", func(v viewer) { v.finishes().start(20) }},
		"its end missed in a loss":      {"end was never seen", func(v viewer) { v.finishes().start(20).loses("eu", 4000, 9000) }},
		"an end with no start":          {"without a start", func(v viewer) { v.finishes().end(5030, ready) }},
		"started twice":                 {"twice", func(v viewer) { v.finishes().start(20).start(900).end(5030, ready) }},
		"ended twice":                   {"twice", func(v viewer) { v.finishes().start(20).end(5030, ready).end(5900, ready) }},
		"ended early":                   {"while it ran", func(v viewer) { v.finishes().start(20).end(4990, ready) }},
		"ended early, in a loss":        {"while it ran", func(v viewer) { v.finishes().start(20).loses("", 99, 999).end(999, noReason) }},
		"ended before the fault":        {"while it ran", func(v viewer) { v.suffers(CrashGame).start(20).end(4990, crashed) }},
		"ended, and runs still":         {"while it ran", func(v viewer) { v.start(20).end(4990, nodeLost) }},
		"a clean end as a crash":        {"the reason", func(v viewer) { v.finishes().start(20).end(5030, crashed) }},
		"a crash as a lost Node":        {"the reason", func(v viewer) { v.suffers(CrashGame).start(20).end(5030, nodeLost) }},
		"an eviction as a crash":        {"the reason", func(v viewer) { v.suffers(EvictPod).start(20).end(5030, crashed) }},
		"no reason, and no loss":        {"the reason", func(v viewer) { v.finishes().start(20).end(5030, noReason) }},
		"late":                          {"seen late", func(v viewer) { v.finishes().start(20).end(7500, ready) }},
		"late, and lost later still":    {"seen late", func(v viewer) { v.finishes().start(20).loses("eu", 8000, 9000).end(9000, ready) }},
		"a long cut, never reported": {"seen late", func(v viewer) {
			v.finishes().start(20).end(30_000, ready).fault(4000, 30_000, Isolate, eu0, "")
		}},
		"deselected": {"deselected", func(v viewer) { v.finishes().start(20).sees(900, billetv1.MatchEvent_DESELECTED, 0) }},
		"of another Fleet": {"no match that it asked for", func(v viewer) {
			v.fleet = ConfirmFleet
			v.finishes().start(20)
		}},
		"never found again": {"never found", func(v viewer) {
			v.finishes().start(20).end(5030, ready).hear(&billetv1.MatchEvent{Type: billetv1.MatchEvent_CLUSTER_LOST, Cluster: "us"}, at(6000))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			found := tell(Unkeyed, func(s story) {
				v := viewer{s, newWatcher("w", ""), s.claim(5, "eu", "eu")}
				s.watchers = []*watcher{v.watcher}
				s.tells(allocate, eu0, 0, v.server)
				tc.write(v)
			}).Broken(EndsAreSeen)
			if tc.finding == "" {
				assert.Empty(t, found)
				return
			}
			require.Len(t, found, 1)
			assert.Contains(t, found[0].Evidence, tc.finding)
		})
	}
}

func TestTheGamesWord(t *testing.T) {
	for name, tc := range map[string]struct {
		spoke, answered         int
		shared, warned, allowed bool
	}{
		"before the answer":                  {spoke: 500, answered: 600, allowed: true},
		"after it":                           {spoke: 700, answered: 600},
		"never, or only in an earlier match": {answered: 1100},
		"never, on a shared server":          {answered: 1100, shared: true, warned: true, allowed: true},
		"the same, with no warning":          {answered: 1100, shared: true},
		"the same, with time left":           {answered: 600, shared: true, warned: true},
		"never, and it could be taken back":  {answered: 1100, warned: true},
	} {
		t.Run(name, func(t *testing.T) {
			report := tell(Acknowledging, func(s story) {
				server := s.played(5, "eu", "eu")
				answer := s.tells(allocate, eu0, 0, server)
				answer.to, answer.warned, server.shared = at(tc.answered), tc.warned, tc.shared
				if tc.spoke > 0 {
					server.spoke = at(tc.spoke)
				}
			})
			assert.Equal(t, tc.allowed, len(report.Broken(NotBeforeTheWord)) == 0, "%v", report.Findings)
		})
	}
}
