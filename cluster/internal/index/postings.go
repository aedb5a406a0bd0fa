package index

import (
	"hash/maphash"
	"iter"
	"slices"
)

// A term is the hash of a label, or of a list's key and one value. Two that collide only add candidates.
type term uint64

var termSeed = maphash.MakeSeed()

func termOf(key, value string) term {
	return term(maphash.Comparable(termSeed, [2]string{key, value}))
}

// A member is a server's lasting place in the index, so that a change touches only the terms that differ.
type member struct {
	*Server
	node *node
	// leaving is what its Node was when the member was last set, and so which of a view's rankings holds it.
	leaving bool
}

// posting is the members that have a term. Most terms, such as a match's id, have one.
type posting struct {
	one  *member
	many map[*member]struct{}
}

func (p posting) size() int {
	if p.one != nil {
		return 1
	}
	return len(p.many)
}

type postings map[term]posting

func (ps postings) add(t term, m *member) {
	switch p := ps[t]; {
	case p.many != nil:
		p.many[m] = struct{}{}
	case p.one == nil:
		ps[t] = posting{one: m}
	default:
		ps[t] = posting{many: map[*member]struct{}{p.one: {}, m: {}}}
	}
}

func (ps postings) remove(t term, m *member) {
	p := ps[t]
	delete(p.many, m)
	if len(p.many) == 0 {
		delete(ps, t)
	}
}

// terms returns a server's terms, sorted.
func terms(server *Server) []term {
	if server == nil {
		return nil
	}
	all := make([]term, 0, len(server.Labels))
	for _, label := range server.Labels {
		all = append(all, termOf(label.Key(), label.Value()))
	}
	for _, list := range server.Lists {
		for _, value := range list.Values {
			all = append(all, termOf(list.Key, value))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (ps postings) replace(m *member, before, after *Server) {
	if before != nil && after != nil && slices.Equal(before.Labels, after.Labels) &&
		slices.EqualFunc(before.Lists, after.Lists, func(a, b List) bool { return a.Key == b.Key && slices.Equal(a.Values, b.Values) }) {
		return
	}
	had, has := terms(before), terms(after)
	for len(had) > 0 || len(has) > 0 {
		switch {
		case len(has) == 0 || (len(had) > 0 && had[0] < has[0]):
			ps.remove(had[0], m)
			had = had[1:]
		case len(had) == 0 || has[0] < had[0]:
			ps.add(has[0], m)
			has = has[1:]
		default:
			had, has = had[1:], has[1:]
		}
	}
}

// narrowest returns the members that meet the selector's rarest condition, if they are fewer than limit.
func (ps postings) narrowest(s *Selector, limit int) (members iter.Seq[*member], size int) {
	var best []posting
	found := false
	consider := func(key string, values ...string) {
		var union []posting
		total := 0
		for _, value := range values {
			p := ps[termOf(key, value)]
			union, total = append(union, p), total+p.size()
		}
		if total < limit {
			best, limit, found = union, total, true
		}
	}
	for _, rule := range s.labels {
		if !rule.negated && rule.values != nil {
			consider(rule.key, rule.values...)
		}
	}
	for _, rule := range s.lists {
		if rule.contains != "" {
			consider(rule.key, rule.contains)
		}
	}
	if !found {
		return nil, limit
	}
	return membersOf(best), limit
}

func membersOf(postings []posting) iter.Seq[*member] {
	return func(yield func(*member) bool) {
		for _, p := range postings {
			if p.one != nil && !yield(p.one) {
				return
			}
			for m := range p.many {
				if !yield(m) {
					return
				}
			}
		}
	}
}
