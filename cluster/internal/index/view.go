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
	ranking
	size int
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
	if order.random() {
		return &view{selector: selector, ranking: &urn{places: map[*member]int{}}}
	}
	return &view{selector: selector, ranking: &ladder{order: order, byNode: map[*node]*rung{}, spare: btree.NewFreeListG[*Server](8)}}
}

func (v *view) enter(m *member) {
	if v.selector.Matches(m.Server) {
		v.add(m)
		v.size++
	}
}

func (v *view) leave(m *member) {
	if v.selector.Matches(m.Server) {
		v.remove(m)
		v.size--
	}
}

// An urn draws uniformly.
type urn struct {
	members []*member
	places  map[*member]int
}

func (u *urn) add(m *member) {
	u.places[m] = len(u.members)
	u.members = append(u.members, m)
}

func (u *urn) remove(m *member) {
	place, last := u.places[m], len(u.members)-1
	u.members[place] = u.members[last]
	u.places[u.members[place]] = place
	u.members[last] = nil
	u.members = u.members[:last]
	delete(u.places, m)
}

func (u *urn) best() *Server {
	if len(u.members) == 0 {
		return nil
	}
	return u.members[rand.IntN(len(u.members))].Server
}

func (*urn) discard() {}

// A ladder is a heap of Nodes, each with its own servers in order. When a Node's totals change,
// one rung moves and no server does.
type ladder struct {
	order  order
	rungs  []*rung
	byNode map[*node]*rung
	spare  *btree.FreeListG[*Server]
}

type rung struct {
	ladder  *ladder
	node    *node
	servers *btree.BTreeG[*Server]
	first   *Server
	place   int
}

func (l *ladder) add(m *member) {
	r := l.byNode[m.node]
	if r == nil {
		r = &rung{ladder: l, node: m.node, first: m.Server, servers: btree.NewWithFreeListG(16, l.before, l.spare)}
		l.byNode[m.node] = r
		m.node.rungs = append(m.node.rungs, r)
		heap.Push(l, r)
	}
	r.servers.ReplaceOrInsert(m.Server)
	if l.before(m.Server, r.first) {
		r.first = m.Server
		r.settle()
	}
}

func (l *ladder) remove(m *member) {
	r := l.byNode[m.node]
	r.servers.Delete(m.Server)
	if r.servers.Len() == 0 {
		heap.Remove(l, r.place)
		delete(l.byNode, m.node)
		r.detach()
	} else if r.first == m.Server {
		r.first, _ = r.servers.Min()
		r.settle()
	}
}

func (l *ladder) best() *Server {
	if len(l.rungs) == 0 {
		return nil
	}
	return l.rungs[0].first
}

func (l *ladder) discard() {
	for _, r := range l.rungs {
		r.detach()
	}
}

func (r *rung) settle() { heap.Fix(r.ladder, r.place) }

func (r *rung) detach() {
	r.node.rungs = slices.DeleteFunc(r.node.rungs, func(other *rung) bool { return other == r })
}

func (l *ladder) before(a, b *Server) bool { return l.order.compareServers(a, b) < 0 }

// The rest is heap.Interface.

func (l *ladder) Len() int { return len(l.rungs) }

func (l *ladder) Less(i, j int) bool {
	a, b := l.rungs[i], l.rungs[j]
	if c := l.order.compareNodes(a.node, b.node); c != 0 {
		return c < 0
	}
	return l.before(a.first, b.first)
}

func (l *ladder) Swap(i, j int) {
	l.rungs[i], l.rungs[j] = l.rungs[j], l.rungs[i]
	l.rungs[i].place, l.rungs[j].place = i, j
}

func (l *ladder) Push(r any) {
	r.(*rung).place = len(l.rungs)
	l.rungs = append(l.rungs, r.(*rung))
}

func (l *ladder) Pop() any {
	last := len(l.rungs) - 1
	r := l.rungs[last]
	l.rungs = slices.Delete(l.rungs, last, last+1)
	return r
}
