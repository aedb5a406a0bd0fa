package cluster_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
)

const (
	pending     = peerv1.TakeBackResponse_PENDING
	shutDown    = peerv1.TakeBackResponse_SHUT_DOWN
	nothingHeld = peerv1.TakeBackResponse_NOTHING_HELD
	kept        = peerv1.TakeBackResponse_KEPT
	joined      = peerv1.TakeBackResponse_JOINED
)

func (f *fixture) order(attempts ...*peerv1.ClaimRequest) *peerv1.TakeBackRequest {
	order := &peerv1.TakeBackRequest{Namespace: f.namespace, Sender: "eu"}
	for _, a := range attempts {
		order.Items = append(order.Items, &peerv1.TakeBackRequest_Item{Attempt: a.Attempt, ExpiresAt: a.ExpiresAt})
	}
	return order
}

// takeBack is an order from the cluster "eu".
func (r *replica) takeBack(attempt *peerv1.ClaimRequest) peerv1.TakeBackResponse_Result {
	response, err := r.TakeBack(r.f.Context(), r.f.order(attempt))
	if !assert.NoError(r.f, err) {
		return -1
	}
	return response.GetResults()[0]
}

// later is an attempt as its sender describes it once it has expired.
func later(attempt *peerv1.ClaimRequest) *peerv1.ClaimRequest {
	return &peerv1.ClaimRequest{Attempt: attempt.Attempt, ExpiresAt: time.Now().Add(-time.Second).UnixMilli()}
}

// claimed starts a pool, and claims the one server with the key "match".
func claimed(t *testing.T, options ...option) (*fixture, *replica, *peerv1.ClaimRequest) {
	f := newFixture(t)
	f.add("a", room(5))
	r, attempt := f.start(), f.request(append(options, key("match"))...)
	f.requireServer("a", r.send(attempt))
	return f, r, attempt
}

// What makes a server one that somebody may have been told of.
var telling = map[string]func(*replica){
	"a replay": func(r *replica) { r.f.requireServer("a", r.claim(key("match"))) },
	"Lookup":   func(r *replica) { require.NotNil(r.f, r.use(lookup, "match").GetServer()) },
	"Confirm":  func(r *replica) { require.NotNil(r.f, r.use(confirm, "match").GetServer()) },
	"a join":   func(r *replica) { r.f.requireServer("a", r.claim(joining)) },
}

func TestAnUnsealedClaimIsShutDown(t *testing.T) {
	f, r, attempt := claimed(t)
	before := f.measured("billet_pool_take_backs_total", "result", "shut_down")
	r.inject(loseReply)
	require.Equal(t, shutDown, r.takeBack(attempt))
	status := f.get("a").Status
	require.Equal(t, agonesv1.StateShutdown, status.State)
	require.Equal(t, "TakenBack", status.Reason)
	require.Contains(t, status.Message, `"eu"`)
	require.Greater(t, f.measured("billet_pool_take_backs_total", "result", "shut_down"), before)

	f.requireOutcome(billetv1.Outcome_FULL, r.claim(key("match")))
	require.Equal(t, nothingHeld, r.takeBack(later(attempt)))
}

func TestASealRacingATakeBackWins(t *testing.T) {
	for name, tell := range telling {
		t.Run(name, func(t *testing.T) {
			f, r, attempt := claimed(t)
			gate := r.hold()
			result := async(func() peerv1.TakeBackResponse_Result { return r.takeBack(attempt) })
			<-gate.reached
			tell(r)
			gate.open()
			require.Equal(t, kept, <-result)
			require.Equal(t, kept, r.takeBack(later(attempt)))
			f.requireState("a", agonesv1.StateAllocated)
		})
	}
}

func TestATakeBackRacingASealLeavesNobodyTold(t *testing.T) {
	f, r, attempt := claimed(t)
	gate := r.hold()
	replay := r.begin(key("match"))
	<-gate.reached
	require.Equal(t, shutDown, r.takeBack(attempt))
	gate.open()
	f.requireOutcome(billetv1.Outcome_FULL, <-replay)
}

func TestAWriteServingSeveralRequestsIsSealed(t *testing.T) {
	f := newFixture(t).with("a")
	f.add("b", room(5))
	r := f.start(func(p *cluster.Pool) { p.LimitWriters(1) })
	gate := r.hold()
	r.begin()
	<-gate.reached
	host := f.request(joining)
	hosted := async(func() *peerv1.ClaimResponse { return r.send(host) })
	r.untilLoad(2, 1)
	guest := r.begin(joining)
	r.untilLoad(3, 2)
	gate.open()
	f.requireServer("b", <-hosted)
	f.requireServer("b", <-guest)
	require.EqualValues(t, 2, r.writes.Load())
	require.Equal(t, kept, r.takeBack(host))
}

func TestAVoidRecordIsNotTakenBackEvenFromAStalePool(t *testing.T) {
	for name, patch := range voiding {
		t.Run(name, func(t *testing.T) {
			f, r, attempt := claimed(t)
			r.freezeWatch()
			f.patch("a", patch)
			version := f.get("a").ResourceVersion
			require.Equal(t, pending, r.takeBack(attempt))
			require.Equal(t, version, f.get("a").ResourceVersion)
		})
	}
}

func TestTheNextMatchOnAServerIsNotTakenBack(t *testing.T) {
	f, stale, attempt := claimed(t)
	stale.freezeWatch()
	f.patch("a", `{"status":{"state":"Ready"}}`)
	f.requireServer("a", f.start().claim(key("match")))
	require.Equal(t, pending, stale.takeBack(attempt))
	f.requireState("a", agonesv1.StateAllocated)
}

func TestOnlyTheSenderMayTakeBack(t *testing.T) {
	f, r, attempt := claimed(t, func(r *peerv1.ClaimRequest) { r.Sender = "us" })
	require.Equal(t, kept, r.takeBack(attempt))
	f.requireState("a", agonesv1.StateAllocated)
}

func TestAJoinIsNotReversed(t *testing.T) {
	f, r, _ := claimed(t)
	for _, join := range []*peerv1.ClaimRequest{f.request(joining), f.request(joining, key("guest"))} {
		f.requireServer("a", r.send(join))
		require.Equal(t, joined, r.takeBack(join))
	}
	f.requireState("a", agonesv1.StateAllocated)
	require.EqualValues(t, 2, f.get("a").Status.Counters["players"].Count)
	require.GreaterOrEqual(t, f.measured("billet_pool_take_backs_total", "result", "joined"), int64(2))
}

func TestNothingHeldWaitsForExpiryAndItsGrace(t *testing.T) {
	f := newFixture(t)
	r, unsent := f.start(), f.request()
	require.Equal(t, pending, r.takeBack(unsent))
	require.Equal(t, nothingHeld, r.takeBack(later(unsent)))
	require.Equal(t, pending, f.start(func(p *cluster.Pool) { p.SetCommitGrace(time.Hour) }).takeBack(later(unsent)))
}

func TestNothingHeldWaitsForAWriteInDoubt(t *testing.T) {
	f := newFixture(t).with("a")
	r, attempt := f.start(), f.request()
	gate := r.hold()
	leave := r.beginLeaving(attempt)
	<-gate.reached
	f.requireOutcome(billetv1.Outcome_UNKNOWN, leave())
	require.Equal(t, pending, r.takeBack(later(attempt)))

	gate.then <- loseRequest
	r.untilLoad(0, 0)
	require.Equal(t, shutDown, r.takeBack(later(attempt)))
}

func TestNothingHeldWaitsToCatchUp(t *testing.T) {
	f := newFixture(t).with("a")
	stale, attempt := f.start(), f.request()
	thaw := stale.freezeWatch()
	f.requireServer("a", f.start().send(attempt))

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := stale.TakeBack(ctx, f.order(later(attempt)))
	require.ErrorContains(t, err, "catching up")
	thaw()
	require.Equal(t, shutDown, stale.takeBack(later(attempt)))
}

func TestATakeBackStopsAnAttemptThatStillWaits(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r, attempt := f.start(func(p *cluster.Pool) { p.LimitWrites(1) }), f.request()
	gate := r.hold()
	r.begin()
	<-gate.reached
	waiting := async(func() *peerv1.ClaimResponse { return r.send(attempt) })
	r.untilLoad(2, 1)
	require.Equal(t, pending, r.takeBack(attempt))
	f.requireRefusal(0, <-waiting)
}

func TestABatchIsAnsweredInOrderAndAFailureSettlesNothing(t *testing.T) {
	f, r, attempt := claimed(t)
	r.inject(refuse(http.StatusForbidden, "may not patch"))
	_, err := r.TakeBack(t.Context(), f.order(later(attempt)))
	require.ErrorContains(t, err, "may not patch")

	response, err := r.TakeBack(t.Context(), f.order(f.request(), later(attempt), later(f.request())))
	require.NoError(t, err)
	require.Equal(t, []peerv1.TakeBackResponse_Result{pending, shutDown, nothingHeld}, response.GetResults())
}

func confirmWithin(d time.Duration) option {
	return func(r *peerv1.ClaimRequest) { r.ConfirmWithin = durationpb.New(d) }
}

func TestKeepUnclaimedSwitchesOffOnlyTakingBack(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r, attempt := f.startWith(cluster.Options{Namespaces: []string{f.namespace}, KeepUnclaimed: true}), f.request()
	f.requireServer("a", r.send(attempt))
	require.Equal(t, kept, r.takeBack(attempt))
	f.requireServer("b", r.claim(key("match"), confirmWithin(time.Millisecond)))
	f.until("b is shut down", func() bool { return f.get("b").Status.State == agonesv1.StateShutdown })
	f.requireState("a", agonesv1.StateAllocated)
}

func TestAnyReplicaShutsDownWhatWasNotConfirmed(t *testing.T) {
	f := newFixture(t).with("a", "b")
	first := f.start()
	f.requireServer("a", first.claim(key("patient"), confirmWithin(time.Hour)))
	first.inject(nil)
	first.always(refuse(http.StatusForbidden, "no"))
	f.requireServer("b", first.claim(key("late"), confirmWithin(time.Millisecond)))
	first.stop()

	second := f.start()
	f.until("b is shut down", func() bool { return f.get("b").Status.Reason == "NotConfirmed" })
	f.requireState("b", agonesv1.StateShutdown)
	require.Equal(t, billetv1.Failure_KEY_NOT_FOUND, second.use(confirm, "late").GetRefusal())
	require.Equal(t, "a", second.use(confirm, "patient").GetServer().GetGameServerName())
	f.until("an Event says why", func() bool {
		events, err := f.client.CoreV1().Events(f.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=NotConfirmed"})
		return err == nil && len(events.Items) > 0
	})
}

func TestASealRacingExpiryWins(t *testing.T) {
	for name, tell := range telling {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.add("a", room(5))
			r := f.start()
			r.inject(nil)
			expiry := r.hold()
			f.requireServer("a", r.claim(key("match"), confirmWithin(time.Millisecond)))
			<-expiry.reached
			tell(r)
			expiry.open()
			f.until("expiry has lost, and read why", func() bool { return r.reads.Load() > 0 })
			f.requireState("a", agonesv1.StateAllocated)
		})
	}
}

func TestConfirmWithinNeverEndsASharedServer(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5), state(agonesv1.StateAllocated))
	response := f.start().claim(joining, key("guest"), confirmWithin(time.Millisecond))
	require.Contains(t, response.GetWarnings()[0], "confirm_within has no effect")
	require.Zero(t, f.record("a").ConfirmBy)
}

func TestAWriteThatCommitsAfterNothingHeldIsTakenBack(t *testing.T) {
	f := newFixture(t).with("a")
	owner, standIn, attempt := f.start(), f.start(), f.request()
	write := owner.hold()
	leave := owner.beginLeaving(attempt)
	<-write.reached
	f.requireOutcome(billetv1.Outcome_UNKNOWN, leave())

	require.Equal(t, nothingHeld, standIn.takeBack(later(attempt)))
	write.open()
	f.until("it is taken back", func() bool { return f.get("a").Status.Reason == "TakenBack" })
}

func TestARequestsOwnSecondAttemptSealsNothing(t *testing.T) {
	f, r, first := claimed(t)
	f.requireServer("a", r.claim(key("match"), func(r *peerv1.ClaimRequest) { r.Unanswered = [][]byte{first.Attempt} }))
	require.Equal(t, shutDown, r.takeBack(first), "that answer was lost too, so nobody has been told")
}
