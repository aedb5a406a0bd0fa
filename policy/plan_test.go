package policy

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

type resource = multiclusterv1.GameServerAllocationPolicy

func gsap(name string, priority int32, weight int64, edits ...func(*resource)) *resource {
	r := &resource{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "games", Labels: map[string]string{"name": name}},
		Spec: multiclusterv1.PolicySpec{Priority: priority, Weight: weight, ConnectionInfo: multiclusterv1.ConnectionInfo{
			ClusterName: name, AllocationEndpoints: []string{name + ".example"},
		}},
	}
	for _, edit := range edits {
		edit(r)
	}
	return r
}

func naming(cluster string) func(*resource) {
	return func(r *resource) { r.Spec.ConnectionInfo.ClusterName = cluster }
}

func at(endpoints ...string) func(*resource) {
	return func(r *resource) { r.Spec.ConnectionInfo.AllocationEndpoints = endpoints }
}

func allowing(joins string) func(*resource) {
	return func(r *resource) { r.Annotations = map[string]string{multiclusterv1.AllowJoinsAnnotation: joins} }
}

func order(table *Table, plan Plan) []string {
	var names []string
	for _, step := range plan.Steps {
		names = append(names, table.Policies[step.Index].Name)
	}
	return names
}

func players(latencies ...map[string]uint32) *billetv1.AllocateRequest {
	request := &billetv1.AllocateRequest{}
	for _, latency := range latencies {
		request.Players = append(request.Players, &billetv1.Player{LatencyMs: latency})
	}
	return request
}

func TestPlan(t *testing.T) {
	type ms = map[string]uint32
	abc := []*resource{gsap("a", 1, 1), gsap("b", 2, 1), gsap("c", 3, 1)}
	capped := players(ms{"a": 120, "b": 70})
	capped.LatencyCaps = []*billetv1.LatencyCap{{MaxMs: 80}, {After: durationpb.New(time.Second), MaxMs: 150}}
	blind := players(ms{"a": 1}, nil)
	blind.LatencyCaps = capped.GetLatencyCaps()
	join := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{
		GameServerSelectors: []*allocation.GameServerSelector{{GameServerState: allocation.GameServerSelector_ALLOCATED}, {}},
	}}
	exact := players(ms{"a": 21, "b": 20, "c": 22})
	exact.LatencyToleranceMs = proto.Uint32(0)

	for name, tc := range map[string]struct {
		policies []*resource
		request  Request
		seen     []Observation
		want     []string
		leftOut  map[string]string
	}{
		"lowest priority first": {policies: abc, want: []string{"a", "b", "c"}},
		"full, then down, go last": {
			policies: abc, seen: []Observation{{Outlook: Down}, {Capacity: &peerv1.Capacity{}}, {}}, want: []string{"c", "b", "a"},
		},
		"an invalid policy spoils no other": {
			policies: []*resource{gsap("a", 1, 1, at("https://a")), gsap("b", 2, 1)}, want: []string{"b", "a"},
		},
		"weight 0 drains": {
			policies: []*resource{gsap("a", 1, 0), gsap("b", 2, 1)}, want: []string{"b"}, leftOut: map[string]string{"a": "drained"},
		},
		"selector": {
			policies: abc[:2], request: Request{Policies: labels.SelectorFromSet(labels.Set{"name": "b"})},
			want: []string{"b"}, leftOut: map[string]string{"a": "policy selector"},
		},
		"a cluster is asked once, at its first priority with weight": {
			policies: []*resource{gsap("a", 1, 0), gsap("b", 2, 1), gsap("a2", 3, 1, naming("a")), gsap("a3", 4, 1, naming("a"))},
			want:     []string{"b", "a2"}, leftOut: map[string]string{"a": "drained", "a3": "same clusterName"},
		},
		"a broken duplicate yields": {
			policies: []*resource{gsap("a", 1, 1, at("a:b")), gsap("a2", 2, 1, naming("a"))},
			want:     []string{"a2"}, leftOut: map[string]string{"a": "same clusterName"},
		},
		"stock peers cannot confirm": {
			policies: abc[:2], seen: []Observation{{Stock: true}, {}},
			request: Request{Allocate: &billetv1.AllocateRequest{ConfirmWithin: durationpb.New(time.Second)}},
			want:    []string{"b"}, leftOut: map[string]string{"a": "confirm-within"},
		},
		"the worst player decides": {
			policies: abc, request: Request{Allocate: players(ms{"a": 5, "b": 60, "c": 90}, ms{"a": 140, "b": 60, "c": 10})},
			want: []string{"b", "c", "a"},
		},
		"then the mean": {
			policies: abc[:2], request: Request{Allocate: players(ms{"a": 80, "b": 85}, ms{"a": 80, "b": 15})}, want: []string{"b", "a"},
		},
		"within the tolerance, priority decides": {
			policies: abc, request: Request{Allocate: players(ms{"a": 38, "b": 29, "c": 20})}, want: []string{"b", "c", "a"},
		},
		"tolerance 0": {policies: abc, request: Request{Allocate: exact}, want: []string{"b", "a", "c"}},
		"unmeasured ranks last": {
			policies: abc[:2], request: Request{Allocate: players(ms{"a": 1, "b": 300}, ms{"b": 300})}, want: []string{"b", "a"},
		},
		"a cap excludes far and unmeasured regions": {
			policies: abc, request: Request{Allocate: capped}, want: []string{"b"},
			leftOut: map[string]string{"a": "worst player 120 ms, mean 120 ms; the cap is 80 ms", "c": "not measured"},
		},
		"a player with no measurements is left out of the ordering": {
			policies: abc, request: Request{Allocate: players(ms{"a": 200, "b": 90, "c": 10}, nil)}, want: []string{"c", "b", "a"},
		},
		"and if all have none, priority decides": {policies: abc, request: Request{Allocate: players(nil)}, want: []string{"a", "b", "c"}},
		"but no cap admits that player": {
			policies: abc[:1], request: Request{Allocate: blind}, leftOut: map[string]string{"a": "a player has no measurements"},
		},
		"a drain that allows joins keeps its place for them": {
			policies: []*resource{gsap("a", 1, 0, allowing(" True ")), gsap("b", 2, 0), abc[2]}, request: Request{Allocate: join},
			want: []string{"a", "c"}, leftOut: map[string]string{"b": "drained"},
		},
		"and is left out of a new match": {
			policies: []*resource{gsap("a", 1, 0, allowing("true"))}, leftOut: map[string]string{"a": "only joins"},
		},
		"its Ready servers are no room": {
			policies: []*resource{gsap("a", 1, 0, allowing("true")), abc[1]}, request: Request{Allocate: join},
			seen: []Observation{{Capacity: &peerv1.Capacity{Offers: []*peerv1.Offer{{Servers: 9}}}}, {}}, want: []string{"b", "a"},
		},
		"it yields to a policy with weight for the same cluster": {
			policies: []*resource{gsap("a", 1, 0, allowing("true")), gsap("a2", 2, 1, naming("a"))}, request: Request{Allocate: join},
			want: []string{"a2"}, leftOut: map[string]string{"a": "drained"},
		},
		"the cap loosens": {
			policies: abc[:2], request: Request{Allocate: capped, Waited: time.Second}, want: []string{"b", "a"},
		},
		"the caller's order, by region label": {
			policies: []*resource{abc[0], abc[1], gsap("c", 3, 1, func(r *resource) { r.Labels[multiclusterv1.RegionLabel] = "asia" })},
			request:  Request{Allocate: &billetv1.AllocateRequest{RegionOrder: []string{"asia", "b"}}}, want: []string{"c", "b", "a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			table := NewTable(tc.policies, "")
			plan := table.Plan(tc.request, tc.seen)
			assert.Equal(t, tc.want, order(table, plan))
			placements := table.Explain(tc.request, plan)
			require.Len(t, placements, len(tc.want)+len(tc.leftOut))
			for _, out := range placements[len(tc.want):] {
				assert.Zero(t, out.GetPlace())
				require.Contains(t, tc.leftOut, out.GetPolicy())
				assert.Contains(t, out.GetReason(), tc.leftOut[out.GetPolicy()])
			}
		})
	}
}

func TestDuplicatesWeighTheirMean(t *testing.T) {
	table := NewTable([]*resource{gsap("a", 1, math.MaxInt64), gsap("a2", 1, math.MaxInt64-3, naming("a"))}, "")
	plan := table.Plan(Request{}, nil)
	require.Len(t, plan.Steps, 1)
	assert.Equal(t, int64(math.MaxInt64-2), plan.Steps[0].weight)
}

func TestNewTable(t *testing.T) {
	timeout := func(text string) func(*resource) {
		return func(r *resource) { r.Annotations = map[string]string{multiclusterv1.TimeoutAnnotation: text} }
	}
	for name, tc := range map[string]struct {
		policy    *resource
		endpoints []string
		timeout   time.Duration
		invalid   string
	}{
		"no endpoints is local": {policy: gsap("a", 1, 1, at())},
		"naming self is local":  {policy: gsap("self", 1, 1)},
		"port 443 by default": {
			policy:    gsap("a", 1, 1, at(" A.Example ", "::1", "[::2]", "127.0.0.1:8443", "a.example:443")),
			endpoints: []string{"a.example:443", "[::1]:443", "[::2]:443", "127.0.0.1:8443"},
		},
		"a scheme is refused":    {policy: gsap("a", 1, 1, at("a", "https://a")), invalid: "allocationEndpoints[1]"},
		"a resolver is refused":  {policy: gsap("a", 1, 1, at("unix:///run/x")), invalid: "allocationEndpoints[0]"},
		"a blank is refused":     {policy: gsap("a", 1, 1, at(" ")), invalid: "allocationEndpoints[0]"},
		"a bad port is refused":  {policy: gsap("a", 1, 1, at("a:70000")), invalid: "host:port"},
		"too many endpoints":     {policy: gsap("a", 1, 1, at(make([]string, 17)...)), invalid: "at most 16"},
		"timeout as typed":       {policy: gsap("self", 1, 1, timeout(" 750MS\r")), timeout: 750 * time.Millisecond},
		"timeout without a unit": {policy: gsap("self", 1, 1, timeout("5")), invalid: "billet.dev/timeout"},
		"joins, neither way":     {policy: gsap("self", 1, 0, allowing("yes")), invalid: "billet.dev/allow-joins"},
		"negative weight":        {policy: gsap("self", 1, -1), invalid: "spec.weight"},
	} {
		t.Run(name, func(t *testing.T) {
			p := NewTable([]*resource{tc.policy}, "self").Policies[0]
			if tc.invalid != "" {
				require.ErrorContains(t, p.Invalid, tc.invalid)
				return
			}
			require.NoError(t, p.Invalid)
			assert.Equal(t, tc.endpoints, p.Endpoints)
			assert.Equal(t, tc.timeout, p.Timeout)
			assert.Equal(t, "games", p.Namespace)
		})
	}
}

func drawPolicies(t *rapid.T, priorities int32) []*resource {
	policies := make([]*resource, rapid.IntRange(1, 8).Draw(t, "clusters"))
	for i := range policies {
		policies[i] = gsap(fmt.Sprint("c", i), rapid.Int32Range(0, priorities-1).Draw(t, "priority"), rapid.Int64Range(0, 20).Draw(t, "weight"))
	}
	return policies
}

func TestObservationsOnlyReorder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := NewTable(drawPolicies(t, 3), "")
		seen := make([]Observation, len(table.Policies))
		var allowed []string
		for i, p := range table.Policies {
			seen[i].Outlook = Outlook(rapid.IntRange(0, int(Broken)).Draw(t, "outlook"))
			if p.Weight > 0 {
				allowed = append(allowed, p.Name)
			}
		}
		plan := table.Plan(Request{Seed: rapid.Uint64().Draw(t, "seed")}, seen)
		require.ElementsMatch(t, allowed, order(table, plan), "every policy with weight, and no other")
		for i, later := range plan.Steps {
			for _, earlier := range plan.Steps[:i] {
				if seen[later.Index].Outlook == Open {
					require.Equal(t, Open, seen[earlier.Index].Outlook)
					require.LessOrEqual(t, table.Policies[earlier.Index].Priority, table.Policies[later.Index].Priority)
				}
			}
		}
	})
}

func TestSharesMatchWeights(t *testing.T) {
	const requests = 2000
	rapid.Check(t, func(t *rapid.T) {
		table := NewTable(drawPolicies(t, 1), "")
		var total float64
		for _, p := range table.Policies {
			total += float64(p.Weight)
		}
		firsts := make([]float64, len(table.Policies))
		seed := rapid.Uint64().Draw(t, "seed")
		for i := range uint64(requests) {
			if plan := table.Plan(Request{Seed: seed + i}, nil); len(plan.Steps) > 0 {
				firsts[plan.Steps[0].Index]++
			}
		}
		plan := table.Plan(Request{}, nil)
		for _, step := range plan.Steps {
			want := float64(table.Policies[step.Index].Weight) / total
			require.InDelta(t, want, plan.Share(step), 1e-9)
			require.InDelta(t, want, firsts[step.Index]/requests, 7*math.Sqrt(want*(1-want)/requests)+0.002)
		}
	})
}

func TestEntryPointsAgreeOnAKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policies := drawPolicies(t, 2)
		request := Request{Seed: rapid.Uint64().Draw(t, "seed")}
		here := NewTable(policies, "c0")
		there := NewTable(rapid.Permutation(policies[1:]).Draw(t, "all but c0"), "c1")
		rest := slices.DeleteFunc(order(here, here.Plan(request, nil)), func(name string) bool { return name == "c0" })
		require.True(t, slices.Equal(rest, order(there, there.Plan(request, nil))))
	})
}
