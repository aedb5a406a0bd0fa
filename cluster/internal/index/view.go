package index

import (
	"container/heap"
	"math/rand/v2"
	"slices"

	"github.com/google/btree"
)

// A view keeps the servers that match one selector, ready to give the best.
type view struct {
	selector *Selector
	// staying and leaving rank the servers on each kind of Node.
	staying, leaving ranking
	size             int
	// usedAt is the index's count of choices when the view last served one.
	usedAt uint64
}

// A ranking must be told to remove a member before the member changes.
type ranking interface {
	add(*member)
	remove(*member)
	best() *Server
	// discard ends the ranking's ties to Nodes.
	discard()
}

func newView(selector *Selector, order order) *view {
	return &view{selector: selector, staying: newRanking(order), leaving: newRanking(order)}
}

func newRanking(order order) ranking {
	if order.random() {
		return &randomSet{places: map[*member]int{}}
	}
	return &nodeHeap{order: order, byNode: map[*node]*heapEntry{}, spare: btree.NewFreeListG[*Server](8)}
}

func (v *view) ranking(leaving bool) ranking {
	if leaving {
		return v.leaving
	}
	return v.staying
}

func (v *view) discard() {
	v.staying.discard()
	v.leaving.discard()
}

func (v *view) enter(m *member) {
	if v.selector.Matches(m.Server) {
		v.ranking(m.leaving).add(m)
		v.size++
	}
}

func (v *view) leave(m *member) {
	if v.selector.Matches(m.Server) {
		v.ranking(m.leaving).remove(m)
		v.size--
	}
}

// A randomSet draws uniformly.
type randomSet struct {
	members []*member
	places  map[*member]int
}

func (s *randomSet) add(m *member) {
	s.places[m] = len(s.members)
	s.members = append(s.members, m)
}

func (s *randomSet) remove(m *member) {
	place, last := s.places[m], len(s.members)-1
	s.members[place] = s.members[last]
	s.places[s.members[place]] = place
	s.members[last] = nil
	s.members = s.members[:last]
	delete(s.places, m)
}

func (s *randomSet) best() *Server {
	if len(s.members) == 0 {
		return nil
	}
	return s.members[rand.IntN(len(s.members))].Server
}

func (*randomSet) discard() {}

// A nodeHeap is a heap of Nodes, each with its own servers in order. When a Node's totals change,
// its entry moves and no server does.
type nodeHeap struct {
	order   order
	entries []*heapEntry
	byNode  map[*node]*heapEntry
	spare   *btree.FreeListG[*Server]
}

type heapEntry struct {
	nodeHeap *nodeHeap
	node     *node
	servers  *btree.BTreeG[*Server]
	first    *Server
	place    int
}

func (h *nodeHeap) add(m *member) {
	e := h.byNode[m.node]
	if e == nil {
		e = &heapEntry{nodeHeap: h, node: m.node, first: m.Server, servers: btree.NewWithFreeListG(16, h.before, h.spare)}
		h.byNode[m.node] = e
		m.node.heapEntries = append(m.node.heapEntries, e)
		heap.Push(h, e)
	}
	e.servers.ReplaceOrInsert(m.Server)
	if h.before(m.Server, e.first) {
		e.first = m.Server
		e.fix()
	}
}

func (h *nodeHeap) remove(m *member) {
	e := h.byNode[m.node]
	e.servers.Delete(m.Server)
	if e.servers.Len() == 0 {
		heap.Remove(h, e.place)
		delete(h.byNode, m.node)
		e.detach()
	} else if e.first == m.Server {
		e.first, _ = e.servers.Min()
		e.fix()
	}
}

func (h *nodeHeap) best() *Server {
	if len(h.entries) == 0 {
		return nil
	}
	return h.entries[0].first
}

func (h *nodeHeap) discard() {
	for _, e := range h.entries {
		e.detach()
	}
}

func (e *heapEntry) fix() { heap.Fix(e.nodeHeap, e.place) }

func (e *heapEntry) detach() {
	e.node.heapEntries = slices.DeleteFunc(e.node.heapEntries, func(other *heapEntry) bool { return other == e })
}

func (h *nodeHeap) before(a, b *Server) bool { return h.order.compareServers(a, b) < 0 }

// The rest is heap.Interface.

func (h *nodeHeap) Len() int { return len(h.entries) }

func (h *nodeHeap) Less(i, j int) bool {
	a, b := h.entries[i], h.entries[j]
	if c := h.order.compareNodes(a.node, b.node); c != 0 {
		return c < 0
	}
	return h.before(a.first, b.first)
}

func (h *nodeHeap) Swap(i, j int) {
	h.entries[i], h.entries[j] = h.entries[j], h.entries[i]
	h.entries[i].place, h.entries[j].place = i, j
}

func (h *nodeHeap) Push(e any) {
	e.(*heapEntry).place = len(h.entries)
	h.entries = append(h.entries, e.(*heapEntry))
}

func (h *nodeHeap) Pop() any {
	last := len(h.entries) - 1
	e := h.entries[last]
	h.entries = slices.Delete(h.entries, last, last+1)
	return e
}
