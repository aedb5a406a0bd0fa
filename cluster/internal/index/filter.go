package index

import (
	"slices"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Filter picks running matches: those that meet any of its selectors, or all if it has none.
type Filter []*Selector

// NewFilter prepares selectors, whatever their gameServerState.
func NewFilter(selectors []*allocation.GameServerSelector) (filter Filter) {
	for _, from := range selectors {
		selector := newSelector(from, order{})
		selector.allocated = true
		filter = append(filter, selector)
	}
	return filter
}

// Admits judges an Allocated server.
func (f Filter) Admits(server *Server) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(s *Selector) bool { return s.Matches(server) })
}

// AdmitsMatch is Admits, for a server as callers see it.
func (f Filter) AdmitsMatch(match *billetv1.Match) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(s *Selector) bool { return s.admits(match) })
}

func (s *Selector) admits(match *billetv1.Match) bool {
	for _, rule := range s.labels {
		if value, found := match.GetLabels()[rule.key]; !rule.holds(value, found) {
			return false
		}
	}
	for _, rule := range s.counters {
		counter, found := match.GetCounters()[rule.key]
		count := counter.GetCount().GetValue()
		if !found || !rule.count.hold(count) || !rule.room.hold(counter.GetCapacity().GetValue()-count) {
			return false
		}
	}
	for _, rule := range s.lists {
		list, found := match.GetLists()[rule.key]
		if !found || !rule.room.hold(list.GetCapacity().GetValue()-int64(len(list.GetValues()))) {
			return false
		}
		if rule.contains != "" && !slices.Contains(list.GetValues(), rule.contains) {
			return false
		}
	}
	return true
}

// CounterStatuses returns a copy of the counters in their wire form, or nil if there are none.
func (s *Server) CounterStatuses() map[string]*allocation.AllocationResponse_CounterStatus {
	if len(s.Counters) == 0 {
		return nil
	}
	counters := map[string]*allocation.AllocationResponse_CounterStatus{}
	for _, c := range s.Counters {
		counters[c.Key] = &allocation.AllocationResponse_CounterStatus{Count: wrapperspb.Int64(c.Count), Capacity: wrapperspb.Int64(c.Capacity)}
	}
	return counters
}

// ListStatuses returns a copy of the lists in their wire form, or nil if there are none.
func (s *Server) ListStatuses() map[string]*allocation.AllocationResponse_ListStatus {
	if len(s.Lists) == 0 {
		return nil
	}
	lists := map[string]*allocation.AllocationResponse_ListStatus{}
	for _, l := range s.Lists {
		lists[l.Key] = &allocation.AllocationResponse_ListStatus{Values: slices.Clone(l.Values), Capacity: wrapperspb.Int64(l.Capacity)}
	}
	return lists
}
