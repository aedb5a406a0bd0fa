package cluster_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// wholeParty goes after joining.
func wholeParty(size int64) option {
	return func(r *peerv1.ClaimRequest) {
		r.AllOrNothing, r.Allocation.Counters["players"].Amount = true, wrapperspb.Int64(size)
	}
}

func TestPartiesThatShareAWriteAreSeatedWhole(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(7))
	r := f.start()
	gate, responses := r.queueBehind(wholeParty(3), wholeParty(2))
	tooMany := r.begin(joining, wholeParty(2))
	r.untilLoad(4, 2)
	gate.open()
	for _, pending := range responses {
		response := <-pending
		f.requireServer("a", response)
		require.Empty(t, response.GetWarnings())
	}
	require.Equal(t, "game servers match the selectors, but none has room for all the actions", (<-tooMany).GetMessage())
	require.EqualValues(t, 6, f.get("a").Status.Counters["players"].Count)

	for size, want := range map[int64]bool{1: true, 2: false} {
		party := f.request(joining, wholeParty(size)).GetAllocation()
		check, err := r.Check(t.Context(), &peerv1.CheckRequest{
			Namespace: f.namespace, Selectors: party.GetGameServerSelectors(), Counters: party.GetCounters(),
		})
		require.NoError(t, err)
		require.Equal(t, want, check.GetMatches(), size)
	}
	partly := r.claim(joining, wholeParty(3), func(r *peerv1.ClaimRequest) { r.AllOrNothing = false })
	require.Equal(t, []string{`counter "players": 2 of the increment of 3 is left out, as the capacity is 7`}, partly.GetWarnings())
}

func TestPartiesAreSeatedWholeWhenReplicasCompete(t *testing.T) {
	f := newFixture(t)
	f.add("a", func(s *agonesv1.GameServer) {
		s.Status.State, s.Status.Lists = agonesv1.StateAllocated, map[string]agonesv1.List{"players": {Capacity: 11, Values: []string{}}}
	})
	replicas := []*replica{f.start(), f.start()}
	var responses []<-chan *peerv1.ClaimResponse
	for i := range 12 {
		responses = append(responses, replicas[i%2].begin(func(r *peerv1.ClaimRequest) {
			r.AllOrNothing = true
			r.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{GameServerState: allocation.GameServerSelector_ALLOCATED}}
			party := []string{fmt.Sprint("a", i), fmt.Sprint("b", i), fmt.Sprint("c", i)}
			r.Allocation.Lists = map[string]*allocation.ListAction{"players": {AddValues: party}}
		}))
	}
	outcomes := map[billetv1.Outcome]int{}
	for _, pending := range responses {
		outcomes[(<-pending).GetOutcome()]++
	}
	require.Equal(t, map[billetv1.Outcome]int{billetv1.Outcome_ALLOCATED: 3, billetv1.Outcome_FULL: 9}, outcomes)
	require.Len(t, f.get("a").Status.Lists["players"].Values, 9)
}
