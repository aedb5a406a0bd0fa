// Package unserved counts the last minute's requests for a server, and those that got none. It keeps none of their values.
package unserved

import (
	"maps"
	"slices"
	"sync"
	"time"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

const (
	maxNamespaces = 256
	stepSeconds   = 2
	steps         = 60 / stepSeconds
)

// Counts add up over time and over replicas, which send them to each other as JSON.
type Counts struct {
	Requests uint64 `json:"requests"`
	// Joins are those among Reasons that asked only for a running match, and found none.
	Joins   uint64                             `json:"joins"`
	Reasons map[billetv1.Failure_Reason]uint64 `json:"reasons"`
}

// Add takes in more.
func (c *Counts) Add(more Counts) {
	c.Requests += more.Requests
	c.Joins += more.Joins
	for reason, count := range more.Reasons {
		c.addReason(reason, count)
	}
}

func (c *Counts) addReason(reason billetv1.Failure_Reason, count uint64) {
	if c.Reasons == nil {
		c.Reasons = map[billetv1.Failure_Reason]uint64{}
	}
	c.Reasons[reason] += count
}

// Summary keeps only the commonest reason.
func (c *Counts) Summary() *billetv1.RecentRequests {
	summary := &billetv1.RecentRequests{Requests: c.Requests, UnservedJoins: c.Joins}
	for _, reason := range slices.Sorted(maps.Keys(c.Reasons)) {
		count := c.Reasons[reason]
		if summary.Unserved += count; count > summary.GetCommonestCount() {
			summary.CommonestReason, summary.CommonestCount = reason, count
		}
	}
	return summary
}

// Ending is how one request ended.
type Ending struct {
	Failed bool
	Reason billetv1.Failure_Reason
	// Join means that it asked only for a running match, and found none.
	Join bool
}

// Tally is one replica's counts, in bounded memory. Its zero value is ready.
type Tally struct {
	mu         sync.Mutex
	namespaces map[string]*minute
}

type minute struct {
	latest  int64
	numbers [steps]int64
	counts  [steps]Counts
}

// Record allocates nothing for a request that was served, once its namespace is known.
func (t *Tally) Record(namespace string, ending Ending, now time.Time) {
	number := now.Unix() / stepSeconds
	i := number % steps
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.minute(namespace)
	if m.latest = number; m.numbers[i] != number {
		m.numbers[i], m.counts[i] = number, Counts{}
	}
	m.counts[i].Requests++
	if ending.Failed {
		m.counts[i].addReason(ending.Reason, 1)
	}
	if ending.Join {
		m.counts[i].Joins++
	}
}

// minute makes room by forgetting the namespace that has been quiet for longest: callers choose the names.
func (t *Tally) minute(namespace string) *minute {
	if m := t.namespaces[namespace]; m != nil {
		return m
	}
	if t.namespaces == nil {
		t.namespaces = map[string]*minute{}
	}
	if len(t.namespaces) == maxNamespaces {
		delete(t.namespaces, slices.MinFunc(slices.Collect(maps.Keys(t.namespaces)), func(a, b string) int {
			return int(t.namespaces[a].latest - t.namespaces[b].latest)
		}))
	}
	t.namespaces[namespace] = new(minute)
	return t.namespaces[namespace]
}

// LastMinute shares nothing that Record will change.
func (t *Tally) LastMinute(namespace string, now time.Time) (sum Counts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m := t.namespaces[namespace]; m != nil {
		for i, number := range m.numbers {
			if age := now.Unix()/stepSeconds - number; age >= 0 && age < steps {
				sum.Add(m.counts[i])
			}
		}
	}
	return sum
}
