package index

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/spelling"
)

// Skipped is a step of a request that could not apply, or not in full. The allocation succeeds without it.
type Skipped struct {
	// Reason is the reason of the warning Event.
	Reason  string
	Message string
}

// After returns the server as a request leaves it.
func (s *Server) After(request *allocation.AllocationRequest) (*Server, []Skipped) {
	after := *s
	after.Allocated = true
	if labels := request.GetMetadata().GetLabels(); len(labels) > 0 {
		after.Labels = append(make([]Label, 0, len(s.Labels)+len(labels)), s.Labels...)
		for key, value := range labels {
			if i, ok := after.findLabel(key); ok {
				after.Labels[i] = newLabel(key, value)
			} else {
				after.Labels = slices.Insert(after.Labels, i, newLabel(key, value))
			}
		}
	}

	var skipped []Skipped
	if actions := request.GetCounters(); len(actions) > 0 {
		after.Counters = slices.Clone(s.Counters)
		for _, key := range slices.Sorted(maps.Keys(actions)) {
			problem := "the server has no such counter; declare it in spec.counters"
			if i, ok := s.findCounter(key); ok {
				problem = after.Counters[i].apply(actions[key])
			}
			if problem != "" {
				skipped = append(skipped, Skipped{"CounterActionError", fmt.Sprintf("counter %q: %s", key, problem)})
			}
		}
	}
	if actions := request.GetLists(); len(actions) > 0 {
		after.Lists = slices.Clone(s.Lists)
		for _, key := range slices.Sorted(maps.Keys(actions)) {
			problem := "the server has no such list; declare it in spec.lists"
			if i, ok := s.findList(key); ok {
				problem = after.Lists[i].apply(actions[key])
			}
			if problem != "" {
				skipped = append(skipped, Skipped{"ListActionError", fmt.Sprintf("list %q: %s", key, problem)})
			}
		}
	}
	return &after, skipped
}

func (c *Counter) apply(action *allocation.CounterAction) (problem string) {
	if capacity := action.GetCapacity(); capacity.GetValue() < 0 {
		problem = "the capacity was left alone, because it cannot be negative"
	} else if capacity != nil {
		if c.Capacity = capacity.GetValue(); c.Count > c.Capacity {
			problem = fmt.Sprintf("the new capacity cuts the count from %d to %d", c.Count, c.Capacity)
			c.Count = c.Capacity
		}
	}
	if action.GetAction() == nil || action.GetAmount() == nil {
		return problem
	}
	switch word, amount := action.GetAction().GetValue(), action.GetAmount().GetValue(); {
	case amount < 0:
		return "the count was left alone, because the amount cannot be negative"
	case word == "Increment":
		if room := max(c.Room(), 0); amount > room {
			problem = and(problem, fmt.Sprintf("%d of the increment of %d is left out, as the capacity is %d", amount-room, amount, c.Capacity))
		}
		c.Count += min(amount, c.Room())
	case word == "Decrement":
		if amount > c.Count {
			problem = and(problem, fmt.Sprintf("%d of the decrement of %d is left out, as the count stops at 0", amount-c.Count, amount))
		}
		c.Count = min(c.Count-min(amount, c.Count), c.Capacity)
	default:
		return fmt.Sprintf("the count was left alone, because the action is %q; use Increment or Decrement", word)
	}
	return problem
}

func (l *List) apply(action *allocation.ListAction) (problem string) {
	values := l.Values
	if capacity := action.GetCapacity(); capacity.GetValue() < 0 || capacity.GetValue() > agonesv1.MaxListCapacity {
		problem = fmt.Sprintf("the capacity was left alone, because it must be from 0 to %d", agonesv1.MaxListCapacity)
	} else if capacity != nil {
		if l.Capacity = capacity.GetValue(); l.Room() < 0 {
			problem = fmt.Sprintf("the new capacity of %d cuts off %s", l.Capacity, spelling.QuoteFew(values[l.Capacity:]))
			values = values[:l.Capacity]
		}
	}
	// Never nil, because null in a patch would remove the field.
	l.Values = append(make([]string, 0, len(values)+min(len(action.GetAddValues()), agonesv1.MaxListCapacity)), values...)
	var leftOut []string
	for _, value := range action.GetAddValues() {
		switch {
		case slices.Contains(l.Values, value):
		case l.Room() > 0:
			l.Values = append(l.Values, value)
		case !slices.Contains(leftOut, value):
			leftOut = append(leftOut, value)
		}
	}
	if len(leftOut) > 0 {
		problem = and(problem, fmt.Sprintf("the capacity of %d leaves out %s", l.Capacity, spelling.QuoteFew(leftOut)))
	}
	if unwanted := action.GetDeleteValues(); len(unwanted) > 0 {
		l.Values = slices.DeleteFunc(l.Values, func(value string) bool { return slices.Contains(unwanted, value) })
	}
	return problem
}

func and(first, second string) string { return strings.TrimPrefix(first+"; "+second, "; ") }
