package controller_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func TestPlayersAreSummedForTheSetAndTheFleet(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{})
	w.start()
	w.createFleet(2, strings.Replace(game(node.SimulatedGame), "{", "{players: {initialCapacity: 8}, ", 1))
	w.awaitSettled(2, 0)
	server := w.servers()[0]
	require.Equal(t, &agonesv1.PlayersStatus{Capacity: 8, IDs: []string{}}, server.Status.Players)

	w.patch(&agonesv1.GameServer{}, server.Name, `status: {players: {count: 2, capacity: 4, ids: [ann, bo]}}`)
	w.await("the sums", func() error {
		ofFleet, ofSet := w.fleet().Status.Players, w.sets()[0].Status.Players
		if ofFleet == nil || ofSet == nil {
			return errors.New("there are none")
		}
		want := agonesv1.PlayerTotals{Count: 2, Capacity: 12}
		return errors.Join(expect(*ofFleet, want), expect(*ofSet, want))
	})
	require.Len(t, w.sets(), 1)
}
