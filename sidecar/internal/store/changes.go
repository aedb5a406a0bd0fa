package store

import (
	"math"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// changes is any number of calls, combined. It is kept as edits, not results,
// so that it can go on top of what allocations did meanwhile.
type changes struct {
	labels, annotations map[string]string
	counters            map[string]CounterChange
	lists               map[string]listChange
	// players is a result, not an edit, since only the game changes them. It is replaced, never changed.
	players *agonesv1.PlayersStatus
}

func (c *changes) empty() bool {
	return len(c.labels)+len(c.annotations) == 0 && c.players == nil && c.repeatable()
}

// repeatable reports whether applying the changes twice is the same as once.
func (c *changes) repeatable() bool { return len(c.counters)+len(c.lists) == 0 }

func (c *changes) applyTo(server *agonesv1.GameServer) {
	for key, value := range c.labels {
		put(&server.Labels, key, value)
	}
	for key, value := range c.annotations {
		put(&server.Annotations, key, value)
	}
	for name, change := range c.counters {
		if counter, found := server.Status.Counters[name]; found {
			server.Status.Counters[name] = change.apply(counter)
		}
	}
	for name, change := range c.lists {
		if list, found := server.Status.Lists[name]; found {
			server.Status.Lists[name] = change.apply(list)
		}
	}
	if c.players != nil {
		server.Status.Players = c.players.DeepCopy()
	}
}

// CounterChange sets the capacity, then sets the count, then adds Delta. A nil field is left alone.
type CounterChange struct {
	Capacity, Count *int64
	Delta           int64
}

func (c CounterChange) apply(counter agonesv1.Counter) agonesv1.Counter {
	if c.Capacity != nil {
		counter.Capacity = *c.Capacity
	}
	if c.Count != nil {
		counter.Count = *c.Count
	}
	counter.Count = max(0, min(saturatingAdd(counter.Count, c.Delta), counter.Capacity))
	return counter
}

func saturatingAdd(a, b int64) int64 {
	switch sum := a + b; {
	case b > 0 && sum < a:
		return math.MaxInt64
	case b < 0 && sum > a:
		return math.MinInt64
	default:
		return sum
	}
}

// listChange sets the capacity, removes values, then appends values.
type listChange struct {
	capacity *int64
	removed  map[string]bool
	added    []string
}

func (c *listChange) remove(value string) {
	if i := slices.Index(c.added, value); i >= 0 {
		c.added = slices.Delete(c.added, i, i+1)
		return
	}
	put(&c.removed, value, true)
}

func (c *listChange) apply(list agonesv1.List) agonesv1.List {
	if c.capacity != nil {
		list.Capacity = *c.capacity
	}
	kept := slices.DeleteFunc(slices.Clone(list.Values), func(value string) bool { return c.removed[value] })
	list.Values = distinct(append(kept, c.added...), list.Capacity)
	return list
}

// distinct returns the first values, without repeats, up to limit. The result is never nil, which JSON would store as null.
func distinct(values []string, limit int64) []string {
	result, seen := []string{}, map[string]bool{}
	for _, value := range values {
		if !seen[value] && int64(len(result)) < limit {
			seen[value] = true
			result = append(result, value)
		}
	}
	return result
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
