package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// withSet adds Ready servers named after their set.
func (f *fixture) withSet(set string, count int) *fixture {
	for i := range count {
		f.add(fmt.Sprintf("%s-%d", set, i), room(2), func(s *agonesv1.GameServer) { s.Labels[agonesv1.GameServerSetLabel] = set })
	}
	return f
}

func (r *replica) release(share string) {
	r.SetRollouts([]*rolloutv1.FleetRollout{{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.f.namespace}, Spec: rolloutv1.FleetRolloutSpec{FleetName: "duel"},
		Status: rolloutv1.FleetRolloutStatus{
			Progress: rolloutv1.Progress{Share: share}, ReleaseSet: &rolloutv1.Set{Name: "new"}, LastGoodSet: &rolloutv1.Set{Name: "old"},
		},
	}})
}

// sets makes claims in turn, and names the set that served each. It checks that Check foretells the outcome.
func (r *replica) sets(claims int, options ...option) string {
	var sets []string
	for range claims {
		request := r.f.request(options...)
		check, err := r.Check(r.f.Context(), &peerv1.CheckRequest{
			Namespace: r.f.namespace, Selectors: request.GetAllocation().GetGameServerSelectors(),
		})
		require.NoError(r.f, err)
		reply := r.send(request)
		require.Equal(r.f, check.GetMatches(), reply.GetServer() != nil, "%v", reply)
		set, _, _ := strings.Cut(reply.GetServer().GetGameServerName(), "-")
		if reply.GetOutcome() == billetv1.Outcome_FULL {
			set = "full"
		}
		sets = append(sets, set)
	}
	return strings.Join(sets, " ")
}

func TestAStarvedFleetKeepsToTheShare(t *testing.T) {
	r := newFixture(t).withSet("old", 3).withSet("new", 5).start()
	r.release("25%")
	require.Equal(t, "old old old new new new full", r.sets(7))
	require.Contains(t, r.claim().GetMessage(), "has had its share")

	before, changes := r.Capacity(r.f.namespace), r.Subscribe(r.f.namespace)
	defer changes.Close()
	r.release("25%")
	require.Same(t, before, r.Capacity(r.f.namespace))
	require.Equal(t, "full", r.sets(1), "the same status again forgives no debt")

	r.release("100%")
	require.Len(t, changes.Changed(), 1, "waiters are woken")
	require.NotSame(t, before, r.Capacity(r.f.namespace), "and forget that the Fleet was full")
	require.Equal(t, "new new full", r.sets(3))
}

func TestAReleaseWithNoShareOffersOnlyJoins(t *testing.T) {
	r := newFixture(t).withSet("old", 1).withSet("new", 2).start()
	r.release("100%")
	require.Equal(t, "new", r.sets(1, joining))

	r.release("0%")
	require.Equal(t, "new old old full", r.sets(4, joining))
	require.Len(t, r.Capacity(r.f.namespace).GetOffers(), 1, "only the Allocated are on offer")

	r.SetRollouts(nil)
	require.Equal(t, "new", r.sets(1))
}

func TestLostRacesDoNotSkewTheShare(t *testing.T) {
	f := newFixture(t).withSet("old", 20).withSet("new", 20)
	r := f.start()
	r.release("50%")
	var replies []<-chan *peerv1.ClaimResponse
	// The pool does not hear of these, so the first choices lose their races.
	defer r.freezeWatch()()
	for _, name := range []string{"new-0", "new-1", "new-10", "old-0"} {
		f.patch(name, `{"status":{"state":"Allocated"}}`)
	}
	require.Equal(t, "old new old new", r.sets(4))
	for range 16 {
		replies = append(replies, r.begin())
	}
	released := 0
	for _, reply := range replies {
		if strings.HasPrefix((<-reply).GetServer().GetGameServerName(), "new") {
			released++
		}
	}
	require.Equal(t, 8, released)
}
