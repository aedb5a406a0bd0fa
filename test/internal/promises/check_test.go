package promises

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// broken stands where no limit may excuse a story.
const broken Limit = ""

type limitCase struct {
	kind  Kind
	want  Limit
	write func(story)
}

func testLimits(t *testing.T, promise Promise, excused func(Report) map[Limit]int, cases map[string]limitCase) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			report := tell(tc.kind, tc.write)
			if tc.want == broken {
				assert.Len(t, report.Broken(promise), 1)
				assert.Empty(t, excused(report))
			} else {
				assert.Empty(t, report.Findings)
				assert.Equal(t, map[Limit]int{tc.want: 1}, excused(report))
			}
		})
	}
}

func TestSplitKeys(t *testing.T) {
	// split has a key get a server in eu, and at that time another in us.
	split := func(s story, first Replica, ms int) *call {
		s.tells(allocate, first, 0, s.played(5, first.Region, "eu"))
		return s.tells(allocate, us0, ms, s.played(ms+5, "us", "us"))
	}
	// twice has both servers in eu.
	twice := func(s story, ms int) {
		s.tells(allocate, eu0, 0, s.played(5, "eu", "eu"))
		s.tells(allocate, us0, ms, s.played(ms+5, "us", "eu"))
	}
	testLimits(t, OneServerPerKey, func(r Report) map[Limit]int { return r.SplitKeys }, map[string]limitCase{
		"the entry knew the key's cluster, and a replica there was killed": {Keyed, broken, func(s story) {
			split(s, eu0, 500).knowing("eu")
			s.fault(400, 2000, KillAllocator, eu0, "")
		}},
		"the entry knew the key's cluster, one try had failed, and a link to a third region was cut": {Keyed, broken, func(s story) {
			s.fails(allocate, us0, -200, -100)
			split(s, eu0, 500).knowing("eu")
			s.fault(400, 2000, CutOneWay, asia0, "eu")
		}},
		"the entry knew the key's cluster, and was cut off from it": {Keyed, broken, func(s story) {
			split(s, eu0, 500).knowing("eu")
			s.fault(400, 2000, Isolate, eu0, "")
		}},
		"the entry had itself given the first server": {Keyed, broken, func(s story) { split(s, us1, 500) }},
		"the news had had its time":                   {Keyed, broken, func(s story) { split(s, eu0, 1500) }},
		"the news had had its time before the cut": {Keyed, broken, func(s story) {
			split(s, eu0, 3000).down = []string{"eu"}
			s.fault(1500, 4000, Isolate, eu0, "")
		}},
		"the news had had its time since the cut": {Keyed, broken, func(s story) {
			split(s, eu0, 3000)
			s.fault(-100, 1500, Isolate, eu0, "")
		}},
		"only the other region's connection lost its replies": {Keyed, broken, func(s story) {
			split(s, eu0, 3000)
			s.fault(-100, 4000, LosePeerReplies, eu0, "us")
		}},
		"the owner that knew was killed, with nothing in the way of its fellow's news": {Keyed, broken, func(s story) {
			split(s, eu0, 3000).knowing("eu")
			s.fault(2995, 4000, KillAllocator, us1, "")
		}},
		"an exact caller, in a partition": {Exact, broken, func(s story) {
			split(s, eu0, 3000)
			s.fault(-100, 4000, Isolate, eu0, "")
		}},
		"one cluster gave both, in a partition": {Keyed, broken, func(s story) {
			twice(s, 500)
			s.fault(-100, 4000, CutOneWay, eu0, "us")
		}},
		"one cluster gave both, and its new owner had had time to catch up": {Keyed, broken, func(s story) {
			twice(s, 3000)
			s.fault(1500, 4000, KillAllocator, eu0, "")
		}},
		"a Lookup found nothing": {Keyed, broken, func(s story) {
			s.tells(allocate, eu0, 0, s.played(5, "eu", "eu"))
			s.fails(lookup, us0, 500, 510).with(billetv1.Failure_KEY_NOT_FOUND)
		}},
		"a watch lagged, but not that of the key's cluster": {Keyed, broken, func(s story) {
			split(s, eu0, 3000)
			s.fault(-100, 4000, LagWatches, us0, "")
		}},
		"only the other region's connections were refused": {Keyed, broken, func(s story) {
			split(s, eu0, 3000)
			s.fault(-100, 4000, RefusePeer, eu0, "us")
		}},

		"the watch of the key's cluster lagged": {Keyed, limitBeforeNews, func(s story) {
			split(s, eu0, 3000)
			s.fault(-100, 4000, LagWatches, eu0, "")
		}},
		"the key outran the news": {Keyed, limitBeforeNews, func(s story) { split(s, eu0, 20) }},
		"the link was cut all the while": {Keyed, limitPartition, func(s story) {
			split(s, eu0, 3000)
			s.fault(-100, 4000, CutOneWay, eu0, "us")
		}},
		"the entry said that the link was down, with no fault inflicted": {Keyed, limitUnplannedPartition, func(s story) {
			split(s, eu0, 3000).down = []string{"eu"}
		}},
		"the entry's replica started during a partition": {Keyed, limitPartition, func(s story) {
			split(s, eu0, 3000)
			s.fault(1500, 4000, Isolate, eu0, "")
			s.fault(1600, 4000, KillAllocator, us0, "")
		}},
		"an entry that was cut off replayed the earlier attempt": {Keyed, limitPartition, func(s story) {
			earlier := s.played(-50, "us", "us")
			s.tells(allocate, eu0, 0, s.played(5, "eu", "eu"))
			s.tells(allocate, us0, 3000, earlier).knowing("us")
			s.fault(-100, 4000, Isolate, us0, "")
		}},
		"one cluster gave both, around a replica's freeze": {Keyed, limitTwoOwners, func(s story) {
			twice(s, 3000)
			s.fault(6, 4000, FreezeAllocator, eu0, "")
		}},
	})
}

func TestStrandedServers(t *testing.T) {
	unknown := attempt{"us", billetv1.Outcome_UNKNOWN}
	// leaves has a caller at eu0 leave while us claims a server.
	leaves := func(s story) *tenancy {
		s.fails(allocate, eu0, 0, 3)
		return s.claim(1, "eu", "us")
	}
	sentBy := func(s story, sender Replica) { s.Attempted(sender, s.match.calls[0].trace, "us", at(0), at(3)) }
	testLimits(t, NothingStranded, func(r Report) map[Limit]int { return r.Stranded }, map[string]limitCase{
		"a caller left mid-write, with no fault anywhere, and nothing was taken back": {Unkeyed, broken, func(s story) { leaves(s) }},
		"the same with a key": {Keyed, broken, func(s story) { leaves(s) }},
		"replies were being lost, but none named the server": {Unkeyed, broken, func(s story) {
			s.answered[leaves(s).serverID] = at(-5000)
			s.fault(-100, 2000, LoseReplies, eu0, "")
		}},
		"the sender's fellow was killed": {Unkeyed, broken, func(s story) {
			leaves(s)
			s.fault(2, 2000, KillAllocator, eu1, "")
		}},
		"the fellow of the owner that sent it was killed": {Keyed, broken, func(s story) {
			leaves(s)
			sentBy(s, eu0)
			s.fault(2, 2000, KillAllocator, eu1, "")
		}},
		"the sender was killed long after": {Unkeyed, broken, func(s story) {
			leaves(s)
			s.fault(1500, 3000, KillAllocator, eu0, "")
		}},
		"the sender was killed after it stored the take-back": {Unkeyed, broken, func(s story) {
			s.stored[leaves(s).attempt.Attempt] = true
			s.fault(200, 2000, KillAllocator, eu0, "")
		}},
		"the sender was stopped gracefully": {Unkeyed, broken, func(s story) {
			leaves(s)
			s.fault(2, 2000, StopAllocator, eu0, "")
		}},
		"it was sealed, with no retry to do so": {Keyed, broken, func(s story) {
			s.fails(allocate, eu0, 0, 3000).with(billetv1.Failure_CLUSTERS_UNAVAILABLE, unknown)
			s.claim(1, "eu", "us").sealed = true
		}},
		"its own call's second attempt sealed it": {Keyed, broken, func(s story) {
			s.fails(allocate, eu0, 0, 3000).with(billetv1.Failure_CLUSTERS_UNAVAILABLE, unknown, unknown)
			s.claim(1, "eu", "us").sealed = true
		}},
		"a replay with confirmWithin sealed it": {Confirming, broken, func(s story) {
			s.fails(allocate, eu0, 0, 3000).with(billetv1.Failure_CLUSTERS_UNAVAILABLE, unknown, unknown)
			s.claim(1, "eu", "us").sealed = true
		}},
		"a silent game's sender died, and its own cluster was well": {Acknowledging, broken, func(s story) {
			leaves(s)
			sentBy(s, eu0)
			s.fault(2, 2000, KillAllocator, eu0, "")
		}},
		"a confirming caller's reply was lost":     {Confirming, broken, func(s story) { s.answered[leaves(s).serverID] = at(2) }},
		"a game-confirmed caller's reply was lost": {GameConfirmed, broken, func(s story) { s.answered[leaves(s).serverID] = at(2) }},
		"an exact caller's Confirm was lost": {Exact, broken, func(s story) {
			leaves(s).sealed = true
			s.fails(confirm, eu0, 10, 3000)
		}},
		"its Pod was deleted, and it stayed": {Keyed, broken, func(s story) {
			server := s.claim(1, "eu", "us")
			s.tells(allocate, eu0, 0, server)
			s.deadServers[server.serverID] = at(100)
		}},

		"the reply named it, and was lost": {Unkeyed, limitReplyLost, func(s story) { s.answered[leaves(s).serverID] = at(2) }},
		"the entry says that it lost the owner's reply": {Keyed, limitOwnerReplyLost, func(s story) {
			leaves(s)
			s.ownerSilent[eu0] = append(s.ownerSilent[eu0], at(3))
		}},
		"the owner that sent it was killed": {Keyed, limitSenderDied, func(s story) {
			leaves(s)
			sentBy(s, eu1)
			s.fault(50, 2000, KillAllocator, eu1, "")
		}},
		"a silent game's sender died, and its cluster's allocator started late": {Acknowledging, limitSenderDied, func(s story) {
			leaves(s)
			sentBy(s, eu0)
			s.fault(2, 2000, KillAllocator, eu0, "")
			s.fault(3, 2000, KillAllocator, us0, "")
		}},
		"the sender was killed while its API server was frozen": {Unkeyed, limitSenderDied, func(s story) {
			leaves(s)
			s.fault(-100, 3000, FreezeAPIServer, eu0, "")
			s.fault(1500, 3000, KillAllocator, eu0, "")
		}},
		"a second call sealed it, unheard": {Keyed, limitSealedByRetry, func(s story) {
			s.fails(allocate, eu0, 0, 3000).with(billetv1.Failure_CLUSTERS_UNAVAILABLE, unknown)
			s.fails(allocate, eu0, 3100, 3103)
			s.claim(1, "eu", "us").sealed = true
		}},
	})
}

func TestEndings(t *testing.T) {
	const shutdown, unhealthy = agonesv1.StateShutdown, agonesv1.StateUnhealthy
	podDeleted := func(s story, t *tenancy) { s.deadServers[t.serverID] = at(100) }
	windowEnds := func(ms int) func(story, *tenancy) { return func(_ story, t *tenancy) { t.confirmBy = at(ms) } }
	for name, tc := range map[string]struct {
		kind    Kind
		end     agonesv1.State
		reason  string
		also    func(story, *tenancy)
		allowed bool
	}{
		"taken back":                     {Keyed, shutdown, "TakenBack", nil, false},
		"taken back while unconfirmed":   {Confirming, shutdown, "TakenBack", windowEnds(2000), false},
		"deleted by a rollout":           {Keyed, deleted, "", nil, false},
		"Unhealthy with no fault":        {Keyed, unhealthy, "PodMissing", nil, false},
		"Unhealthy by its Pod's fault":   {Keyed, unhealthy, "PodDeleted", podDeleted, true},
		"a clean end by its Pod's fault": {Keyed, shutdown, "GameExited", podDeleted, false},
		"Unhealthy by its Node's fault": {Keyed, unhealthy, "PodMissing", func(s story, _ *tenancy) {
			s.deadNodes[serverID{"eu", "node"}] = at(100)
		}, true},
		"Unhealthy by another Node's fault": {Keyed, unhealthy, "PodMissing", func(s story, _ *tenancy) {
			s.deadNodes[serverID{"eu", "other"}] = at(100)
		}, false},
		"not confirmed in time":         {Confirming, shutdown, reasonNotConfirmed, windowEnds(2000), true},
		"not confirmed, with time left": {Confirming, shutdown, reasonNotConfirmed, windowEnds(6000), false},
		"not confirmed, though it was": {Confirming, shutdown, reasonNotConfirmed, func(s story, t *tenancy) {
			t.confirmBy = at(2000)
			s.tells(confirm, eu0, 100, t)
		}, false},
		"released by its caller": {Releasing, shutdown, reasonReleased, func(s story, _ *tenancy) {
			s.fails(release, eu0, 100, 200)
		}, true},
		"released by the key's last caller": {Releasing, shutdown, reasonReleased, nil, false},
		"released under another name": {Releasing, shutdown, reasonReleased, func(s story, _ *tenancy) {
			s.fails(release, eu0, 100, 200).named = serverID{"eu", "other"}
		}, false},
		"released while shared": {Releasing, shutdown, reasonReleased, func(s story, t *tenancy) {
			t.shared = true
			s.fails(release, eu0, 100, 200)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			report := tell(tc.kind, func(s story) {
				server := s.claim(5, "eu", "eu").becomes(5000, tc.end, tc.reason)
				if s.tells(allocate, eu0, 0, server); tc.also != nil {
					tc.also(s, server)
				}
			})
			assert.Equal(t, tc.allowed, len(report.Broken(NoMatchEnded)) == 0, "%v", report.Findings)
		})
	}
}

func TestOneServerForTwoMatches(t *testing.T) {
	for name, tc := range map[string]struct {
		secondFrom int
		allowed    bool
	}{"in turn": {2000, true}, "at once": {500, false}} {
		t.Run(name, func(t *testing.T) {
			report := tell(Unkeyed, func(first story) {
				second := story{first.History, &match{id: "n", kind: Unkeyed}}
				first.matches = append(first.matches, second.match)
				id := serverID{"eu", "a"}
				for s, from := range map[story]int{first: 0, second: tc.secondFrom} {
					claiming := write{id, s.match.id}
					s.byWrite[claiming] = &tenancy{serverID: id, match: s.match.id}
					s.fails(allocate, eu0, from, from+10)
					s.match.grants, s.match.finishes = []grant{{write: claiming}}, []finish{{id, span{at(from + 1000), at(from + 1010)}}}
				}
			})
			assert.Equal(t, tc.allowed, len(report.Broken(OneMatchEach)) == 0, "%v", report.Findings)
		})
	}
}

func TestScheduleDealsEveryTroubleBeforeAnyRepeats(t *testing.T) {
	for seed := range uint64(100) {
		plan := schedule{draws: rand.New(rand.NewPCG(seed, 0)), troubles: Troubles(), replicas: []Replica{eu0, eu1, us0, us1}}
		var dealt []Trouble
		for len(dealt) < len(Troubles()) {
			round := plan.round()
			for i, f := range round {
				require.False(t, slices.ContainsFunc(round[:i], f.conflicts), "%v", round)
				require.NotEqual(t, f.Region, f.Peer)
				dealt = append(dealt, f.Trouble)
			}
		}
		require.ElementsMatch(t, Troubles(), dealt[:len(Troubles())])
	}
}

func TestReportsAddUp(t *testing.T) {
	one := tell(Unkeyed, func(s story) {
		s.fails(allocate, eu0, 0, 3)
		s.answered[s.claim(1, "eu", "us").serverID] = at(2)
		s.claim(2, "eu", "eu")
	})
	var sum Report
	sum.Add(one)
	sum.Add(one)
	assert.Contains(t, sum.String(), "2 servers stranded within the stated limits\n               2 "+string(limitReplyLost))
	assert.Contains(t, sum.String(), "2 "+string(NothingStranded))
}
