// Package index chooses a game server for a request without scanning the fleet. It does no I/O,
// and its caller does the locking.
//
// A selector that names something rare is answered from the few servers that have it. Any other
// gets a view when it is first used: its matches, kept in order from then on.
package index

import (
	"cmp"
	"iter"
	"maps"
	"math/rand/v2"
	"unique"
)

const (
	// fewServers are quicker to compare than to keep in order.
	fewServers = 16
	// maxViews and maxViewsPerServer bound what views cost in time per change, and in memory.
	// A selector that gets no view is answered by a scan.
	maxViews          = 256
	maxViewsPerServer = 16
	// A view that served none of the last idleChoices choices is dropped.
	idleChoices = 4096
)

// Nodes counts each Node's servers, over all the indexes that share it.
type Nodes map[unique.Handle[string]]*node

type node struct {
	allocated, ready int
	leaving          bool
	heapEntries      []*heapEntry
}

// SetLeaving notes whether a Node is leaving the cluster, and reports whether that is news.
// If it is, the caller must Set each of the Node's servers again.
func (ns Nodes) SetLeaving(name string, leaving bool) (changed bool) {
	key := unique.Make(name)
	n := ns.get(key)
	changed, n.leaving = n.leaving != leaving, leaving
	ns.forgetIfUnused(key)
	return changed
}

func (ns Nodes) get(name unique.Handle[string]) *node {
	n := ns[name]
	if n == nil {
		n = &node{}
		ns[name] = n
	}
	return n
}

func (ns Nodes) forgetIfUnused(name unique.Handle[string]) {
	if n := ns[name]; n.allocated+n.ready == 0 && !n.leaving {
		delete(ns, name)
	}
}

// count adds a server to its Node's totals, or with -1 takes it away.
func (n *node) count(server *Server, change int) {
	if server.Allocated {
		n.allocated += change
	} else {
		n.ready += change
	}
}

func (n *node) settle() {
	for _, e := range n.heapEntries {
		e.fix()
	}
}

// Index holds the servers that one namespace offers.
type Index struct {
	nodes    Nodes
	members  map[string]*member
	postings postings
	views    map[identity]*view
	choices  uint64
	few      int
	// leaving counts the members on leaving Nodes.
	leaving int
}

// New returns an empty index.
func New(nodes Nodes) *Index {
	return &Index{nodes: nodes, members: map[string]*member{}, postings: postings{}, views: map[identity]*view{}, few: fewServers}
}

// Set offers a server under its name, or with nil withdraws it.
func (x *Index) Set(name string, server *Server) {
	m := x.members[name]
	if m == nil {
		m = &member{}
	}
	before := m.Server
	if before == server && (server == nil || m.leaving == m.node.leaving) {
		return
	}
	for _, v := range x.views {
		v.leave(m)
	}
	x.postings.replace(m, before, server)
	x.move(m, server)
	x.setLeaving(m, server != nil && m.node.leaving)
	if server == nil {
		delete(x.members, name)
		return
	}
	x.members[server.Name] = m
	for _, v := range x.views {
		v.enter(m)
	}
}

func (x *Index) setLeaving(m *member, leaving bool) {
	if m.leaving {
		x.leaving--
	}
	if m.leaving = leaving; leaving {
		x.leaving++
	}
}

// move changes what a member is, and keeps the Nodes' totals true.
func (x *Index) move(m *member, server *Server) {
	before := m.Server
	m.Server = server
	stays := before != nil && server != nil && before.Node == server.Node
	if stays && before.Allocated == server.Allocated {
		return
	}
	if before != nil {
		m.node.count(before, -1)
	}
	if before != nil && !stays {
		m.node.settle()
		x.nodes.forgetIfUnused(before.Node)
	}
	if server != nil {
		m.node = x.nodes.get(server.Node)
		m.node.count(server, 1)
		m.node.settle()
	}
}

// Choose returns the best server of the first selector that matches any, and that selector. Servers on leaving Nodes come last.
func (x *Index) Choose(query Query) (*Server, *Selector) {
	if x.choices++; x.choices%idleChoices == 0 {
		x.dropIdleViews()
	}
	return x.first(query, func(selector *Selector, leaving bool) *Server { return x.best(selector, query.order, leaving) })
}

// ChooseAmong is Choose among the servers that pass a test. It scans them all.
func (x *Index) ChooseAmong(query Query, eligible func(*Server) bool) (*Server, *Selector) {
	return x.first(query, func(selector *Selector, leaving bool) *Server {
		return scan(x.matches(selector, eligible), selector, query.order, leaving)
	})
}

// AnyAmong is ChooseAmong, except that it takes whichever match of a selector it comes upon first, which differs from call to call.
func (x *Index) AnyAmong(query Query, eligible func(*Server) bool) (*Server, *Selector) {
	return x.first(query, func(selector *Selector, leaving bool) *Server {
		for m := range x.matches(selector, eligible) {
			if m.leaving == leaving {
				return m.Server
			}
		}
		return nil
	})
}

// first tries every selector on the Nodes that stay before any on those that are leaving, or else joins would keep a
// shared server there busy for ever. A selector that seeks one match keeps its turn: the next might start that match again.
func (x *Index) first(query Query, pick func(selector *Selector, leaving bool) *Server) (*Server, *Selector) {
	if query.Steer != nil {
		pick = steered(query, pick)
	}
	for _, selector := range query.selectors {
		server := pick(selector, false)
		if server == nil && x.leaving > 0 && selector.seeksOneMatch() {
			server = pick(selector, true)
		}
		if server != nil {
			return server, selector
		}
	}
	if x.leaving == 0 {
		return nil, nil
	}
	for _, selector := range query.selectors {
		if server := pick(selector, true); server != nil {
			return server, selector
		}
	}
	return nil, nil
}

func steered(query Query, pick func(*Selector, bool) *Server) func(*Selector, bool) *Server {
	return func(selector *Selector, leaving bool) *Server {
		return query.Steer(selector, func(narrowed *Selector) *Server { return pick(narrowed, leaving) })
	}
}

func (x *Index) matches(selector *Selector, eligible func(*Server) bool) iter.Seq[*member] {
	candidates, _ := x.candidates(selector)
	return func(yield func(*member) bool) {
		for m := range candidates {
			if selector.Matches(m.Server) && eligible(m.Server) && !yield(m) {
				return
			}
		}
	}
}

// candidates include all that match a selector.
func (x *Index) candidates(selector *Selector) (candidates iter.Seq[*member], size int) {
	if selector.name != "" {
		return membersOf(x.only(selector.name)), 1
	}
	if candidates, size = x.postings.narrowest(selector, len(x.members)); candidates == nil {
		candidates = maps.Values(x.members)
	}
	return candidates, size
}

func (x *Index) best(selector *Selector, order order, leaving bool) *Server {
	switch {
	case selector.name != "":
		return scan(membersOf(x.only(selector.name)), selector, order, leaving)
	case selector.needs != nil:
		return x.bestFit(selector, order, leaving)
	}
	return x.bestInView(selector, order, leaving)
}

func (x *Index) bestInView(selector *Selector, order order, leaving bool) *Server {
	v := x.views[selector.id]
	if v == nil {
		candidates, size := x.candidates(selector)
		if size <= x.few || !x.hasRoomForView() {
			return scan(candidates, selector, order, leaving)
		}
		v = newView(selector, order)
		// A list and a label with one key can name a member twice.
		for m := range distinct(candidates, size) {
			v.enter(m)
		}
		x.views[selector.id] = v
	}
	v.usedAt = x.choices
	return v.ranking(leaving).best()
}

func distinct(members iter.Seq[*member], size int) map[*member]struct{} {
	set := make(map[*member]struct{}, size)
	for m := range members {
		set[m] = struct{}{}
	}
	return set
}

func (x *Index) hasRoomForView() bool {
	held := 0
	for _, v := range x.views {
		held += v.size
	}
	return len(x.views) < maxViews && held < maxViewsPerServer*len(x.members)
}

func (x *Index) dropIdleViews() {
	for id, v := range x.views {
		if x.choices-v.usedAt > idleChoices {
			v.discard()
			delete(x.views, id)
		}
	}
}

func scan(candidates iter.Seq[*member], selector *Selector, order order, leaving bool) *Server {
	best, matches := &member{}, 0
	for m := range candidates {
		if m.leaving != leaving || !selector.Matches(m.Server) {
			continue
		}
		matches++
		if order.random() {
			if rand.IntN(matches) == 0 {
				best = m
			}
		} else if matches == 1 || cmp.Or(order.compareNodes(m.node, best.node), order.compareServers(m.Server, best.Server)) < 0 {
			best = m
		}
	}
	return best.Server
}
