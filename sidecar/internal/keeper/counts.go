package keeper

import (
	"fmt"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// Games tell these errors apart by the words "not found", "invalid argument", "out of range" and "already exists".

// maxListBytes keeps all the lists together well inside what the API server stores for one object.
const maxListBytes = 512 << 10

// Counter returns a counter, pending changes included.
func (k *Keeper) Counter(name string) (agonesv1.Counter, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.counter(name)
}

// UpdateCounter makes the whole change or none of it, and returns the result.
func (k *Keeper) UpdateCounter(name string, change CounterChange) (agonesv1.Counter, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	counter, err := k.counter(name)
	if err != nil {
		return counter, err
	}
	if change == (CounterChange{}) && !k.local() {
		return counter, fmt.Errorf("invalid argument: the update of counter %q changes nothing; set count, capacity or countDiff", name)
	}

	combined := k.unsent.counters[name]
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
	put(&k.unsent.counters, name, combined)
	k.submit()
	return counter, nil
}

// List returns a list, pending changes included.
func (k *Keeper) List(name string) (agonesv1.List, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.list(name)
}

// AddListValue appends a value and returns the result.
func (k *Keeper) AddListValue(name, value string) (agonesv1.List, error) {
	return k.editList(name, func(list *agonesv1.List) error {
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
func (k *Keeper) RemoveListValue(name, value string) (agonesv1.List, error) {
	return k.editList(name, func(list *agonesv1.List) error {
		if !slices.Contains(list.Values, value) {
			return fmt.Errorf("not found: list %q does not hold %.80q", name, value)
		}
		list.Values = slices.DeleteFunc(list.Values, func(held string) bool { return held == value })
		return nil
	})
}

// UpdateList sets the capacity and the values, where not nil, and returns the result.
// Values that stay keep their order, new ones follow, and the tail is cut at the capacity.
func (k *Keeper) UpdateList(name string, capacity *int64, values *[]string) (agonesv1.List, error) {
	return k.editList(name, func(list *agonesv1.List) error {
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
func (k *Keeper) editList(name string, edit func(*agonesv1.List) error) (agonesv1.List, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before, err := k.list(name)
	if err != nil {
		return before, err
	}
	after := *before.DeepCopy()
	if err := edit(&after); err != nil {
		return before, err
	}
	if growth := sizeOf(after.Values) - sizeOf(before.Values); growth > 0 && k.listBytes()+growth > maxListBytes {
		return before, fmt.Errorf("out of range: list %q would bring the lists over the limit of %d bytes; use shorter values", name, maxListBytes)
	}

	combined := k.unsent.lists[name]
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
	put(&k.unsent.lists, name, combined)
	k.submit()
	return after, nil
}

func (k *Keeper) counter(name string) (agonesv1.Counter, error) {
	counter, found := k.stored.Status.Counters[name]
	if !found {
		return counter, k.undeclared("counter", name)
	}
	for _, c := range k.pending() {
		if change, found := c.counters[name]; found {
			counter = change.apply(counter)
		}
	}
	return counter, nil
}

func (k *Keeper) list(name string) (agonesv1.List, error) {
	list, found := k.stored.Status.Lists[name]
	if !found {
		return list, k.undeclared("list", name)
	}
	for _, c := range k.pending() {
		if change, found := c.lists[name]; found {
			list = change.apply(list)
		}
	}
	return list, nil
}

func (k *Keeper) listBytes() (bytes int) {
	for name := range k.stored.Status.Lists {
		list, _ := k.list(name) // the name is declared
		bytes += sizeOf(list.Values)
	}
	return bytes
}

func (k *Keeper) undeclared(kind, name string) error {
	if k.local() {
		return fmt.Errorf("%s %.80q not found; declare it under status.%ss in the file given to --file", kind, name, kind)
	}
	return fmt.Errorf("%s %.80q not found; declare it under spec.%ss in the GameServer", kind, name, kind)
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
