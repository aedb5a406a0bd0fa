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
		"packed empties quiet Nodes":           {"", nil, "ecfdab"},
		"packed uses priorities within a Node": {agonesv1.Packed, byRooms, "ecfdba"},
		"distributed removes the oldest":       {agonesv1.Distributed, nil, "ecfdba"},
		"ascending removes the fullest":        {agonesv1.Distributed, byRooms, "ecbafd"},
		"without the key is last in each order": {
			agonesv1.Distributed, []agonesv1.Priority{{Type: agonesv1.PriorityCounter, Key: "rooms", Order: agonesv1.Descending}}, "ecfabd",
		},
		"a list's room is its free places": {
			agonesv1.Distributed, []agonesv1.Priority{{Type: agonesv1.PriorityList, Key: "players"}}, "ecfabd",
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.want, names(Order(servers, tc.scheduling, tc.priorities, load)))
			require.Equal(t, "abcdef", names(servers))
		})
	}
}

func TestServersThatAreNotReadyGoFirst(t *testing.T) {
	because := func(reason string, s *agonesv1.GameServer) *agonesv1.GameServer {
		s.Status.Reason = reason
		return s
	}
	// Each pair is such that the Node's load, the priorities and the name would all remove "keep".
	for name, tc := range map[string]struct {
		remove, keep         agonesv1.State
		removeBorn, keepBorn int64
		removeFor, keepFor   string
	}{
		"starting before Ready":               {remove: agonesv1.StateScheduled, keep: agonesv1.StateReady, removeBorn: 1},
		"about to be Ready before Ready":      {remove: agonesv1.StateRequestReady, keep: agonesv1.StateReady},
		"booting before about to be Ready":    {remove: agonesv1.StateScheduled, keep: agonesv1.StateRequestReady, keepBorn: 1},
		"without a Node before booting":       {remove: agonesv1.StateStarting, keep: agonesv1.StateScheduled, keepBorn: 1},
		"one adopted early before booting":    {remove: agonesv1.StatePortAllocation, keep: agonesv1.StateScheduled, keepBorn: 1},
		"failed before any that may start":    {remove: agonesv1.StateError, keep: agonesv1.StateStarting, keepBorn: 1},
		"the newer of two that boot":          {remove: agonesv1.StateScheduled, keep: agonesv1.StateScheduled, removeBorn: 1},
		"the newer of two that await a Node":  {remove: agonesv1.StateStarting, keep: agonesv1.StateStarting, removeBorn: 1, keepFor: "Full"},
		"one held up before a newer one":      {remove: agonesv1.StateScheduled, keep: agonesv1.StateScheduled, keepBorn: 1, removeFor: "Pull"},
		"a Ready server's reason is no stage": {remove: agonesv1.StateScheduled, keep: agonesv1.StateReady, keepFor: "Restarting"},
	} {
		t.Run(name, func(t *testing.T) {
			servers := []*agonesv1.GameServer{
				because(tc.keepFor, server("keep", "quiet", tc.keep, 1, tc.keepBorn)),
				because(tc.removeFor, server("remove", "busy", tc.remove, 9, tc.removeBorn)),
			}
			for _, scheduling := range []agonesv1.SchedulingStrategy{agonesv1.Packed, agonesv1.Distributed} {
				require.Equal(t, "remove", Order(servers, scheduling, byRooms, NodeLoad{"busy": 9, "quiet": 1})[0].Name, scheduling)
			}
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
				rapid.SampledFrom([]agonesv1.State{agonesv1.StateReady, agonesv1.StateScheduled, agonesv1.StateStarting}).Draw(t, "state"),
				rapid.Int64Range(noCounter, 2).Draw(t, "room"), rapid.Int64Range(0, 2).Draw(t, "born"))
			load.Add(servers[i])
		}
		scheduling := rapid.SampledFrom([]agonesv1.SchedulingStrategy{agonesv1.Packed, agonesv1.Distributed}).Draw(t, "scheduling")
		shuffled := rapid.Permutation(servers).Draw(t, "shuffled")
		require.Equal(t, names(Order(servers, scheduling, byRooms, load)), names(Order(shuffled, scheduling, byRooms, load)))
	})
}
