package federation

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func named(cluster, server string) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) { request.Cluster, request.ServerName = cluster, server }
}

func party(players ...string) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) {
		request.Allocation.Lists = map[string]*allocation.ListAction{"players": {AddValues: players}}
	}
}

func allOrNothing(request *billetv1.AllocateRequest) { request.AllOrNothing = true }

func (r *region) seedSeated(name string, capacity int64) {
	r.seed(1, func(_ int, server *agonesv1.GameServer) {
		server.Name, server.Status.Lists = name, map[string]agonesv1.List{"players": {Capacity: capacity, Values: []string{}}}
	})
}

func TestANamedServerOrNothing(t *testing.T) {
	w := newWorld(t)
	entry := w.seatedRegion("entry", 2)
	us := w.region("us", 0, func(r *region) { r.seedSeated("a", 4); r.seedSeated("b", 4) })
	entry.use(us, 1)

	taken := entry.mustAllocate(hereOnly, named("us", "b"), party("ann", "bo"), key("first"))
	assert.Equal(t, "b", nameOf(taken))
	assert.Equal(t, "b", nameOf(entry.mustAllocate(named("us", "b"), party("cy"))), "a join")
	assert.True(t, entry.mustAllocate(named("us", "b"), party("ann", "bo"), key("first")).GetReplayed())
	_, err := entry.allocate(named("us", "a"), party("ann", "bo"), key("first"))
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_KEY_MISMATCH)

	for want, edits := range map[string][]func(*billetv1.AllocateRequest){
		"GameServer c is gone":                                     {named("us", "c")},
		"GameServer a does not meet the selectors; it is Ready":    {named("us", "a"), fleet("duel")},
		`with them, list "players": the capacity of 4 leaves out `: {named("us", "b"), party("di", "ed"), allOrNothing},
	} {
		_, err := entry.allocate(edits...)
		w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, 1, us.count(agonesv1.StateReady))
	assert.Empty(t, entry.mustAllocate(named("us", "b"), party("ann", "di"), allOrNothing).GetWarnings(), "ann has her seat")

	_, err = entry.allocate(named("asia", "a"))
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_POLICY)
	assert.ErrorContains(t, err, "entry; us")
	assert.Equal(t, "entry", entry.mustAllocate(named("entry", "")).GetCluster(), "this cluster needs no policy")

	entry.use(entry, 0)
	assert.Equal(t, "a", nameOf(entry.mustAllocate(named("us", ""))))
	_, err = entry.allocate(named("us", ""))
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	explained, err := entry.api().Explain(t.Context(), entry.request(hereOnly, named("us", "a")))
	require.NoError(t, err)
	assert.Equal(t, "the request names another cluster", explained.GetPlacements()[1].GetReason())

	entry.editPolicy("us", func(policy *gsap) { policy.Spec.Weight = 0 })
	entry.eventually("us is drained", func() bool { return entry.statusOf("us").GetWeight() == 0 })
	_, err = entry.allocate(named("us", "b"))
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_USABLE_POLICY)
	assert.ErrorContains(t, err, "drained")

	us.seedSeated("ready", 4)
	entry.editPolicy("us", allowJoins)
	entry.eventually("joins are allowed", func() bool { return entry.statusOf("us").GetJoinsOnly() })
	assert.Equal(t, "b", nameOf(entry.mustAllocate(named("us", "b"))))
	_, err = entry.allocate(named("us", "ready"))
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	assert.ErrorContains(t, err, "drained")
}

func TestAPartyGoesWhereItFits(t *testing.T) {
	w := newWorld(t)
	entry := w.region("entry", 0, func(r *region) { r.seedSeated("small", 2) })
	us := w.region("us", 0, func(r *region) { r.seedSeated("large", 3) })
	entry.use(entry, 1)
	entry.use(us, 2)
	three := party("ann", "bo", "cy")
	assert.Equal(t, "large", nameOf(entry.mustAllocate(three, allOrNothing)))

	waiter := entry.queueUp(t.Context(), three, allOrNothing)
	us.seedSeated("late", 3)
	got := <-waiter
	require.NoError(t, got.err)
	assert.Equal(t, "late", nameOf(got.reply))

	assert.Equal(t, []string{`list "players": the capacity of 2 leaves out "cy"`}, entry.mustAllocate(three, key("k")).GetWarnings())
	assert.Equal(t, []string{`list "players": with a capacity of 2, it does not hold "cy"`}, entry.mustAllocate(three, key("k")).GetWarnings())
}

func TestAgonesGetsNoOptionThatItWouldIgnore(t *testing.T) {
	w := newWorld(t)
	entry := w.region("entry", 0)
	old := entry.useAgones("old", 1, func(context.Context, *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
		return &allocation.AllocationResponse{GameServerName: "theirs", Lists: map[string]*allocation.AllocationResponse_ListStatus{
			"players": {Values: []string{"ann"}, Capacity: wrapperspb.Int64(1)},
		}}, nil
	})
	for _, option := range []func(*billetv1.AllocateRequest){allOrNothing, named("old", "theirs"), acknowledgeWithin(patience)} {
		_, err := entry.allocate(option)
		w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_USABLE_POLICY)
		assert.ErrorContains(t, err, "upgrade it")
	}
	assert.Zero(t, old.calls.Load())
	reply := entry.mustAllocate(named("old", ""), party("ann", "bo"))
	assert.Equal(t, []string{`list "players": with a capacity of 1, it does not hold "bo"`}, reply.GetWarnings())
}
