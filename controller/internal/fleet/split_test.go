package fleet

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func TestTrialSizes(t *testing.T) {
	for name, tc := range map[string]struct {
		fleet    int32
		strategy agonesv1.Strategy
		sets     []version // the last good one first, and the current one last
		want     []int32
	}{
		"the surge is tried":            {fleet: 100, sets: []version{set(100, 100, 0), {}}, want: []int32{100, 25}},
		"growth goes to the last good":  {fleet: 16, sets: []version{set(8, 0, 8), set(2, 0, 0)}, want: []int32{16, 4}},
		"from zero":                     {fleet: 1, sets: []version{{}, {}}, want: []int32{1, 1}},
		"to zero":                       {fleet: 0, sets: []version{set(8, 5, 1), set(2, 0, 0)}, want: []int32{0, 0}},
		"all Allocated":                 {fleet: 10, sets: []version{set(10, 0, 10), {}}, want: []int32{10, 1}},
		"an older one keeps its Ready":  {fleet: 20, sets: []version{set(5, 5, 0), set(15, 12, 3), {}}, want: []int32{5, 15, 5}},
		"a broken one makes way":        {fleet: 8, sets: []version{set(8, 8, 0), set(2, 0, 0), {}}, want: []int32{8, 0, 2}},
		"maxUnavailable makes room too": {8, paced(intstr.FromInt32(1), intstr.FromInt32(3)), []version{set(8, 8, 0), {}}, []int32{6, 3}},
	} {
		last := len(tc.sets) - 1
		current, old := trialSizes(tc.fleet, tc.strategy, tc.sets[last], tc.sets[:last], 0)
		assert.Equal(t, tc.want, append(old, current), name)
	}
}

func TestCanarySizes(t *testing.T) {
	for name, tc := range map[string]struct {
		fleet int32
		share float64
		sets  []version // the last good one first, and the current one last
		want  []int32
	}{
		"waiting":                       {8, 0, []version{set(8, 8, 0), {}}, []int32{8, 0}},
		"rolled back":                   {8, 0, []version{set(4, 4, 0), set(6, 5, 1)}, []int32{7, 0}},
		"a small share is extra":        {100, 0.05, []version{set(100, 100, 0), {}}, []int32{100, 8}},
		"a large one begins as extra":   {8, 0.5, []version{set(8, 8, 0), {}}, []int32{8, 2}},
		"and takes over when Ready":     {8, 0.5, []version{set(8, 8, 0), set(2, 2, 0)}, []int32{6, 5}},
		"an allocation removes nothing": {100, 0.05, []version{set(100, 100, 0), set(8, 7, 1)}, []int32{100, 9}},
		"a full cluster makes room":     {8, 0.05, []version{set(8, 8, 0), {desired: 2, lacksRoom: true}}, []int32{6, 2}},
		"an empty Fleet stays so":       {0, 0.5, []version{{}, {}}, []int32{0, 0}},
		"a replaced release fills in":   {8, 0, []version{set(2, 2, 0), set(8, 8, 0), {}}, []int32{8, 6, 0}},
	} {
		last := len(tc.sets) - 1
		current, old := canarySizes(tc.fleet, agonesv1.Strategy{}, tc.share, tc.sets[last], tc.sets[:last], 0)
		assert.Equal(t, tc.want, append(old, current), name)
	}
}

// Whatever happened before, a canary settles within maxSurge, with servers for its share and none fewer in all.
func TestCanarySettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawRollout(t)
		part := rapid.SampledFrom([]float64{0.01, 0.05, 0.3, 0.5, 0.9, 1}).Draw(t, "share")
		r.sets = [2]version{set(r.fleet, r.fleet-r.sets[0].AllocatedReplicas, r.sets[0].AllocatedReplicas)}
		most := r.fleet + surgeOf(r.strategy, r.fleet)
		decide := func(*rapid.T) {
			for i := range r.sets {
				r.sets[i].occupied = max(r.sets[i].desired, r.sets[i].ReadyReplicas+r.sets[i].claimed())
			}
			var p plan
			p.current, p.old = canarySizes(r.fleet, r.strategy, part, r.sets[1], r.sets[:1], 0)
			p = withinSurge(p, r.fleet, r.strategy, r.sets[1], slices.Clone(r.sets[:1]), 0)
			r.sets[0].desired, r.sets[1].desired = p.old[0], p.current
		}
		actions := r.actions(true)
		actions["plan"] = decide
		actions[""] = func(t *rapid.T) {
			require.LessOrEqual(t, r.sets[0].ReadyReplicas+r.sets[0].claimed()+r.sets[1].ReadyReplicas, most)
			require.Positive(t, r.sets[0].ready())
		}
		t.Repeat(actions)
		for range 200 {
			decide(t)
			for i := range r.sets {
				r.shutDown(i)
				r.start(i)
			}
		}
		spare := r.fleet - r.sets[0].claimed()
		require.GreaterOrEqual(t, r.sets[0].ready()+r.sets[1].ready(), spare)
		require.GreaterOrEqual(t, float64(r.sets[1].ready()), part*float64(spare)-1e-6)
		require.GreaterOrEqual(t, float64(r.sets[0].ready()), (1-part)*float64(spare)-1)
	})
}
