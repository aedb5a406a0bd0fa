package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
)

func acknowledging(within, collectWithin time.Duration) option {
	return func(r *peerv1.ClaimRequest) {
		r.AcknowledgeWithin, r.CollectWithin = durationpb.New(within), durationpb.New(collectWithin)
	}
}

var patient = acknowledging(time.Minute, time.Minute)

func (f *fixture) acknowledge(name string) {
	f.patch(name, `{"metadata": {"annotations": {"agones.dev/sdk-acknowledged": "true"}}}`)
}

// load makes a claim that is answered without its server.
func (r *replica) load(options ...option) *peerv1.AwaitGameRequest {
	r.f.Helper()
	request := r.f.request(options...)
	response := r.send(request)
	require.NotNil(r.f, response.GetLoading(), "%v", response)
	require.Nil(r.f, response.GetServer())
	return &peerv1.AwaitGameRequest{Claim: request, Loading: response.GetLoading()}
}

func (r *replica) awaitGame(request *peerv1.AwaitGameRequest) *peerv1.ClaimResponse {
	response, err := r.AwaitGame(r.f.Context(), request)
	assert.NoError(r.f, err)
	return response
}

func (r *replica) timeOut(request *peerv1.AwaitGameRequest) *peerv1.ClaimResponse {
	request.Loading.Left = nil
	return r.awaitGame(request)
}

func TestAnOldAcknowledgementDoesNotCount(t *testing.T) {
	f := newFixture(t).with("a")
	f.acknowledge("a")
	r := f.start()
	response := r.timeOut(r.load(patient))
	f.requireOutcome(billetv1.Outcome_FULL, response)
	require.Equal(t, "GameServer a did not acknowledge in time, and was taken back", response.GetMessage())
	require.Equal(t, "TakenBack", f.get("a").Status.Reason)
}

func TestAnAcknowledgementThatThePoolHasNotSeenStillCounts(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	loading, gate := r.load(patient), r.hold()
	response := async(func() *peerv1.ClaimResponse { return r.timeOut(loading) })
	<-gate.reached
	f.acknowledge("a")
	gate.open()
	f.requireServer("a", <-response)
	f.requireState("a", agonesv1.StateAllocated)
}

func TestASilentServerIsKeptIfAnybodyMayKnowOfIt(t *testing.T) {
	for name, tc := range map[string]struct {
		meanwhile func(*replica)
		keep      bool
		why       string
	}{
		"a Lookup":           {meanwhile: func(r *replica) { r.use(peerv1.UseKeyRequest_LOOKUP, "k") }, why: "players may know of it"},
		"a join":             {meanwhile: func(r *replica) { r.f.requireServer("a", r.claim(joining)) }, why: "it is shared"},
		"a join that waits":  {meanwhile: func(r *replica) { r.f.requireServer("a", r.timeOut(r.load(joining, patient))) }, why: "it is shared"},
		"taking back is off": {meanwhile: func(*replica) {}, keep: true, why: "taking back is off, or its time has passed"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.add("a", room(4))
			options := cluster.Options{Namespaces: []string{f.namespace}, KeepUnclaimed: tc.keep}
			r, other := f.startWith(options), f.startWith(options)
			loading := r.load(patient, key("k"))
			other.catchUp()
			tc.meanwhile(other)
			response := r.timeOut(loading)
			f.requireServer("a", response)
			require.Equal(t, []string{"the game did not acknowledge in time; its server was not taken back, as " + tc.why}, response.GetWarnings())
			f.requireState("a", agonesv1.StateAllocated)
		})
	}
}

func TestAReplayWaitsForTheGameToo(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r, other := f.start(), f.start()
	first := r.load(patient, key("k"))
	other.catchUp()
	plain := other.claim(key("k"))
	f.requireRefusal(billetv1.Failure_NOT_READY, plain)
	require.NotNil(t, plain.GetReplayed(), "or an older sender would look for a second server")

	retry := other.load(key("k"))
	taken, err := r.TakeBack(t.Context(), &peerv1.TakeBackRequest{
		Namespace: f.namespace, Sender: "eu", Items: []*peerv1.TakeBackRequest_Item{{Attempt: first.GetClaim().GetAttempt()}},
	})
	require.NoError(t, err)
	require.Equal(t, peerv1.TakeBackResponse_KEPT, taken.GetResults()[0], "the first caller has left, and the retry still waits")

	response := async(func() *peerv1.ClaimResponse { return other.awaitGame(retry) })
	f.acknowledge("a")
	replayed := <-response
	f.requireServer("a", replayed)
	require.Equal(t, first.GetClaim().GetAttempt(), replayed.GetReplayed().GetAttempt())
	require.True(t, f.record("a").Sealed)
	f.requireState("b", agonesv1.StateReady)
}

func TestAServerThatWasHandedOverOutlivesItsAcknowledgement(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	loading := r.load(patient, key("k"))
	f.acknowledge("a")
	f.requireServer("a", r.awaitGame(loading))
	f.patch("a", `{"metadata": {"annotations": {"agones.dev/sdk-acknowledged": null}}}`)
	r.catchUp()
	f.requireServer("a", r.timeOut(loading))
	f.requireServer("a", r.claim(patient, key("k")))
}

func TestAServerThatNobodyCollectsIsTakenBack(t *testing.T) {
	f := newFixture(t).with("a", "b", "c")
	r, survivor := f.start(), f.start()
	brief := acknowledging(time.Second, 4*time.Second)
	collected := r.load(brief)
	f.acknowledge("a")
	f.requireServer("a", r.awaitGame(collected))
	r.load(brief)
	r.load(brief)
	f.acknowledge("b")
	survivor.catchUp()
	r.stop()
	f.until("both are taken back", func() bool { return f.get("b").Status.Reason == "TakenBack" && f.get("c").Status.Reason == "TakenBack" })
	f.requireState("a", agonesv1.StateAllocated)
}

func TestTheConfirmWindowStartsWithTheAnswer(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	loading := r.load(acknowledging(5*time.Minute, time.Minute), key("k"), func(r *peerv1.ClaimRequest) {
		r.ConfirmWithin = durationpb.New(time.Minute)
	})
	record := f.record("a")
	require.Equal(t, time.Minute, record.ConfirmBy.Sub(record.AcknowledgeBy))
	f.acknowledge("a")
	before := time.Now()
	f.requireServer("a", r.awaitGame(loading))
	record = f.record("a")
	require.WithinRange(t, record.ConfirmBy, before.Add(time.Minute), time.Now().Add(time.Minute))
	require.False(t, record.Sealed)
}
