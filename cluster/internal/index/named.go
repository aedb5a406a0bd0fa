package index

import "slices"

// Named returns the query, narrowed to one server.
func (q Query) Named(name string) Query { return q.edit(func(s *Selector) { s.name = name }) }

// AsksTooMuchRoom reports whether a server that does not match would, if its counters and lists were emptier.
func (q Query) AsksTooMuchRoom(server *Server) bool {
	return q.edit(func(s *Selector) {
		s.needs, s.counters, s.lists = nil, slices.Clone(s.counters), slices.Clone(s.lists)
		for i := range s.counters {
			s.counters[i].room.least, s.counters[i].count.most = 0, 0
		}
		for i := range s.lists {
			s.lists[i].room.least = 0
		}
	}).Matches(server)
}

func (x *Index) only(name string) []posting { return []posting{{one: x.members[name]}} }
