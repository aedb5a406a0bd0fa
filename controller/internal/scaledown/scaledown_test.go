package scaledown

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

const noCounter = -1

func server(name, node string, state agonesv1.State, room, born int64) *agonesv1.GameServer {
	s := &agonesv1.GameServer{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(born, 0)},
		Status:     agonesv1.GameServerStatus{NodeName: node, State: state},
	}
	if room != noCounter {
		s.Status.Counters = map[string]agonesv1.Counter{"rooms": {Count: 10 - room, Capacity: 10}}
		s.Status.Lists = map[string]agonesv1.List{"players": {Values: make([]string, room), Capacity: 10}}
	}
	return s
}

func names(servers []*agonesv1.GameServer) (all string) {
	for _, s := range servers {
		all += s.Name
	}
	return all
}

var byRooms = []agonesv1.Priority{{Type: agonesv1.PriorityCounter, Key: "rooms"}}

func TestOrder(t *testing.T) {
	servers := []*agonesv1.GameServer{
		server("a", "busy", agonesv1.StateReady, 5, 6),
		server("b", "busy", agonesv1.StateReady, 1, 5),
		server("c", "busy", agonesv1.StateScheduled, 9, 4),
		server("d", "quiet", agonesv1.StateReady, noCounter, 3),
		server("e", "", agonesv1.StateStarting, 3, 2),
		server("f", "calm", agonesv1.StateReady, 7, 1),
	}
	load := NodeLoad{}
	for _, s := range servers {
		load.Add(s)
	}
	require.Equal(t, NodeLoad{"busy": 2, "quiet": 1, "calm": 1}, load)

	for name, tc := range map[string]struct {
		scheduling agonesv1.SchedulingStrategy
		priorities []agonesv1.Priority
		want       string
	}{
		"packed empties quiet Nodes":           {"", nil, "efdcab"},
		"packed uses priorities within a Node": {agonesv1.Packed, byRooms, "efdcba"},
		"distributed removes the oldest":       {agonesv1.Distributed, nil, "fedcba"},
		"ascending removes the fullest":        {agonesv1.Distributed, byRooms, "beafcd"},
		"without the key is last in each order": {
			agonesv1.Distributed, []agonesv1.Priority{{Type: agonesv1.PriorityCounter, Key: "rooms", Order: agonesv1.Descending}}, "cfaebd",
		},
		"a list's room is its free places": {
			agonesv1.Distributed, []agonesv1.Priority{{Type: agonesv1.PriorityList, Key: "players"}}, "cfaebd",
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.want, names(Order(servers, tc.scheduling, tc.priorities, load)))
			require.Equal(t, "abcdef", names(servers))
		})
	}
}

// The set and the autoscaler list servers in different orders, and must agree.
func TestOrderIgnoresTheOrderGiven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		servers, load := make([]*agonesv1.GameServer, rapid.IntRange(0, 10).Draw(t, "count")), NodeLoad{}
		for i := range servers {
			servers[i] = server(strconv.Itoa(i),
				rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "node"),
				rapid.SampledFrom([]agonesv1.State{agonesv1.StateReady, agonesv1.StateScheduled}).Draw(t, "state"),
				rapid.Int64Range(noCounter, 2).Draw(t, "room"), rapid.Int64Range(0, 2).Draw(t, "born"))
			load.Add(servers[i])
		}
		scheduling := rapid.SampledFrom([]agonesv1.SchedulingStrategy{agonesv1.Packed, agonesv1.Distributed}).Draw(t, "scheduling")
		shuffled := rapid.Permutation(servers).Draw(t, "shuffled")
		require.Equal(t, names(Order(servers, scheduling, byRooms, load)), names(Order(shuffled, scheduling, byRooms, load)))
	})
}
