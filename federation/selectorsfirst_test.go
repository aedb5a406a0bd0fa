package federation

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func withSeats(_ int, server *agonesv1.GameServer) {
	server.Status.Lists = map[string]agonesv1.List{"players": {Capacity: 4, Values: []string{}}}
}

// seatedRegion has Ready servers with a list of players.
func (w *world) seatedRegion(name string, servers int) *region {
	return w.region(name, 0, func(r *region) { r.seed(servers, withSeats) })
}

// rejoinElseNew asks for the player's match, or else seats the player in a new one.
func rejoinElseNew(player string) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) {
		request.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{
			GameServerState: allocation.GameServerSelector_ALLOCATED,
			Lists:           map[string]*allocation.ListSelector{"players": {ContainsValue: player}},
		}, {}}
		request.Allocation.Lists = map[string]*allocation.ListAction{"players": {AddValues: []string{player}}}
	}
}

func selectorsFirst(request *billetv1.AllocateRequest) { request.SelectorsFirst = true }

func TestSelectorsFirstFindsThePlayersMatch(t *testing.T) {
	w := newWorld(t)
	eu, us := w.seatedRegion("eu", 4), w.seatedRegion("us", 1)
	eu.use(eu, 1)
	path := eu.use(us, 2)
	match := nameOf(us.mustAllocate(hereOnly, rejoinElseNew("ann")))

	waits := func(r *billetv1.AllocateRequest) { r.Wait = durationpb.New(time.Minute) }
	for name, edit := range map[string]func(*billetv1.AllocateRequest){"plain": selectorsFirst, "keyed": key("again"), "waiting": waits} {
		reply := eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst, edit)
		assert.Equal(t, match, nameOf(reply), name)
		assert.Equal(t, []string{"us allocated"}, story(reply.GetAttempts()), name)
	}
	assert.True(t, eu.mustAllocate(rejoinElseNew("ann"), key("again")).GetReplayed(), "the option is no part of the key's request")

	checks, claims := us.checks.Load(), us.claims.Load()
	reply := eu.mustAllocate(rejoinElseNew("bob"), selectorsFirst)
	assert.Equal(t, []string{"eu allocated"}, story(reply.GetAttempts()))
	assert.Empty(t, reply.GetWarnings())
	assert.Equal(t, []int32{checks + 1, claims}, []int32{us.checks.Load(), us.claims.Load()})
	assert.Equal(t, "eu", eu.mustAllocate(rejoinElseNew("cat"), selectorsFirst, waits).GetCluster())

	path.Close()
	eu.awaitReason("us", "Unreachable")
	reply = eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst)
	assert.Equal(t, "eu", reply.GetCluster())
	require.Len(t, reply.GetWarnings(), 1)
	assert.Contains(t, reply.GetWarnings()[0], `cluster "us" may have a server for gameServerSelectors[0]`)
}

func TestAMatchThatIsFoundIsNeverReplaced(t *testing.T) {
	w := newWorld(t)
	eu, us := w.seatedRegion("eu", 1), w.seatedRegion("us", 1)
	eu.use(eu, 1)
	eu.use(us, 2)
	us.mustAllocate(hereOnly, rejoinElseNew("ann"))
	us.refuseWrites(http.StatusForbidden)

	_, err := eu.allocate(rejoinElseNew("ann"), selectorsFirst, key("again"))
	w.failure(err, codes.Unavailable, billetv1.Failure_CLUSTERS_UNAVAILABLE)
	require.ErrorContains(t, err, `cluster "us" has the match`)
	assert.Zero(t, eu.count(agonesv1.StateAllocated))
}

func TestSelectorsFirstAsksStockAgonesOneSelectorAtATime(t *testing.T) {
	w := newWorld(t)
	eu := w.seatedRegion("eu", 1)
	eu.use(eu, 1)
	var asked sync.Map
	eu.useAgones("old", 2, func(_ context.Context, r *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
		player := r.GetGameServerSelectors()[0].GetLists()["players"].GetContainsValue()
		asked.Store(player, len(r.GetGameServerSelectors()))
		if player == "ann" {
			return &allocation.AllocationResponse{GameServerName: "anns"}, nil
		}
		return nil, status.Error(codes.ResourceExhausted, "none")
	})

	assert.Equal(t, "old", eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst).GetCluster())
	assert.Equal(t, []string{"old full", "eu allocated"}, story(eu.mustAllocate(rejoinElseNew("bob"), selectorsFirst).GetAttempts()))
	selectors, _ := asked.Load("bob")
	assert.Equal(t, 1, selectors)
}
