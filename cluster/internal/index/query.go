package index

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
)

// Query is a request's selectors and order, prepared once.
type Query struct {
	selectors []*Selector
	order     order
	// Steer, if it is set, has the last word on each selector's server. best gives the index's own choice for any selector.
	Steer func(selector *Selector, best func(*Selector) *Server) *Server
}

// NewQuery prepares a request. No selectors means any Ready server.
func NewQuery(request *allocation.AllocationRequest) Query {
	query := Query{order: order{packed: request.GetScheduling() != allocation.AllocationRequest_Distributed}}
	for _, p := range request.GetPriorities() {
		query.order.priorities = append(query.order.priorities, priority{
			key: p.GetKey(), list: p.GetType() == allocation.Priority_List, descending: p.GetOrder() == allocation.Priority_Descending,
		})
	}
	selectors := request.GetGameServerSelectors()
	if len(selectors) == 0 {
		selectors = []*allocation.GameServerSelector{nil}
	}
	for _, selector := range selectors {
		query.selectors = append(query.selectors, newSelector(selector, query.order))
	}
	return query
}

// Matches reports whether any selector matches.
func (q Query) Matches(server *Server) bool {
	return slices.ContainsFunc(q.selectors, func(s *Selector) bool { return s.Matches(server) })
}

// Selector is one set of conditions, all of which must hold.
type Selector struct {
	allocated bool
	labels    []labelRule
	counters  []counterRule
	lists     []listRule
	// name, if set, is the only server that matches. needs is nil unless a server must have room for the actions.
	name  string
	needs *needs
	// id is equal for equal conditions under an equal order.
	id identity
}

// A labelRule holds when the label is present with one of the values, or with any if there are none.
type labelRule struct {
	key     string
	values  []string // sorted
	negated bool
}

type counterRule struct {
	key         string
	count, room bounds
}

type listRule struct {
	key, contains string
	room          bounds
}

// bounds are inclusive, and a most of 0 means none.
type bounds struct{ least, most int64 }

func (b bounds) hold(n int64) bool { return n >= b.least && (b.most == 0 || n <= b.most) }

func newSelector(from *allocation.GameServerSelector, order order) *Selector {
	s := &Selector{allocated: from.GetGameServerState() == allocation.GameServerSelector_ALLOCATED}
	for _, key := range slices.Sorted(maps.Keys(from.GetMatchLabels())) {
		s.labels = append(s.labels, labelRule{key: key, values: []string{from.GetMatchLabels()[key]}})
	}
	for _, expression := range from.GetMatchExpressions() {
		operator := expression.GetOperator()
		rule := labelRule{
			key:     expression.GetKey(),
			negated: operator == allocation.LabelMatchExpressions_NotIn || operator == allocation.LabelMatchExpressions_DoesNotExist,
		}
		if operator != allocation.LabelMatchExpressions_Exists && operator != allocation.LabelMatchExpressions_DoesNotExist {
			rule.values = slices.Compact(slices.Sorted(slices.Values(expression.GetValues())))
			if len(rule.values) == 0 {
				rule.values = []string{"\x00"} // an empty set, which holds no label's value
			}
		}
		s.labels = append(s.labels, rule)
	}
	s.counters = sorted(from.GetCounters(), func(key string, c *allocation.CounterSelector) counterRule {
		return counterRule{key, bounds{c.GetMinCount(), c.GetMaxCount()}, bounds{c.GetMinAvailable(), c.GetMaxAvailable()}}
	}, func(r counterRule) string { return r.key })
	s.lists = sorted(from.GetLists(), func(key string, l *allocation.ListSelector) listRule {
		return listRule{key, l.GetContainsValue(), bounds{l.GetMinAvailable(), l.GetMaxAvailable()}}
	}, func(r listRule) string { return r.key })
	s.id = identify(s, order)
	return s
}

// Matches reports whether every condition holds. A nil server matches nothing.
func (s *Selector) Matches(server *Server) bool {
	if server == nil || server.Allocated != s.allocated || s.name != "" && s.name != server.Name {
		return false
	}
	for _, rule := range s.labels {
		i, found := server.findLabel(rule.key)
		if found && rule.values != nil {
			_, found = slices.BinarySearch(rule.values, server.Labels[i].Value())
		}
		if found == rule.negated {
			return false
		}
	}
	for _, rule := range s.counters {
		i, found := server.findCounter(rule.key)
		if !found || !rule.count.hold(server.Counters[i].Count) || !rule.room.hold(server.Counters[i].Room()) {
			return false
		}
	}
	for _, rule := range s.lists {
		i, found := server.findList(rule.key)
		if !found || !rule.room.hold(server.Lists[i].Room()) {
			return false
		}
		if rule.contains != "" && !slices.Contains(server.Lists[i].Values, rule.contains) {
			return false
		}
	}
	return s.needs == nil || s.needs.metBy(server)
}

// seeksOneMatch reports whether the selector may be after a particular running match, and not just any with room.
// A caller that asks for room already expects to be sent elsewhere when there is none.
func (s *Selector) seeksOneMatch() bool {
	namesValue := slices.ContainsFunc(s.lists, func(r listRule) bool { return r.contains != "" })
	asksForRoom := slices.ContainsFunc(s.lists, func(r listRule) bool { return r.room.least > 0 }) ||
		slices.ContainsFunc(s.counters, func(r counterRule) bool { return r.room.least > 0 || r.count.most > 0 })
	return s.allocated && (namesValue || !asksForRoom && !s.asksOnlyForFlags())
}

// asksOnlyForFlags reports whether the selector has only labels that are true or false, beside its Fleet's: a game's own way
// to say that it has room. The Fleet's label alone does not count, as that keeps everybody on one server.
func (s *Selector) asksOnlyForFlags() bool {
	var flagged bool
	for _, rule := range s.labels {
		if rule.key == agonesv1.FleetLabel {
			continue
		}
		if len(rule.values) != 1 || !strings.EqualFold(rule.values[0], "true") && !strings.EqualFold(rule.values[0], "false") {
			return false
		}
		flagged = true
	}
	return flagged && len(s.counters)+len(s.lists) == 0
}

type order struct {
	packed     bool
	priorities []priority
}

type priority struct {
	key              string
	list, descending bool
}

func (o order) random() bool { return !o.packed && len(o.priorities) == 0 }

// compareNodes puts the busier Node first, when packing.
func (o order) compareNodes(a, b *node) int {
	if !o.packed {
		return 0
	}
	return cmp.Or(b.allocated-a.allocated, b.ready-a.ready)
}

// compareServers decides between servers whose Nodes tie.
func (o order) compareServers(a, b *Server) int {
	for _, p := range o.priorities {
		roomA, inA := p.room(a)
		roomB, inB := p.room(b)
		switch {
		case inA && !inB:
			return -1
		case inB && !inA:
			return 1
		case roomA != roomB && p.descending:
			return cmp.Compare(roomB, roomA)
		case roomA != roomB:
			return cmp.Compare(roomA, roomB)
		}
	}
	return strings.Compare(a.Name, b.Name)
}

func (p priority) room(server *Server) (int64, bool) {
	if p.list {
		if i, ok := server.findList(p.key); ok {
			return server.Lists[i].Room(), true
		}
	} else if i, ok := server.findCounter(p.key); ok {
		return server.Counters[i].Room(), true
	}
	return 0, false
}

type identity string

// identify spells out a selector and an order. Each text follows its length, so no two spellings collide.
func identify(s *Selector, o order) identity {
	b := make([]byte, 0, 128)
	text := func(tag byte, t string) {
		b = append(append(strconv.AppendInt(append(b, tag), int64(len(t)), 10), ':'), t...)
	}
	between := func(r bounds) {
		b = strconv.AppendInt(append(strconv.AppendInt(append(b, '['), r.least, 10), ','), r.most, 10)
	}
	b = strconv.AppendBool(strconv.AppendBool(b, s.allocated), o.packed)
	for _, rule := range s.labels {
		text('K', rule.key)
		b = strconv.AppendBool(b, rule.negated)
		for _, value := range rule.values {
			text('V', value)
		}
	}
	for _, rule := range s.counters {
		text('C', rule.key)
		between(rule.count)
		between(rule.room)
	}
	for _, rule := range s.lists {
		text('L', rule.key)
		text('V', rule.contains)
		between(rule.room)
	}
	for _, p := range o.priorities {
		text('P', p.key)
		b = strconv.AppendBool(strconv.AppendBool(b, p.list), p.descending)
	}
	return identity(b)
}
