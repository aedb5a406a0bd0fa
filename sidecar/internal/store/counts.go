package store

import (
	"fmt"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// Games tell these errors apart by the words "not found", "invalid argument", "out of range" and "already exists".

// maxListBytes keeps all the lists together well inside what the API server stores for one object.
const maxListBytes = 512 << 10

// Counter returns a counter, pending changes included.
func (s *Store) Counter(name string) (agonesv1.Counter, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counter(name)
}

// UpdateCounter makes the whole change or none of it, and returns the result.
func (s *Store) UpdateCounter(name string, change CounterChange) (agonesv1.Counter, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	counter, err := s.counter(name)
	if err != nil {
		return counter, err
	}
	if change == (CounterChange{}) && !s.local() {
		return counter, fmt.Errorf("invalid argument: the update of counter %q changes nothing; set count, capacity or countDiff", name)
	}

	combined := s.unsent.counters[name]
	if change.Capacity != nil {
		if *change.Capacity < 0 {
			return counter, fmt.Errorf("out of range: capacity %d of counter %q must be 0 or more", *change.Capacity, name)
		}
		counter.Capacity, combined.Capacity = *change.Capacity, change.Capacity
		if change.Count == nil && counter.Count > counter.Capacity {
			change.Count = change.Capacity
		}
	}
	if change.Count != nil {
		counter.Count, combined.Count, combined.Delta = *change.Count, change.Count, 0
	}
	result := counter.Count + change.Delta // an overflow is negative, and so refused
	if counter.Count < 0 || change.Count != nil && counter.Count > counter.Capacity || result < 0 || result > counter.Capacity {
		return counter, fmt.Errorf("out of range: count %d with countDiff %d must keep counter %q within 0 to %d",
			counter.Count, change.Delta, name, counter.Capacity)
	}
	counter.Count, combined.Delta = result, saturatingAdd(combined.Delta, change.Delta)
	put(&s.unsent.counters, name, combined)
	s.submit()
	return counter, nil
}

// List returns a list, pending changes included.
func (s *Store) List(name string) (agonesv1.List, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.list(name)
}

// AddListValue appends a value and returns the result.
func (s *Store) AddListValue(name, value string) (agonesv1.List, error) {
	return s.editList(name, func(list *agonesv1.List) error {
		if int64(len(list.Values)) >= list.Capacity {
			return fmt.Errorf("out of range: list %q is full at %d values; remove one or raise its capacity", name, list.Capacity)
		}
		if slices.Contains(list.Values, value) {
			return fmt.Errorf("already exists: list %q holds %.80q", name, value)
		}
		list.Values = append(list.Values, value)
		return nil
	})
}

// RemoveListValue removes a value and returns the result.
func (s *Store) RemoveListValue(name, value string) (agonesv1.List, error) {
	return s.editList(name, func(list *agonesv1.List) error {
		if !slices.Contains(list.Values, value) {
			return fmt.Errorf("not found: list %q does not hold %.80q", name, value)
		}
		list.Values = slices.DeleteFunc(list.Values, func(held string) bool { return held == value })
		return nil
	})
}

// UpdateList sets the capacity and the values, where not nil, and returns the result.
// Values that stay keep their order, new ones follow, and the tail is cut at the capacity.
func (s *Store) UpdateList(name string, capacity *int64, values *[]string) (agonesv1.List, error) {
	return s.editList(name, func(list *agonesv1.List) error {
		if capacity != nil {
			if *capacity < 0 || *capacity > agonesv1.MaxListCapacity {
				return fmt.Errorf("out of range: capacity %d of list %q must be within 0 to %d", *capacity, name, agonesv1.MaxListCapacity)
			}
			list.Capacity = *capacity
		}
		if values != nil {
			wanted := setOf(*values)
			staying := slices.DeleteFunc(list.Values, func(held string) bool { return !wanted[held] })
			list.Values = slices.Concat(staying, *values)
		}
		list.Values = distinct(list.Values, list.Capacity)
		return nil
	})
}

// editList records only the difference that edit makes, so a value that an allocation adds meanwhile stays.
func (s *Store) editList(name string, edit func(*agonesv1.List) error) (agonesv1.List, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, err := s.list(name)
	if err != nil {
		return before, err
	}
	after := *before.DeepCopy()
	if err := edit(&after); err != nil {
		return before, err
	}
	if growth := sizeOf(after.Values) - sizeOf(before.Values); growth > 0 && s.listBytes()+growth > maxListBytes {
		return before, fmt.Errorf("out of range: list %q would bring the lists over the limit of %d bytes; use shorter values",
			name, maxListBytes)
	}

	combined := s.unsent.lists[name]
	if after.Capacity != before.Capacity {
		combined.capacity = &after.Capacity
	}
	had, has := setOf(before.Values), setOf(after.Values)
	for value := range had {
		if !has[value] {
			combined.remove(value)
		}
	}
	for _, value := range after.Values {
		if !had[value] {
			combined.added = append(combined.added, value)
		}
	}
	put(&s.unsent.lists, name, combined)
	s.submit()
	return after, nil
}

func (s *Store) counter(name string) (agonesv1.Counter, error) {
	counter, found := s.stored.Status.Counters[name]
	if !found {
		return counter, s.undeclared("counter", name)
	}
	for _, c := range s.pending() {
		if change, found := c.counters[name]; found {
			counter = change.apply(counter)
		}
	}
	return counter, nil
}

func (s *Store) list(name string) (agonesv1.List, error) {
	list, found := s.stored.Status.Lists[name]
	if !found {
		return list, s.undeclared("list", name)
	}
	for _, c := range s.pending() {
		if change, found := c.lists[name]; found {
			list = change.apply(list)
		}
	}
	return list, nil
}

func (s *Store) listBytes() (bytes int) {
	for name := range s.stored.Status.Lists {
		list, _ := s.list(name) // the name is declared
		bytes += sizeOf(list.Values)
	}
	return bytes
}

func (s *Store) undeclared(kind, name string) error {
	if s.local() {
		return fmt.Errorf("%s not found: %.80q; declare it under status.%ss in the file given to --file", kind, name, kind)
	}
	return fmt.Errorf("%s not found: %.80q; declare it under spec.%ss in the GameServer", kind, name, kind)
}

func setOf(values []string) map[string]bool {
	set := make(map[string]bool, len(values))
	for _, value := range values {
		set[value] = true
	}
	return set
}

func sizeOf(values []string) (bytes int) {
	for _, value := range values {
		bytes += len(value)
	}
	return bytes
}
