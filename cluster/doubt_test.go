package cluster_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
)

func TestAWriteInDoubtTakesEffectOnce(t *testing.T) {
	for name, failure := range map[string]fault{
		"the reply is lost":   loseReply,
		"the request is lost": loseRequest,
		"the reply is cut short": func(_ context.Context, send func() (*http.Response, error)) (*http.Response, error) {
			commit(send)
			return replyWith(http.StatusOK, `{"metadata":{`), nil
		},
		"it times out in the API server, and commits": func(_ context.Context, send func() (*http.Response, error)) (*http.Response, error) {
			commit(send)
			return replyWith(http.StatusGatewayTimeout, ""), nil
		},
		"a resend conflicts with it": func(_ context.Context, send func() (*http.Response, error)) (*http.Response, error) {
			commit(send)
			return send()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.add("a", room(5))
			f.add("b", room(5))
			r := f.start()
			for seat := range int64(2) {
				r.inject(failure)
				f.requireServer("a", r.claim(joining))
				require.Equal(t, seat+1, f.get("a").Status.Counters["players"].Count)
			}
			f.requireState("b", agonesv1.StateReady)
		})
	}
}

func TestAWriteCanCommitAfterAReadMissedIt(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start()
	delayed := make(chan func() (*http.Response, error), 1)
	r.inject(func(_ context.Context, send func() (*http.Response, error)) (*http.Response, error) {
		delayed <- send
		return nil, errLost
	}, loseRequest)
	third := r.hold()
	response := r.begin()
	<-third.reached
	require.EqualValues(t, 1, r.reads.Load())

	require.Equal(t, http.StatusOK, commit(<-delayed))
	third.open()
	f.requireServer("a", <-response)
	f.requireState("b", agonesv1.StateReady)
}

func TestAHungWriteIsRepeated(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start(func(p *cluster.Pool) { p.LimitCalls(300 * time.Millisecond) })
	r.hold()
	r.begin()
	f.until("a is claimed", func() bool { return f.get("a").Status.State == agonesv1.StateAllocated })
}

func TestAServerInDoubtIsNeitherOfferedNorCalledFull(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5))
	r := f.start()
	r.always(refuse(http.StatusInternalServerError, "etcd is away"))
	first := r.claim(joining, key("match"))
	f.requireOutcome(billetv1.Outcome_UNKNOWN, first)
	require.Contains(t, first.GetMessage(), "etcd is away")
	require.EqualValues(t, 1, f.measured("billet_pool_writes_in_doubt", "namespace", f.namespace))

	other, retry := r.begin(joining), r.begin(joining, key("match"))
	r.untilLoad(3, 0)
	r.always(nil)
	f.requireServer("a", <-other)
	replayed := <-retry
	f.requireServer("a", replayed)
	require.NotNil(t, replayed.GetReplayed())
	require.EqualValues(t, 2, f.get("a").Status.Counters["players"].Count)
}

func TestACallerWhoLeavesMidWriteIsToldUnknown(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start()
	gate := r.hold()
	leave := r.beginLeaving(f.request(key("match")))
	<-gate.reached
	f.requireOutcome(billetv1.Outcome_UNKNOWN, leave())

	retry := r.begin(key("match"))
	r.untilLoad(2, 0)
	gate.then <- loseReply
	f.requireServer("a", <-retry)
	f.requireState("b", agonesv1.StateReady)
}

func TestAfterExpiryAWriteInDoubtIsSettledAndNoOtherClaims(t *testing.T) {
	// expired returns the delayed write of an attempt that has since expired, and the gate of the try after it.
	expired := func(f *fixture) (commitDelayed func() int, next gate, response <-chan *peerv1.ClaimResponse) {
		r := f.with("a", "b").start()
		first, next := r.hold(), r.hold()
		var expiry time.Time
		// On a slow machine an attempt can expire before its write starts. The next gets longer.
		for life := 50 * time.Millisecond; r.writes.Load() == 0; life *= 2 {
			expiry = time.Now().Add(life)
			response = r.begin(func(r *peerv1.ClaimRequest) { r.ExpiresAt = expiry.UnixMilli() })
			select {
			case <-first.reached:
			case <-response:
			}
		}
		f.until("the attempt has expired", func() bool { return time.Now().After(expiry.Add(time.Millisecond)) })
		first.then <- func(_ context.Context, send func() (*http.Response, error)) (*http.Response, error) {
			commitDelayed = func() int { return commit(send) }
			return nil, errLost
		}
		<-next.reached
		return commitDelayed, next, response
	}
	t.Run("the fence comes first", func(t *testing.T) {
		f := newFixture(t)
		commitDelayed, fence, response := expired(f)
		fence.open()
		f.requireRefusal(0, <-response)
		require.Equal(t, http.StatusConflict, commitDelayed())
		f.requireState("a", agonesv1.StateReady)
		f.requireState("b", agonesv1.StateReady)
	})
	t.Run("the claim comes first", func(t *testing.T) {
		f := newFixture(t)
		commitDelayed, fence, response := expired(f)
		require.Equal(t, http.StatusOK, commitDelayed())
		fence.open()
		f.requireServer("a", <-response)
	})
}

func TestKeyedJoinsCountOnceOnBadLinks(t *testing.T) {
	f := newFixture(t)
	const servers, seats = 4, 25
	for i := range servers {
		f.add(strconv.Itoa(i), room(seats))
	}
	replicas := []*replica{f.start(), f.start(), f.start()}
	for i, r := range replicas {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		for range 30 {
			r.inject([]fault{nil, nil, loseReply, loseRequest}[random.IntN(4)])
		}
	}
	var told [servers * seats]*peerv1.ClaimResponse
	spread(12, len(told), func(i int) {
		for told[i] == nil || told[i].GetOutcome() == billetv1.Outcome_UNKNOWN {
			told[i] = replicas[i%3].claim(joining, key(strconv.Itoa(i)))
		}
	})
	players := map[string]int64{}
	for _, response := range told {
		f.requireOutcome(billetv1.Outcome_ALLOCATED, response)
		players[response.GetServer().GetGameServerName()]++
	}
	for name, count := range players {
		require.EqualValues(t, seats, count)
		require.Equal(t, count, f.get(name).Status.Counters["players"].Count)
	}
}

func TestStoppingMidWriteIsUnknown(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start(func(p *cluster.Pool) { p.LimitWrites(1) })
	gate := r.hold()
	writing := r.begin()
	<-gate.reached
	queued := r.begin()
	r.untilLoad(2, 1)
	r.stop()
	f.requireOutcome(billetv1.Outcome_UNKNOWN, <-writing)
	f.requireRefusal(billetv1.Failure_NOT_READY, <-queued)
}
