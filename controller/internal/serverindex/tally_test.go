package serverindex

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func TestTally(t *testing.T) {
	var servers []*agonesv1.GameServer
	for _, state := range []agonesv1.State{
		agonesv1.StateStarting, agonesv1.StateReady, agonesv1.StateReserved, agonesv1.StateAllocated, agonesv1.StateShutdown,
	} {
		servers = append(servers, &agonesv1.GameServer{Status: agonesv1.GameServerStatus{
			State: state, Counters: map[string]agonesv1.Counter{"rooms": {Count: 2, Capacity: math.MaxInt64}},
			Players: &agonesv1.PlayersStatus{Count: 1, Capacity: 4},
		}})
	}
	assert.Equal(t, agonesv1.Totals{
		Replicas: 4, ReadyReplicas: 1, ReservedReplicas: 1, AllocatedReplicas: 1,
		Counters: map[string]agonesv1.Aggregate{
			"rooms": {Count: 8, Capacity: math.MaxInt64, AllocatedCount: 2, AllocatedCapacity: math.MaxInt64},
		},
		Lists:   map[string]agonesv1.Aggregate{"players": {}},
		Players: &agonesv1.PlayerTotals{Count: 3, Capacity: 12},
	}, Tally(&agonesv1.GameServerSpec{Lists: map[string]agonesv1.List{"players": {Capacity: 8}}}, servers))

	assert.Nil(t, Tally(&agonesv1.GameServerSpec{}, nil).Players, "a Fleet that tracks no players keeps the status that it had")
	assert.Equal(t, &agonesv1.PlayerTotals{}, Tally(&agonesv1.GameServerSpec{Players: &agonesv1.PlayersSpec{}}, nil).Players)
}
