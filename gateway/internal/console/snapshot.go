package console

import (
	"slices"
	"time"
)

// snapshot is one namespace's traffic, in a form that adds up. It is what replicas send each other.
type snapshot struct {
	// Periods end with the one in progress, so the replicas' clocks need not agree. A quiet one is nil.
	Periods  [steps]*period `json:"periods"`
	Recent   []Row          `json:"recent"`
	Troubled []Row          `json:"troubled"`
	// Namespaces has the requests of every namespace, this one included.
	Namespaces map[string]counts[Kind] `json:"namespaces"`
}

// snapshot includes the requests whose namespace is unknown. It shares nothing that Record will change.
func (t *Traffic) snapshot(namespace string, now time.Time) *snapshot {
	s := &snapshot{Recent: []Row{}, Troubled: []Row{}, Namespaces: map[string]counts[Kind]{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, h := range t.namespaces {
		part, kinds := snapshot{}, counts[Kind]{}
		for i := range part.Periods {
			number := periodOf(now) - int64(steps-1-i)
			if p := h.periods[number%steps]; p != nil && p.number == number {
				part.Periods[i] = p
				kinds.add(p.Kinds)
			}
		}
		if name != "" {
			s.Namespaces[name] = kinds
		}
		if name == namespace || name == "" {
			part.Recent, part.Troubled = h.recent.rows(), h.troubled.rows()
			s.add(&part)
		}
	}
	return s
}

func (s *snapshot) add(more *snapshot) {
	for i, p := range more.Periods {
		if p != nil {
			s.Periods[i] = total(s.Periods[i], p)
		}
	}
	s.Recent, s.Troubled = newest(s.Recent, more.Recent), newest(s.Troubled, more.Troubled)
	for name, kinds := range more.Namespaces {
		if s.Namespaces[name] == nil {
			s.Namespaces[name] = counts[Kind]{}
		}
		s.Namespaces[name].add(kinds)
	}
}

// sign says whose rows these are.
func (s *snapshot) sign(replica string) {
	for _, rows := range [][]Row{s.Recent, s.Troubled} {
		for i := range rows {
			rows[i].Replica = replica
		}
	}
}

func newest(rows, more []Row) []Row {
	rows = append(rows, more...)
	slices.SortStableFunc(rows, func(a, b Row) int { return b.Ended.Compare(a.Ended) })
	return rows[:min(len(rows), maxRecent)]
}

// total adds periods up. Durations are added by bin, since percentiles cannot be averaged.
func total(periods ...*period) *period {
	sum := newPeriod(0)
	for _, p := range periods {
		if p == nil {
			continue
		}
		sum.Kinds.add(p.Kinds)
		sum.Clusters.add(p.Clusters)
		sum.Causes.add(p.Causes)
		for wanted, went := range p.Flows {
			sum.flowsFrom(wanted).add(went)
		}
		for bin, count := range p.Durations {
			sum.Durations[bin] += count
		}
		sum.Longest = max(sum.Longest, p.Longest)
	}
	return sum
}
