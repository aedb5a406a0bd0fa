package peers

import (
	"slices"
	"time"
)

// misledFor is how long requests share one verdict. A cluster with two names would otherwise be judged for each of them.
const misledFor = time.Second

// Misled has, by policy, a warning for each one that is known to lead to another cluster than it names. It must not be changed.
type Misled map[string]string

type timedMisled struct {
	Misled
	until time.Time
}

// Misled judges the policies now. It allocates nothing while every cluster answers to its policy's name.
func (t *Table) Misled() (misled Misled) {
	if !slices.ContainsFunc(t.Routes, func(r Route) bool { return t.hasOtherName(&r) }) {
		return nil
	}
	misled = Misled{}
	for name, mismatch := range t.Mismatches() {
		if mismatch.Wrong {
			misled[name] = "policy " + name + " is wrong: " + mismatch.Message
		}
	}
	return misled
}

// LatelyMisled is one route's entry in a recent Misled, for the path of a request that succeeds.
func (t *Table) LatelyMisled(route *Route) string {
	if !t.hasOtherName(route) {
		return ""
	}
	now, last := time.Now(), t.misled.Load()
	if last == nil || now.After(last.until) {
		last = &timedMisled{t.Misled(), now.Add(misledFor)}
		t.misled.Store(last)
	}
	return last.Misled[route.Name]
}

func (t *Table) hasOtherName(route *Route) bool {
	if route.IsLocal() {
		return t.self != "" && t.self != route.Cluster
	}
	return slices.ContainsFunc(route.Endpoints, func(e *Endpoint) bool {
		name := e.View().cluster
		return name != "" && name != route.Cluster
	})
}
