// Package indextest generates servers and requests for property tests, and matches them the plain way.
package indextest

import (
	"slices"

	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/cluster/internal/index"
)

// Server is a game server in plain maps.
type Server struct {
	Name, Node string
	Allocated  bool
	Labels     map[string]string
	Counters   map[string]agonesv1.Counter
	Lists      map[string]agonesv1.List
}

// Compact returns the index's form.
func (s Server) Compact() *index.Server {
	compact := index.NewServer(s.Name, s.Node, s.Labels, s.Counters, s.Lists)
	compact.Allocated = s.Allocated
	return compact
}

// Few keys and values, shared by labels and lists, so that most selectors match something.
var (
	key    = rapid.SampledFrom([]string{"a", "b", agonesv1.FleetLabel})
	value  = rapid.SampledFrom([]string{"", "x", "y"})
	number = rapid.Int64Range(0, 3)
)

// DrawServer draws a server with the given name.
func DrawServer(t *rapid.T, name string) Server {
	return Server{
		Name: name, Node: rapid.SampledFrom([]string{"n1", "n2", "n3", "n4", "n5"}).Draw(t, "node"), Allocated: rapid.Bool().Draw(t, "allocated"),
		Labels: rapid.MapOfN(key, value, 0, 3).Draw(t, "labels"),
		Counters: rapid.MapOfN(key, rapid.Custom(func(t *rapid.T) agonesv1.Counter {
			count := number.Draw(t, "count")
			return agonesv1.Counter{Count: count, Capacity: count + number.Draw(t, "room")}
		}), 0, 3).Draw(t, "counters"),
		Lists: rapid.MapOfN(key, rapid.Custom(func(t *rapid.T) agonesv1.List {
			values := rapid.SliceOfN(value, 0, 3).Draw(t, "values")
			return agonesv1.List{Values: values, Capacity: int64(len(values)) + number.Draw(t, "room")}
		}), 0, 3).Draw(t, "lists"),
	}
}

// Selector generates selectors of up to three conditions.
var Selector = rapid.Custom(func(t *rapid.T) *allocation.GameServerSelector {
	s := &allocation.GameServerSelector{
		GameServerState: allocation.GameServerSelector_GameServerState(rapid.IntRange(0, 1).Draw(t, "state")),
		MatchLabels:     map[string]string{}, Counters: map[string]*allocation.CounterSelector{}, Lists: map[string]*allocation.ListSelector{},
	}
	bound := func() int64 { return rapid.SampledFrom([]int64{0, 0, 1, 2}).Draw(t, "bound") }
	for range rapid.IntRange(0, 3).Draw(t, "conditions") {
		switch key := key.Draw(t, "key"); rapid.IntRange(0, 3).Draw(t, "kind") {
		case 0:
			s.MatchLabels[key] = value.Draw(t, "value")
		case 1:
			operator := allocation.LabelMatchExpressions_Operator(rapid.IntRange(0, 3).Draw(t, "operator"))
			e := &allocation.LabelMatchExpressions{Key: key, Operator: operator}
			if e.Operator <= allocation.LabelMatchExpressions_NotIn {
				e.Values = rapid.SliceOfN(value, 0, 3).Draw(t, "values")
			}
			s.MatchExpressions = append(s.MatchExpressions, e)
		case 2:
			s.Counters[key] = &allocation.CounterSelector{MinCount: bound(), MaxCount: bound(), MinAvailable: bound(), MaxAvailable: bound()}
		case 3:
			s.Lists[key] = &allocation.ListSelector{ContainsValue: value.Draw(t, "contains"), MinAvailable: bound(), MaxAvailable: bound()}
		}
	}
	return s
})

// Request generates selectors with an order.
var Request = rapid.Custom(func(t *rapid.T) *allocation.AllocationRequest {
	flip := rapid.Int32Range(0, 1)
	return &allocation.AllocationRequest{
		GameServerSelectors: rapid.SliceOfN(Selector, 0, 2).Draw(t, "selectors"),
		Scheduling:          allocation.AllocationRequest_SchedulingStrategy(flip.Draw(t, "scheduling")),
		Priorities: rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *allocation.Priority {
			return &allocation.Priority{
				Key: key.Draw(t, "key"), Type: allocation.Priority_Type(flip.Draw(t, "type")), Order: allocation.Priority_Order(flip.Draw(t, "order")),
			}
		}), 0, 2).Draw(t, "priorities"),
	}
})

// Matches is the rule for one selector, with no index.
func (s Server) Matches(selector *allocation.GameServerSelector) bool {
	within := func(n, least, most int64) bool { return least <= n && (most == 0 || n <= most) }
	ok := s.Allocated == (selector.GetGameServerState() == allocation.GameServerSelector_ALLOCATED)
	for key, want := range selector.GetMatchLabels() {
		value, has := s.Labels[key]
		ok = ok && has && value == want
	}
	for _, e := range selector.GetMatchExpressions() {
		value, has := s.Labels[e.GetKey()]
		in := has && slices.Contains(e.GetValues(), value)
		ok = ok && []bool{in, !in, has, !has}[e.GetOperator()]
	}
	for key, want := range selector.GetCounters() {
		c, has := s.Counters[key]
		ok = ok && has && within(c.Count, want.GetMinCount(), want.GetMaxCount()) &&
			within(c.Capacity-c.Count, want.GetMinAvailable(), want.GetMaxAvailable())
	}
	for key, want := range selector.GetLists() {
		l, has := s.Lists[key]
		ok = ok && has && within(l.Capacity-int64(len(l.Values)), want.GetMinAvailable(), want.GetMaxAvailable()) &&
			(want.GetContainsValue() == "" || slices.Contains(l.Values, want.GetContainsValue()))
	}
	return ok
}
