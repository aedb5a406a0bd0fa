package index_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/index/indextest"
)

// model is two namespaces of servers, by name.
type model [2]map[string]indextest.Server

// acceptable scans and ranks every server. It names several only when the choice is random.
func (m model) acceptable(namespace int, request *allocation.AllocationRequest, leaving map[string]bool) []string {
	selectors := request.GetGameServerSelectors()
	if len(selectors) == 0 {
		selectors = []*allocation.GameServerSelector{{}}
	}
	type turn struct {
		selector *allocation.GameServerSelector
		leaving  bool
	}
	var turns, last []turn
	for _, selector := range selectors {
		if turns = append(turns, turn{selector, false}); seeksOneMatch(selector) {
			turns = append(turns, turn{selector, true})
		} else {
			last = append(last, turn{selector, true})
		}
	}
	for _, turn := range slices.Concat(turns, last) {
		var names []string
		for name, s := range m[namespace] {
			if s.Matches(turn.selector) && leaving[s.Node] == turn.leaving {
				names = append(names, name)
			}
		}
		if len(names) == 0 {
			continue
		}
		if request.GetScheduling() == allocation.AllocationRequest_Distributed && len(request.GetPriorities()) == 0 {
			return names
		}
		slices.Sort(names)
		slices.SortStableFunc(names, func(a, b string) int {
			return slices.Compare(m.rank(m[namespace][a], request), m.rank(m[namespace][b], request))
		})
		return names[:1]
	}
	return nil
}

func seeksOneMatch(selector *allocation.GameServerSelector) bool {
	var room int64
	var values string
	for _, c := range selector.GetCounters() {
		room += c.GetMinAvailable() + c.GetMaxCount()
	}
	for _, l := range selector.GetLists() {
		room, values = room+l.GetMinAvailable(), values+l.GetContainsValue()
	}
	return selector.GetGameServerState() == allocation.GameServerSelector_ALLOCATED && (room == 0 || values != "")
}

func (m model) rank(s indextest.Server, request *allocation.AllocationRequest) []int64 {
	rank := []int64{0, 0}
	for _, servers := range m {
		for _, other := range servers {
			switch {
			case other.Node != s.Node || request.GetScheduling() != allocation.AllocationRequest_Packed:
			case other.Allocated:
				rank[0]--
			default:
				rank[1]--
			}
		}
	}
	for _, p := range request.GetPriorities() {
		counter, has := s.Counters[p.GetKey()]
		room := counter.Capacity - counter.Count
		if p.GetType() == allocation.Priority_List {
			var list agonesv1.List
			list, has = s.Lists[p.GetKey()]
			room = list.Capacity - int64(len(list.Values))
		}
		if p.GetOrder() == allocation.Priority_Descending {
			room = -room
		}
		if !has {
			room = math.MaxInt64
		}
		rank = append(rank, room)
	}
	return rank
}

func TestChoosesAsAScanWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := index.Nodes{}
		indexes := [2]*index.Index{index.New(nodes), index.New(nodes)}
		indexes[0].ScanUpTo(rapid.SampledFrom([]int{0, 3, 100}).Draw(t, "few"))
		indexes[1].ScanUpTo(0)
		servers, leaving := model{{}, {}}, map[string]bool{}
		// offered keeps each server's pointer, as the pool does when only its Node has changed.
		offered := [2]map[string]*index.Server{{}, {}}
		set := func(namespace int, name string, server *index.Server) {
			offered[namespace][name] = server
			indexes[namespace].Set(name, server)
		}
		requests := rapid.SliceOfN(indextest.Request, 4, 6).Draw(t, "requests")

		for step := range 80 {
			namespace, name := rapid.SampledFrom([]int{0, 0, 1}).Draw(t, "namespace"), fmt.Sprint("s", rapid.IntRange(0, 24).Draw(t, "name"))
			s, exists := servers[namespace][name]
			switch change := rapid.IntRange(0, 6).Draw(t, "change"); {
			case change == 6:
				node := fmt.Sprint("n", rapid.IntRange(1, 5).Draw(t, "node"))
				require.False(t, nodes.SetLeaving(node, leaving[node]))
				leaving[node] = !leaving[node]
				require.True(t, nodes.SetLeaving(node, leaving[node]))
				for namespace := range offered {
					for name, server := range offered[namespace] {
						set(namespace, name, server)
					}
				}
			case change == 5:
				delete(servers[namespace], name)
				set(namespace, name, nil)
			case change == 4 && exists:
				s.Allocated = !s.Allocated
				servers[namespace][name] = s
				set(namespace, name, s.Compact())
			default:
				servers[namespace][name] = indextest.DrawServer(t, name)
				set(namespace, name, servers[namespace][name].Compact())
			}
			// Requests start at different steps, so that views are built from pools of every size.
			for _, request := range requests[:min(len(requests), 1+step/10)] {
				for namespace, x := range indexes {
					got, _ := x.Choose(index.NewQuery(request))
					want := servers.acceptable(namespace, request, leaving)
					if (got == nil) != (want == nil) || (got != nil && !slices.Contains(want, got.Name)) {
						t.Fatalf("chose %+v for %v, want one of %v", got, request, want)
					}
					if got == nil {
						continue
					}
					for _, among := range []func(index.Query, func(*index.Server) bool) (*index.Server, *index.Selector){x.ChooseAmong, x.AnyAmong} {
						other, _ := among(index.NewQuery(request), func(*index.Server) bool { return true })
						require.Equal(t, leaving[got.Node.Value()], leaving[other.Node.Value()])
					}
				}
			}
		}

		for namespace, x := range indexes {
			for name := range servers[namespace] {
				x.Set(name, nil)
			}
			_, terms := x.Held()
			require.Zero(t, terms)
		}
		for node := range leaving {
			nodes.SetLeaving(node, false)
		}
		require.Empty(t, nodes)
	})
}

// fleets returns an index of four fleets, with 100 servers on each Node. One in four is a shared server.
func fleets(size int) *index.Index {
	x := index.New(index.Nodes{})
	for i := range size {
		s := indextest.Server{
			Name: fmt.Sprintf("server-%06d", i), Node: fmt.Sprint("node-", i/100), Allocated: i/4%4 == 0,
			Labels:   map[string]string{agonesv1.FleetLabel: fmt.Sprint("fleet-", i%4), "version": "1", "id": fmt.Sprint(i)},
			Counters: map[string]agonesv1.Counter{"players": {Count: int64(i % 11), Capacity: 10}},
			Lists:    map[string]agonesv1.List{"players": {Values: []string{fmt.Sprint("player-", i)}, Capacity: int64(1 + i%7)}},
		}
		x.Set(s.Name, s.Compact())
	}
	return x
}

func selecting(selectors ...*allocation.GameServerSelector) *allocation.AllocationRequest {
	return &allocation.AllocationRequest{GameServerSelectors: selectors}
}

func TestWhichSelectorsPassOverALeavingNode(t *testing.T) {
	nodes := index.Nodes{}
	nodes.SetLeaving("old", true)
	x := index.New(nodes)
	x.Set("running", indextest.Server{
		Name: "running", Node: "old", Allocated: true,
		Labels: map[string]string{"match": "7", agonesv1.FleetLabel: "x", "open": "true", "full": "False"},
		Lists:  map[string]agonesv1.List{"players": {Values: []string{"ann"}, Capacity: 4}},
	}.Compact())
	x.Set("fresh", indextest.Server{Name: "fresh", Node: "new"}.Compact())
	type players = map[string]*allocation.ListSelector
	type labels = map[string]string
	for name, tc := range map[string]struct {
		first *allocation.GameServerSelector
		want  string
	}{
		"any with room":      {&allocation.GameServerSelector{Lists: players{"players": {MinAvailable: 1}}}, "fresh"},
		"a match by label":   {&allocation.GameServerSelector{MatchLabels: map[string]string{"match": "7"}}, "running"},
		"any that is open":   {&allocation.GameServerSelector{MatchLabels: labels{agonesv1.FleetLabel: "x", "open": "true"}}, "fresh"},
		"any not full":       {&allocation.GameServerSelector{MatchLabels: labels{"full": "False"}}, "fresh"},
		"a match if open":    {&allocation.GameServerSelector{MatchLabels: labels{"match": "7", "open": "true"}}, "running"},
		"a Fleet's only one": {&allocation.GameServerSelector{MatchLabels: labels{agonesv1.FleetLabel: "x"}}, "running"},
		"room with a friend": {&allocation.GameServerSelector{Lists: players{"players": {ContainsValue: "ann", MinAvailable: 1}}}, "running"},
	} {
		tc.first.GameServerState = allocation.GameServerSelector_ALLOCATED
		chosen, _ := x.Choose(index.NewQuery(selecting(tc.first, &allocation.GameServerSelector{})))
		require.Equal(t, tc.want, chosen.Name, name)
	}
}

func TestDistributedIsUniform(t *testing.T) {
	for _, few := range []int{0, 1000} {
		x, drawn := fleets(16), map[string]int{}
		x.ScanUpTo(few)
		query := index.NewQuery(&allocation.AllocationRequest{Scheduling: allocation.AllocationRequest_Distributed})
		for range 12000 {
			s, _ := x.Choose(query)
			drawn[s.Name]++
		}
		require.Len(t, drawn, 12)
		for name, times := range drawn {
			require.InDelta(t, 1000, times, 250, name) // eight standard deviations
		}
	}
}

func TestViewsAreBounded(t *testing.T) {
	x := fleets(100)
	for i := range 2 * index.MaxViews {
		// Each is new and matches one server, through no condition that an index could narrow by.
		others := []string{fmt.Sprint("new-", i)}
		for id := range 99 {
			others = append(others, fmt.Sprint(id))
		}
		chosen, _ := x.Choose(index.NewQuery(selecting(&allocation.GameServerSelector{
			GameServerState:  allocation.GameServerSelector_ALLOCATED,
			MatchExpressions: []*allocation.LabelMatchExpressions{{Key: "id", Operator: allocation.LabelMatchExpressions_NotIn, Values: others}},
		})))
		require.Equal(t, "server-000099", chosen.Name)
	}
	views, _ := x.Held()
	require.Equal(t, index.MaxViews, views)

	usual := index.NewQuery(nil)
	for range 2 * index.IdleChoices {
		x.Choose(usual)
	}
	views, _ = x.Held()
	require.Equal(t, 1, views, "idle views should make way for the one in use")
}

// BenchmarkChoose times preparing a request and choosing, and then also updating the index as a claim and a return to Ready do.
func BenchmarkChoose(b *testing.B) {
	fleet := map[string]string{agonesv1.FleetLabel: "fleet-1"}
	withRoom := selecting(&allocation.GameServerSelector{
		MatchLabels: fleet, GameServerState: allocation.GameServerSelector_ALLOCATED,
		Counters: map[string]*allocation.CounterSelector{"players": {MinAvailable: 2}},
	})
	withRoom.Priorities = []*allocation.Priority{{Key: "players"}}
	spread := selecting(&allocation.GameServerSelector{MatchLabels: fleet})
	spread.Scheduling = allocation.AllocationRequest_Distributed

	for _, size := range []int{1000, 100_000} {
		x := fleets(size)
		for _, bc := range []struct {
			name    string
			request *allocation.AllocationRequest
		}{
			{"fleet", selecting(&allocation.GameServerSelector{MatchLabels: fleet})},
			{"distributed", spread},
			{"rare-label", selecting(&allocation.GameServerSelector{MatchLabels: map[string]string{"version": "1", "id": "517"}})},
			{"list-value", selecting(&allocation.GameServerSelector{
				Lists: map[string]*allocation.ListSelector{"players": {ContainsValue: "player-517"}},
			})},
			{"counter-priority", withRoom},
		} {
			chosen, _ := x.Choose(index.NewQuery(bc.request))
			require.NotNil(b, chosen)
			b.Run(fmt.Sprintf("%s/servers=%d/choose", bc.name, size), func(b *testing.B) {
				for b.Loop() {
					x.Choose(index.NewQuery(bc.request))
				}
			})
			b.Run(fmt.Sprintf("%s/servers=%d/and-update", bc.name, size), func(b *testing.B) {
				for b.Loop() {
					before, _ := x.Choose(index.NewQuery(bc.request))
					after, _ := before.After(bc.request)
					x.Set(before.Name, after)
					x.Set(before.Name, before)
				}
			})
		}
	}
}
