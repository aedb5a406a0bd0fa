package console

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// The limits that docs/observability.md states.
const (
	maxNamespaces = 32
	maxRecent     = 50
	maxAttempts   = 16
	maxCauses     = 8
	maxCauseBytes = 300
	step          = 2 * time.Second
	steps         = 150
	minuteSteps   = int(time.Minute / step)
)

// Durations are counted in bins that each span an eighth of a doubling.
const (
	shortest        = 250 * time.Microsecond
	binsPerDoubling = 8
	bins            = 22 * binsPerDoubling
)

// otherCauses stands for the causes of refusal that are over the limit.
const otherCauses = "other causes"

// Kind is how a request ended, as the charts tell endings apart.
type Kind string

// The kinds.
const (
	Allocated  Kind = "allocated"
	FailedOver Kind = "failedOver"
	NoServer   Kind = "noServer"
	Refused    Kind = "refused"
	Failed     Kind = "failed"
)

// Allocation is one request's ending. It has no room for a key, a selector or metadata.
type Allocation struct {
	// Namespace is empty if the request named none that could be read. Every namespace's page then shows it.
	Namespace string
	Ended     time.Time
	Took      time.Duration
	Kind      Kind
	// Result is OK, or the failure's reason.
	Result string
	// Cause says why it was refused, and Over by which protocol it came.
	Cause, Over string
	// Wanted is the cluster that came first before health and capacity were considered.
	Wanted, Cluster, Server string
	// Routed means that policies chose the cluster.
	Routed, Replayed bool
	Attempts         []*billetv1.Attempt
	Trace            trace.TraceID
}

// Traffic remembers the last minutes of this replica's allocations, in bounded memory. Its zero value is ready.
type Traffic struct {
	mu         sync.Mutex
	namespaces map[string]*history
}

type history struct {
	last time.Time
	// Trouble has a ring of its own, or healthy traffic would push it out within a second.
	recent, troubled ring
	periods          [steps]*period
}

type ring struct {
	entries [maxRecent]Allocation
	added   int
}

// period sums up one step of time, or several. Replicas send it to each other as JSON.
type period struct {
	number   int64
	Kinds    counts[Kind]   `json:"kinds"`
	Clusters counts[string] `json:"clusters"`
	// Flows counts by the cluster that was wanted, and then by the one that gave the server. That is empty if none did.
	Flows     map[string]counts[string] `json:"flows"`
	Causes    counts[string]            `json:"causes"`
	Durations [bins]uint32              `json:"durations"`
	Longest   time.Duration             `json:"longest"`
}

type counts[Key comparable] map[Key]int

func (c counts[Key]) add(more counts[Key]) {
	for key, count := range more {
		c[key] += count
	}
}

func newPeriod(number int64) *period {
	return &period{
		number: number, Kinds: counts[Kind]{}, Clusters: counts[string]{}, Flows: map[string]counts[string]{}, Causes: counts[string]{},
	}
}

func (p *period) flowsFrom(wanted string) counts[string] {
	if p.Flows[wanted] == nil {
		p.Flows[wanted] = counts[string]{}
	}
	return p.Flows[wanted]
}

// Record keeps a. It allocates only for what is new to the period.
func (t *Traffic) Record(a Allocation) {
	if extra := len(a.Attempts) - maxAttempts; extra > 0 {
		a.Attempts = slices.Clone(a.Attempts[extra:])
	}
	if len(a.Cause) > maxCauseBytes {
		a.Cause = strings.ToValidUTF8(a.Cause[:maxCauseBytes], "") + "…"
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.history(a.Namespace)
	h.last = a.Ended
	h.recent.add(a)
	if a.Kind != Allocated {
		h.troubled.add(a)
	}
	number := periodOf(a.Ended)
	if p := h.periods[number%steps]; p == nil || p.number != number {
		h.periods[number%steps] = newPeriod(number)
	}
	h.periods[number%steps].count(&a)
}

func (p *period) count(a *Allocation) {
	p.Kinds[a.Kind]++
	if a.Kind == Refused {
		if p.Causes[a.Cause] > 0 || len(p.Causes) < maxCauses {
			p.Causes[a.Cause]++
		} else {
			p.Causes[otherCauses]++
		}
		return
	}
	p.Durations[min(bins-1, int(math.Ceil(binsPerDoubling*math.Log2(float64(max(a.Took, shortest))/float64(shortest)))))]++
	p.Longest = max(p.Longest, a.Took)
	if a.Replayed {
		return
	}
	if a.Routed && a.Cluster != "" {
		p.Clusters[a.Cluster]++
	}
	if a.Wanted != "" || a.Cluster != "" {
		p.flowsFrom(a.Wanted)[a.Cluster]++
	}
}

// history makes room by forgetting the namespace that has been quiet for longest: callers choose the names.
func (t *Traffic) history(namespace string) *history {
	if h := t.namespaces[namespace]; h != nil {
		return h
	}
	if t.namespaces == nil {
		t.namespaces = map[string]*history{}
	}
	if len(t.namespaces) == maxNamespaces {
		delete(t.namespaces, slices.MinFunc(slices.Collect(maps.Keys(t.namespaces)), func(a, b string) int {
			return t.namespaces[a].last.Compare(t.namespaces[b].last)
		}))
	}
	h := new(history)
	t.namespaces[namespace] = h
	return h
}

// Namespaces returns those that have had traffic, the latest first.
func (t *Traffic) Namespaces() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.SortedFunc(maps.Keys(t.namespaces), func(a, b string) int {
		return cmp.Or(t.namespaces[b].last.Compare(t.namespaces[a].last), strings.Compare(a, b))
	})
}

func periodOf(moment time.Time) int64 { return moment.UnixMilli() / step.Milliseconds() }

func (r *ring) add(a Allocation) {
	r.entries[r.added%maxRecent] = a
	r.added++
}
