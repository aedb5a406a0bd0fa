package sizing

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

func sizeOf(t require.TestingT, text string) BufferSize {
	size, err := ParseBufferSize(intstr.Parse(text))
	require.NoError(t, err)
	return size
}

func TestSizeByBuffer(t *testing.T) {
	for name, tc := range map[string]struct {
		size                   string
		least, most, allocated int32
		want                   Target
	}{
		"a count is added":        {"5", 0, 20, 3, Target{Replicas: 8}},
		"raised to the minimum":   {"2", 6, 20, 1, Target{Replicas: 6, Limited: true}},
		"held at the maximum":     {"5", 0, 20, 18, Target{Replicas: 20, Limited: true}},
		"exactly the maximum":     {"5", 0, 20, 15, Target{Replicas: 20}},
		"a share of the whole":    {"20%", 1, 200, 80, Target{Replicas: 100}},
		"a share rounds up":       {"30%", 1, 200, 8, Target{Replicas: 12}},
		"an idle share":           {"50%", 2, 200, 0, Target{Replicas: 2, Limited: true}},
		"large numbers stay sane": {"99%", 1, math.MaxInt32, math.MaxInt32, Target{Replicas: math.MaxInt32, Limited: true}},
	} {
		t.Run(name, func(t *testing.T) {
			policy := &autoscalingv1.Buffer{MinReplicas: tc.least, MaxReplicas: tc.most}
			tc.want.Max = tc.most
			require.Equal(t, tc.want, sizeByBuffer(policy, sizeOf(t, tc.size), tc.allocated))
		})
	}
}

func TestAPercentageIsTheSmallestFleetWithThatShareSpare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		percent, used := rapid.Int64Range(1, 99).Draw(t, "percent"), rapid.Int64Range(1, 1e6).Draw(t, "used")
		enough := func(spare int64) bool { return spare*100 >= percent*(used+spare) }
		spare := BufferSize{percent, true}.spare(used)
		require.True(t, enough(spare))
		require.False(t, enough(spare-1))
	})
}

var rooms = measure{key: "rooms"}

func servers(n int, state agonesv1.State, count, capacity int64) []*agonesv1.GameServer {
	counters := map[string]agonesv1.Counter{"rooms": {Count: count, Capacity: capacity}}
	server := &agonesv1.GameServer{Status: agonesv1.GameServerStatus{State: state, Counters: counters}}
	return slices.Repeat([]*agonesv1.GameServer{server}, n)
}

func ready(n int) []*agonesv1.GameServer { return servers(n, agonesv1.StateReady, 0, 10) }

func allocated(n int, count int64) []*agonesv1.GameServer {
	return servers(n, agonesv1.StateAllocated, count, 10)
}

func measured(fresh room, servers []*agonesv1.GameServer) measuredFleet {
	asGiven := func(servers []*agonesv1.GameServer) ([]*agonesv1.GameServer, error) { return servers, nil }
	return measuredFleet{measure: rooms, fresh: fresh, servers: servers, order: asGiven}
}

func TestSizeByCapacity(t *testing.T) {
	starting := &agonesv1.GameServer{Spec: agonesv1.GameServerSpec{Counters: map[string]agonesv1.Counter{"rooms": {Capacity: 10}}}}
	for name, tc := range map[string]struct {
		size        string
		least, most int64
		servers     []*agonesv1.GameServer
		want        Target
	}{
		"from nothing":                    {"25", 0, 100, nil, Target{Replicas: 3}},
		"exactly enough":                  {"20", 0, 100, ready(2), Target{Replicas: 2}},
		"starting servers count":          {"20", 0, 100, append(ready(1), starting), Target{Replicas: 2}},
		"grows as rooms fill":             {"15", 0, 100, allocated(2, 9), Target{Replicas: 4}},
		"grows to the minimum":            {"5", 35, 100, ready(1), Target{Replicas: 4, Limited: true}},
		"grows only to the maximum":       {"30", 0, 45, allocated(3, 10), Target{Replicas: 4, Limited: true}},
		"shrinks to the buffer":           {"15", 0, 100, ready(6), Target{Replicas: 2}},
		"shrinks only to the minimum":     {"5", 30, 100, ready(6), Target{Replicas: 3, Limited: true}},
		"shrinks to the maximum":          {"25", 0, 40, slices.Concat(ready(3), allocated(3, 10)), Target{Replicas: 4, Limited: true}},
		"keeps one above the maximum":     {"5", 0, 5, ready(3), Target{Replicas: 1, Limited: true}},
		"no size fits both limits":        {"5", 12, 15, ready(2), Target{Replicas: 2, Limited: true}},
		"a full server spares no other":   {"5", 0, 100, slices.Concat(allocated(2, 10), ready(1)), Target{Replicas: 3}},
		"idle Allocated ones are surplus": {"5", 0, 100, slices.Concat(allocated(3, 0), ready(1)), Target{Replicas: 1}},
		"an idle share keeps one":         {"50%", 10, 100, ready(4), Target{Replicas: 1, Limited: true}},
		"an idle share keeps the minimum": {"50%", 25, 100, ready(4), Target{Replicas: 3, Limited: true}},
		"a share of what is allocated":    {"50%", 10, 100, allocated(2, 8), Target{Replicas: 4}},
		"counters without a ceiling":      {"5", 0, math.MaxInt64, servers(2, agonesv1.StateReady, 0, math.MaxInt64), Target{Replicas: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			policy := &autoscalingv1.CapacityBuffer{MinCapacity: tc.least, MaxCapacity: tc.most}
			got, err := sizeByCapacity(policy, sizeOf(t, tc.size), measured(room{0, 10}, tc.servers))
			require.NoError(t, err)
			require.Equal(t, tc.want, got)
		})
	}

	_, err := sizeByCapacity(&autoscalingv1.CapacityBuffer{MaxCapacity: 100}, sizeOf(t, "5"), measured(room{10, 10}, nil))
	require.ErrorIs(t, err, errNoRoomInNewServers)
}

// The autoscaler reacts at once to its own results, so a policy that never settled would churn servers without pause.
func TestCapacitySettlesWithItsBufferUnlessLimited(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fresh := room{capacity: rapid.Int64Range(1, 12).Draw(t, "capacity")}
		fresh.count = rapid.Int64Range(0, fresh.capacity-1).Draw(t, "count")
		size := BufferSize{rapid.Int64Range(1, 90).Draw(t, "size"), rapid.Bool().Draw(t, "percent")}
		policy := &autoscalingv1.CapacityBuffer{MinCapacity: rapid.Int64Range(0, 60).Draw(t, "min")}
		policy.MaxCapacity = policy.MinCapacity + rapid.Int64Range(1, 300).Draw(t, "span")

		var busy, idle []*agonesv1.GameServer
		var used int64
		for range rapid.IntRange(0, 12).Draw(t, "servers") {
			capacity := rapid.Int64Range(0, 15).Draw(t, "its capacity")
			count := rapid.Int64Range(0, capacity).Draw(t, "its count")
			if rapid.Bool().Draw(t, "allocated") {
				busy, used = append(busy, servers(1, agonesv1.StateAllocated, count, capacity)...), used+count
			} else {
				idle = append(idle, servers(1, agonesv1.StateReady, count, capacity)...)
			}
		}

		for range 30 {
			all := slices.Concat(busy, idle)
			got, err := sizeByCapacity(policy, size, measured(fresh, all))
			require.NoError(t, err)
			wanted := max(int(got.Replicas)-len(busy), 0) // a set never removes a busy server
			if wanted == len(idle) {
				var total room
				for _, server := range all {
					total = total.plus(rooms.of(server))
				}
				require.True(t, got.Limited || total.free() >= size.spare(used), "settled at %+v with %+v", got, total)
				return
			}
			idle = append(idle[max(len(idle)-wanted, 0):], servers(max(wanted-len(idle), 0), agonesv1.StateReady, fresh.count, fresh.capacity)...)
		}
		t.Fatal("it never settles")
	})
}
