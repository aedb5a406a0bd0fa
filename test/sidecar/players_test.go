package sidecar_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/api/sdk/alpha"
	"github.com/billet-project/billet/test/sidecar/rig"
)

func (g *game) awaitPlayers(capacity int64, ids ...string) *agonesv1.GameServer {
	g.t.Helper()
	want := &agonesv1.PlayersStatus{Count: int64(len(ids)), Capacity: capacity, IDs: append([]string{}, ids...)}
	return g.Await(fmt.Sprint("players ", ids), func(server *agonesv1.GameServer) bool {
		return reflect.DeepEqual(server.Status.Players, want)
	})
}

func TestPlayersAreStoredBesideAnAllocation(t *testing.T) {
	g := newGame(t, func(server *agonesv1.GameServer) {
		server.Spec.Players = &agonesv1.PlayersSpec{InitialCapacity: 2}
		server.Status.Players = &agonesv1.PlayersStatus{Capacity: 2, IDs: []string{"ann"}, Count: 1}
	})
	g.ok(g.alpha.PlayerConnect(t.Context(), &alpha.PlayerID{PlayerID: "bo"}))
	g.Update(rig.Claim)
	_, err := g.alpha.PlayerConnect(t.Context(), &alpha.PlayerID{PlayerID: "cy"})
	require.ErrorContains(t, err, "already at capacity", "a player who is not stored yet counts too")
	require.Equal(t, agonesv1.StateAllocated, g.awaitPlayers(2, "ann", "bo").Status.State)
	g.sees(func(server *sdk.GameServer) bool { return server.Status.GetPlayers().GetCount() == 2 })

	g.ok(g.alpha.SetPlayerCapacity(t.Context(), &alpha.Count{Count: 5}))
	g.ok(g.alpha.PlayerDisconnect(t.Context(), &alpha.PlayerID{PlayerID: "ann"}))
	g.ok(g.alpha.PlayerDisconnect(t.Context(), &alpha.PlayerID{PlayerID: "bo"}))
	g.awaitPlayers(5)
}

func TestPlayersNeedNoSpec(t *testing.T) {
	g := newGame(t)
	g.ok(g.alpha.SetPlayerCapacity(t.Context(), &alpha.Count{Count: 1}))
	g.ok(g.alpha.PlayerConnect(t.Context(), &alpha.PlayerID{PlayerID: "ann"}))
	g.awaitPlayers(1, "ann")
}
