package cluster_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
)

func TestAWriteInDoubtTakesEffectOnce(t *testing.T) {
	for name, f := range map[string]fault{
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
			y := newYard(t)
			y.add("a", room(5))
			y.add("b", room(5))
			r := y.start()
			for seat := range int64(2) {
				r.inject(f)
				y.requireServer("a", r.claim(joining))
				require.Equal(t, seat+1, y.get("a").Status.Counters["players"].Count)
			}
			y.requireState("b", agonesv1.StateReady)
		})
	}
}

func TestAWriteCanCommitAfterAReadMissedIt(t *testing.T) {
	y := newYard(t).with("a", "b")
	r := y.start()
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
	y.requireServer("a", <-response)
	y.requireState("b", agonesv1.StateReady)
}

func TestAHungWriteIsRepeated(t *testing.T) {
	y := newYard(t).with("a")
	r := y.start(func(p *cluster.Pool) { p.LimitCalls(time.Second) })
	r.hold()
	y.requireServer("a", r.claim())
}

func TestAServerInDoubtIsNeitherOfferedNorCalledFull(t *testing.T) {
	y := newYard(t)
	y.add("a", room(5))
	r := y.start()
	r.always(refuse(http.StatusInternalServerError, "etcd is away"))
	first := r.claim(joining, key("match"))
	y.requireOutcome(billetv1.Outcome_UNKNOWN, first)
	require.Contains(t, first.GetMessage(), "etcd is away")
	require.EqualValues(t, 1, y.measured("billet_pool_writes_in_doubt", "namespace", y.namespace))

	other, retry := r.begin(joining), r.begin(joining, key("match"))
	r.untilLoad(3, 0)
	r.always(nil)
	y.requireServer("a", <-other)
	replayed := <-retry
	y.requireServer("a", replayed)
	require.NotNil(t, replayed.GetReplayed())
	require.EqualValues(t, 2, y.get("a").Status.Counters["players"].Count)
}

func TestACallerWhoLeavesMidWriteIsToldUnknown(t *testing.T) {
	y := newYard(t).with("a", "b")
	r := y.start()
	gate := r.hold()
	leave := r.beginLeaving(y.request(key("match")))
	<-gate.reached
	y.requireOutcome(billetv1.Outcome_UNKNOWN, leave())

	retry := r.begin(key("match"))
	r.untilLoad(2, 0)
	gate.then <- loseReply
	y.requireServer("a", <-retry)
	y.requireState("b", agonesv1.StateReady)
}

func TestNoFreshClaimFollowsExpiry(t *testing.T) {
	y := newYard(t).with("a", "b")
	r := y.start()
	gate := r.hold()
	expiry := time.Now().Add(time.Second)
	response := r.begin(func(r *peerv1.ClaimRequest) { r.ExpiresAt = expiry.UnixMilli() })
	y.until("the attempt has expired", func() bool { return time.Now().After(expiry) })
	y.patch("a", `{"status":{"state":"Allocated"}}`)
	gate.then <- loseRequest
	y.requireRefusal(0, <-response)
	y.requireState("b", agonesv1.StateReady)
}

func TestStoppingMidWriteIsUnknown(t *testing.T) {
	y := newYard(t).with("a", "b")
	r := y.start(func(p *cluster.Pool) { p.LimitWrites(1, 10) })
	gate := r.hold()
	writing := r.begin()
	<-gate.reached
	queued := r.begin()
	r.untilLoad(2, 1)
	r.stop()
	y.requireOutcome(billetv1.Outcome_UNKNOWN, <-writing)
	y.requireRefusal(billetv1.Failure_NOT_READY, <-queued)
}
