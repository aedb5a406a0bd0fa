package fleet

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func set(desired, ready, allocated int32) version {
	return version{desired: desired, Totals: agonesv1.Totals{ReadyReplicas: ready, AllocatedReplicas: allocated}}
}

func paced(surge, unavailable intstr.IntOrString) agonesv1.Strategy {
	return agonesv1.Strategy{RollingUpdate: &agonesv1.RollingUpdate{MaxSurge: &surge, MaxUnavailable: &unavailable}}
}

func TestSizes(t *testing.T) {
	reserved := version{Totals: agonesv1.Totals{ReservedReplicas: 2, AllocatedReplicas: 1}}
	busy := set(100, 20, 70)
	busy.busy = true
	for name, tc := range map[string]struct {
		fleet    int32
		strategy agonesv1.Strategy
		sets     []version // the current one last
		want     []int32
	}{
		"one set":                   {fleet: 5, sets: []version{set(9, 9, 0)}, want: []int32{5}},
		"old claimed servers count": {fleet: 5, sets: []version{reserved, set(0, 0, 0)}, want: []int32{0, 2}},
		"never below zero":          {fleet: 1, sets: []version{reserved, set(4, 4, 0)}, want: []int32{0, 0}},
		"recreate does not wait": {
			10, agonesv1.Strategy{Type: agonesv1.StrategyRecreate}, []version{set(10, 7, 3), {}}, []int32{0, 7},
		},
		"rolling surges first":              {fleet: 100, sets: []version{set(100, 100, 0), {}}, want: []int32{100, 25}},
		"then trades old for new":           {fleet: 100, sets: []version{set(100, 100, 0), set(25, 25, 0)}, want: []int32{69, 25}},
		"and surges again":                  {fleet: 100, sets: []version{set(69, 100, 0), set(25, 25, 0)}, want: []int32{69, 56}},
		"93% Allocated and never Ready":     {fleet: 100, sets: []version{set(100, 7, 93), set(7, 0, 0)}, want: []int32{100, 7}},
		"all Allocated at the start":        {fleet: 10, sets: []version{set(10, 0, 10), {}}, want: []int32{0, 0}},
		"all Allocated during a trial":      {fleet: 10, sets: []version{set(10, 0, 10), set(2, 0, 0)}, want: []int32{10, 1}},
		"the last Ready server stays":       {4, paced(intstr.FromInt32(1), intstr.FromInt32(9)), []version{set(4, 4, 0), {}}, []int32{1, 1}},
		"a broken version makes way":        {fleet: 8, sets: []version{set(8, 8, 0), set(2, 0, 0), {}}, want: []int32{8, 0, 2}},
		"scaling down during a stuck trial": {fleet: 10, sets: []version{set(100, 100, 0), set(25, 0, 0)}, want: []int32{10, 10}},
		"starting servers hold old ones":    {fleet: 100, sets: []version{set(10, 10, 0), set(100, 20, 70)}, want: []int32{10, 100}},
		"unless matches took their places":  {fleet: 100, sets: []version{set(10, 10, 0), busy}, want: []int32{3, 100}},
		"scaling to zero":                   {fleet: 0, sets: []version{set(8, 5, 1), set(2, 0, 0)}, want: []int32{0, 0}},
		"the largest surge": {
			8, paced(intstr.FromInt32(math.MaxInt32), intstr.FromInt32(1)), []version{set(8, 8, 0), {}}, []int32{8, 8},
		},
	} {
		last := len(tc.sets) - 1
		current, old := sizes(tc.fleet, tc.strategy, tc.sets[last], tc.sets[:last])
		assert.Equal(t, tc.want, append(old, current), name)
	}
}

// rollout simulates a Fleet with an old set, sets[0], and a current one, each acting at its own pace.
type rollout struct {
	fleet    int32
	strategy agonesv1.Strategy
	sets     [2]version
}

func drawRollout(t *rapid.T) *rollout {
	pace := func(name string) intstr.IntOrString {
		if rapid.Bool().Draw(t, name+" is a share") {
			return intstr.FromString(fmt.Sprint(rapid.IntRange(1, 99).Draw(t, name), "%"))
		}
		return intstr.FromInt32(rapid.Int32Range(1, 50).Draw(t, name))
	}
	fleet := rapid.Int32Range(1, 40).Draw(t, "fleet")
	allocated := rapid.Int32Range(0, fleet-1).Draw(t, "allocated")
	r := &rollout{fleet, paced(pace("surge"), pace("unavailable")), [2]version{set(fleet, fleet-allocated, allocated)}}
	r.plan()
	return r
}

func (r *rollout) plan() {
	current, old := sizes(r.fleet, r.strategy, r.sets[1], r.sets[:1])
	r.sets[0].desired, r.sets[1].desired = old[0], current
}

func (r *rollout) shutDown(i int) { r.sets[i].ReadyReplicas = r.sets[i].ready() }

func (r *rollout) start(i int) {
	r.sets[i].ReadyReplicas = min(r.sets[i].ReadyReplicas+1, max(r.sets[i].spare(), r.sets[i].ReadyReplicas))
}

// actions are what may happen in any order. The current version's servers get Ready only if it works.
func (r *rollout) actions(works bool) map[string]func(*rapid.T) {
	which := func(t *rapid.T) int { return rapid.IntRange(0, 1).Draw(t, "set") }
	return map[string]func(*rapid.T){
		"plan":      func(*rapid.T) { r.plan() },
		"shut down": func(t *rapid.T) { r.shutDown(which(t)) },
		"start": func(t *rapid.T) {
			if i := which(t); i == 0 || works {
				r.start(i)
			}
		},
		"a match ends": func(t *rapid.T) {
			v := &r.sets[which(t)]
			v.AllocatedReplicas = max(v.AllocatedReplicas-1, 0)
		},
	}
}

func TestRolloutNeverRunsDryOrPassesItsSurge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawRollout(t)
		actions := r.actions(rapid.Bool().Draw(t, "works"))
		actions[""] = func(t *rapid.T) {
			require.Positive(t, r.sets[0].ready()+r.sets[1].ready())
			total := r.sets[0].claimed() + r.sets[0].spare() + r.sets[1].desired
			require.LessOrEqual(t, total, r.fleet+share(r.strategy.RollingUpdate.MaxSurge, r.fleet, true))
		}
		t.Repeat(actions)
	})
}

func TestRolloutEndsIfTheNewVersionWorksAndOnlyThen(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, works := drawRollout(t), rapid.Bool().Draw(t, "works")
		actions := r.actions(works)
		actions["allocate"] = func(t *rapid.T) {
			if v := &r.sets[rapid.IntRange(0, 1).Draw(t, "set")]; v.ReadyReplicas > 0 {
				v.ReadyReplicas, v.AllocatedReplicas = v.ReadyReplicas-1, v.AllocatedReplicas+1
			}
		}
		t.Repeat(actions)
		for range 200 {
			r.plan()
			r.shutDown(0)
			r.shutDown(1)
			if works {
				r.start(1)
			}
		}
		if !works {
			require.Positive(t, r.sets[0].desired, "the working version must stay, to replace the servers whose matches end")
			return
		}
		require.Zero(t, r.sets[0].desired)
		require.Equal(t, max(r.fleet-r.sets[0].AllocatedReplicas, 0), r.sets[1].desired)
	})
}
