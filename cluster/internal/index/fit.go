package index

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
)

// needs is the room that a request's actions take. A server meets them exactly if After would skip nothing.
type needs struct {
	counters []counterNeed
	lists    []listNeed
}

type counterNeed struct {
	key    string
	action *allocation.CounterAction
}

type listNeed struct {
	key string
	// capacity is the one that the action sets, or nil.
	capacity *int64
	seats    int64
	// values, sorted, are those of the seats that a list may hold already.
	values []string
}

func newNeeds(request *allocation.AllocationRequest) *needs {
	n := &needs{}
	for _, key := range slices.Sorted(maps.Keys(request.GetCounters())) {
		n.counters = append(n.counters, counterNeed{key, request.GetCounters()[key]})
	}
	for _, key := range slices.Sorted(maps.Keys(request.GetLists())) {
		action := request.GetLists()[key]
		need := listNeed{key: key, values: slices.Compact(slices.Sorted(slices.Values(action.GetAddValues())))}
		if need.seats = int64(len(need.values)); action.GetCapacity() != nil {
			need.capacity = new(action.GetCapacity().GetValue())
		}
		n.lists = append(n.lists, need)
	}
	return n
}

func (n *needs) metBy(server *Server) bool {
	for _, need := range n.counters {
		i, found := server.findCounter(need.key)
		if !found {
			return false
		}
		if counter := server.Counters[i]; counter.apply(need.action) != "" {
			return false
		}
	}
	for _, need := range n.lists {
		if i, found := server.findList(need.key); !found || !need.metBy(server.Lists[i]) {
			return false
		}
	}
	return true
}

func (n listNeed) metBy(list List) bool {
	if n.capacity != nil {
		if list.Capacity = *n.capacity; list.Room() < 0 || list.Capacity > agonesv1.MaxListCapacity {
			return false
		}
	}
	short := n.seats - max(list.Room(), 0)
	for i := 0; short > 0 && i < len(n.values); i++ {
		if slices.Contains(list.Values, n.values[i]) {
			short--
		}
	}
	return short <= 0
}

// identity leaves the values out, so that all parties of one size share a view.
func (n *needs) identity() identity {
	var b []byte
	text := func(t string) { b = append(append(strconv.AppendInt(append(b, 'N'), int64(len(t)), 10), ':'), t...) }
	number := func(given bool, value int64) { b = strconv.AppendInt(strconv.AppendBool(b, given), value, 10) }
	for _, need := range n.counters {
		text("C" + need.key)
		text(need.action.GetAction().GetValue())
		number(need.action.GetAmount() != nil, need.action.GetAmount().GetValue())
		number(need.action.GetCapacity() != nil, need.action.GetCapacity().GetValue())
	}
	for _, need := range n.lists {
		text("L" + need.key)
		number(need.capacity != nil, *cmp.Or(need.capacity, new(int64)))
		number(true, need.seats)
	}
	return identity(b)
}

// Fitting returns the query, narrowed to the servers on which all of a request's counter and list actions apply in full.
func (q Query) Fitting(request *allocation.AllocationRequest) Query {
	if len(request.GetCounters())+len(request.GetLists()) == 0 {
		return q
	}
	needs := newNeeds(request)
	id := needs.identity()
	return q.edit(func(s *Selector) { s.needs, s.id = needs, s.id+id })
}

func (q Query) edit(edit func(*Selector)) Query {
	q.selectors = slices.Clone(q.selectors)
	for i, selector := range q.selectors {
		q.selectors[i] = new(*selector)
		edit(q.selectors[i])
	}
	return q
}

// bestFit chooses between the best server that has a free seat for every value, which a view gives,
// and the few that hold one of the values already.
func (x *Index) bestFit(selector *Selector, order order, leaving bool) *Server {
	strangers := *selector
	strangers.needs = &needs{counters: selector.needs.counters, lists: slices.Clone(selector.needs.lists)}
	var holders []posting
	for i, need := range selector.needs.lists {
		strangers.needs.lists[i].values = nil
		for _, value := range need.values {
			holders = append(holders, x.postings[termOf(need.key, value)])
		}
	}
	if roomy := x.bestInView(&strangers, order, leaving); roomy != nil {
		holders = append(holders, posting{one: x.members[roomy.Name]})
	}
	return scan(membersOf(holders), selector, order, leaving)
}
