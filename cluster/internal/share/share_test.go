package share

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cluster/internal/index"
)

const build, open = agonesv1.SDKPrefix + "build", agonesv1.SDKPrefix + "open"

// pool has Fleet "duel" with the sets "old" and "new". Any other set is a Fleet of its own.
type pool struct {
	Splits
	nodes index.Nodes
	index *index.Index
	made  int
}

func newPool(share string) *pool {
	set := func(name string) *rolloutv1.Set {
		return &rolloutv1.Set{Name: name, Labels: map[string]string{"version": name}}
	}
	p := &pool{nodes: index.Nodes{}, Splits: Splits{"duel": Next(nil, &rolloutv1.FleetRollout{
		Spec:   rolloutv1.FleetRolloutSpec{FleetName: "duel"},
		Status: rolloutv1.FleetRolloutStatus{Progress: rolloutv1.Progress{Share: share}, ReleaseSet: set("new"), LastGoodSet: set("old")},
	})}}
	p.index = index.New(p.nodes)
	return p
}

// add puts servers on a Node named after their set. The release's have the most room.
func (p *pool) add(set string, count int) *pool {
	fleet, room := set, int64(1)
	if set == "old" || set == "new" {
		fleet = "duel"
	}
	if set == "new" {
		room = 9
	}
	for range count {
		p.made++
		server := index.NewServer(fmt.Sprint(set, p.made), set,
			map[string]string{agonesv1.FleetLabel: fleet, agonesv1.GameServerSetLabel: set, "version": set, build: set, open: "true"},
			map[string]agonesv1.Counter{"players": {Capacity: room}}, nil)
		p.Replace(nil, server)
		p.index.Set(server.Name, server)
	}
	return p
}

func (p *pool) claim(request *allocation.AllocationRequest) (set string) {
	query := index.NewQuery(request)
	query.Steer = p.Steer
	server, selector := p.index.Choose(query)
	if server == nil {
		return "full"
	}
	p.Charge(server, selector)
	p.Replace(server, nil)
	p.index.Set(server.Name, nil)
	return server.Set()
}

func (p *pool) claims(count int, selectors ...*allocation.GameServerSelector) string {
	sets := make([]string, count)
	for i := range sets {
		sets[i] = p.claim(&allocation.AllocationRequest{GameServerSelectors: selectors})
	}
	return strings.Join(sets, " ")
}

func with(key, value string) *allocation.GameServerSelector {
	return &allocation.GameServerSelector{MatchLabels: map[string]string{key: value}}
}

func without(key, value string) *allocation.GameServerSelector {
	return &allocation.GameServerSelector{MatchExpressions: []*allocation.LabelMatchExpressions{
		{Key: key, Operator: allocation.LabelMatchExpressions_NotIn, Values: []string{value}},
	}}
}

func TestTheShareIsExactUnderEveryOrder(t *testing.T) {
	roomiest := []*allocation.Priority{{Key: "players", Order: allocation.Priority_Descending}}
	for name, request := range map[string]*allocation.AllocationRequest{
		"Packed":                 {},
		"Distributed":            {Scheduling: allocation.AllocationRequest_Distributed},
		"priorities":             {Scheduling: allocation.AllocationRequest_Distributed, Priorities: roomiest},
		"a label that both have": {GameServerSelectors: []*allocation.GameServerSelector{with(open, "true")}},
	} {
		p, served := newPool("5%").add("old", 200).add("new", 300), map[string]int{}
		for range 200 {
			served[p.claim(request)]++
		}
		assert.Equal(t, map[string]int{"old": 190, "new": 10}, served, name)
	}
}

func TestARequestThatSelectsAVersionGetsItAndIsNotCounted(t *testing.T) {
	for _, key := range []string{"version", agonesv1.GameServerSetLabel, build} {
		p := newPool("25%").add("old", 30).add("new", 30)
		assert.Equal(t, "old old", p.claims(2), key)
		assert.Equal(t, "new new new", p.claims(3, with(key, "new")), key)
		assert.Equal(t, "old old old", p.claims(3, with(key, "old")), key)
		assert.Equal(t, "new new", p.claims(2, without(key, "old")), key)
		assert.Equal(t, "old old", p.claims(2, without(key, "new")), key)
		assert.Equal(t, "old new old", p.claims(3), key)
	}
}

func TestALabelOfTheGameSelectsNothingUntilBothVersionsAreSeen(t *testing.T) {
	assert.Equal(t, "full", newPool("5%").add("new", 3).claims(1, with(open, "true")))
}

func TestAReleaseWithoutServersMakesUpAFewTurns(t *testing.T) {
	p := newPool("25%").add("old", 50)
	assert.NotContains(t, p.claims(40), "full")
	assert.Equal(t, "new new new new old old old new", p.add("new", 10).claims(8))
}

func TestAWholeShareFallsBackOnTheOldVersion(t *testing.T) {
	assert.Equal(t, "new new old old old full", newPool("100%").add("old", 3).add("new", 2).claims(6))
}

func TestSelectorsKeepTheirOrder(t *testing.T) {
	p := newPool("25%").add("new", 4).add("other", 2)
	assert.Equal(t, "new other other new new new full",
		p.claims(7, with(agonesv1.FleetLabel, "duel"), with(agonesv1.FleetLabel, "other"), with("version", "new")))
}

func TestAnotherFleetServesBeforeTheReleaseBorrows(t *testing.T) {
	assert.Equal(t, "other other new full", newPool("25%").add("new", 4).add("other", 2).claims(4))
}

func TestLeavingNodesStayLast(t *testing.T) {
	p := newPool("50%")
	p.nodes.SetLeaving("new", true)
	assert.Equal(t, "old old old new new full", p.add("old", 3).add("new", 2).claims(6))
}

func TestTheReleaseNeverGetsMoreThanItsShareAndOneBurst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		percent := rapid.IntRange(1, 100).Draw(t, "percent")
		p, ready, served, mostReady := newPool(fmt.Sprint(percent, "%")), map[string]int{}, map[string]int{}, 0
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				set, count := rapid.SampledFrom([]string{"old", "new"}).Draw(t, "set"), rapid.IntRange(1, 20).Draw(t, "count")
				p.add(set, count)
				ready[set] += count
				mostReady = max(mostReady, ready["old"]+ready["new"])
			},
			"claim": func(t *rapid.T) {
				for range rapid.IntRange(1, 30).Draw(t, "claims") {
					set := p.claim(nil)
					require.False(t, set == "full" && ready["old"] > 0, "refused beside a Ready server of the old version")
					served[set]++
					ready[set]--
					allowed := float64(percent*(served["old"]+served["new"]))/100 + math.Floor(float64(percent*mostReady)/100)
					require.LessOrEqual(t, float64(served["new"]), allowed)
				}
			},
		})
	})
}
