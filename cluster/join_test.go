package cluster_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
)

// queueBehind starts one join and holds its write, then lines the others up behind it in order.
func (r *replica) queueBehind(others ...option) (gate, []<-chan *peerv1.ClaimResponse) {
	gate := r.hold()
	responses := []<-chan *peerv1.ClaimResponse{r.begin(joining)}
	<-gate.reached
	for i, other := range others {
		responses = append(responses, r.begin(joining, other))
		r.untilLoad(i+2, i+1)
	}
	return gate, responses
}

func TestJoinsShareWritesEvenBehindTheFirstClaim(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(300))
	f.add("b", room(300))
	r := f.start()
	gate, responses := r.queueBehind()
	for i := range 199 {
		responses = append(responses, r.begin(joining, key(fmt.Sprint(i))))
	}
	r.untilLoad(200, 199)
	gate.open()

	seats := map[int64]bool{}
	for _, pending := range responses {
		response := <-pending
		f.requireServer("a", response)
		seats[response.GetServer().GetCounters()["players"].GetCount().GetValue()] = true
	}
	require.Len(t, seats, 200, "each join sees the count that its own turn left")
	require.EqualValues(t, 200, f.get("a").Status.Counters["players"].Count)
	require.EqualValues(t, 2, r.writes.Load())
	f.requireState("b", agonesv1.StateReady)

	f.requireServer("a", r.claim(joining, key("7")))
	require.EqualValues(t, 200, f.get("a").Status.Counters["players"].Count, "a retried join takes no second seat")
}

func TestJoinsNeverOverfillWhenReplicasCompete(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(40))
	f.add("b", room(40))
	replicas, outcomes := []*replica{f.start(), f.start()}, map[string]int{}
	var responses []<-chan *peerv1.ClaimResponse
	for i := range 100 {
		responses = append(responses, replicas[i%2].begin(joining))
	}
	for _, pending := range responses {
		response := <-pending
		outcomes[response.GetOutcome().String()+response.GetServer().GetGameServerName()]++
	}
	require.Equal(t, map[string]int{"ALLOCATEDa": 40, "ALLOCATEDb": 40, "FULL": 20}, outcomes)
	require.EqualValues(t, 40, f.get("a").Status.Counters["players"].Count)
	require.EqualValues(t, 40, f.get("b").Status.Counters["players"].Count)
}

func TestJoinsBehindAFailedClaimChooseAgain(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5))
	r := f.start()
	gate, responses := r.queueBehind(key("1"), key("2"))
	gate.then <- refuse(http.StatusForbidden, "no")
	f.requireRefusal(0, <-responses[0])
	f.requireServer("a", <-responses[1])
	f.requireServer("a", <-responses[2])
	require.EqualValues(t, 2, f.get("a").Status.Counters["players"].Count)
	require.True(t, f.record("a").Sealed)
}

func TestAJoinUsesRoomThatAWriteInFlightMakes(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(1))
	r := f.start()
	f.requireServer("a", r.claim(joining))
	gate := r.hold()
	leaving := r.begin(joining, func(r *peerv1.ClaimRequest) {
		r.Allocation.GameServerSelectors[0].Counters = nil
		r.Allocation.Counters["players"].Action = wrapperspb.String("Decrement")
	})
	<-gate.reached
	arriving := r.begin(joining)
	r.untilLoad(2, 1)
	gate.open()
	f.requireServer("a", <-leaving)
	f.requireServer("a", <-arriving)
	f.requireOutcome(billetv1.Outcome_FULL, r.claim(joining))
}

func TestTheGameSeesEveryJoinsMetadata(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5))
	r := f.start()
	gate, responses := r.queueBehind(annotating("player", "1"), annotating("other", "x"), annotating("player", "2"))
	gate.open()
	for i, want := range []string{"", "1", "1", "2"} {
		require.Equal(t, want, (<-responses[i]).GetServer().GetMetadata().GetAnnotations()["player"])
	}
	require.EqualValues(t, 3, r.writes.Load())
}

func TestOneBadJoinFailsAlone(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5))
	r := f.start()
	gate, responses := r.queueBehind(key("1"), annotating("huge", strings.Repeat("x", 300<<10)), key("2"))
	gate.open()
	bad := <-responses[2]
	f.requireRefusal(billetv1.Failure_NO_SERVER, bad)
	require.Contains(t, bad.GetMessage(), "metadata.annotations")
	for _, i := range []int{0, 1, 3} {
		f.requireServer("a", <-responses[i])
	}
	require.EqualValues(t, 3, f.get("a").Status.Counters["players"].Count)
}

func TestASharedServerForgetsOldKeysButNotTheFirst(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(1000))
	r := f.start()
	f.requireServer("a", r.claim(joining, key("first")))
	f.requireServer("a", r.claim(joining, key("oldest")))
	var responses []<-chan *peerv1.ClaimResponse
	for i := range claim.MaxJoinKeys {
		responses = append(responses, r.begin(joining, key(fmt.Sprint(i))))
	}
	for _, response := range responses {
		f.requireServer("a", <-response)
	}
	subscription := r.Subscribe(f.namespace)
	defer subscription.Close()
	held, _ := subscription.Keys()
	require.Len(t, held, claim.MaxJoinKeys+1)
	require.NotNil(t, r.Holding(f.namespace, claim.ID(digest("first"))))
	require.Nil(t, r.Holding(f.namespace, claim.ID(digest("oldest"))))
}
