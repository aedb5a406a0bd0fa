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
	step          = 2 * time.Second
	steps         = 150
)

// Durations are counted in bins that each span an eighth of a doubling.
const (
	shortest        = 250 * time.Microsecond
	binsPerDoubling = 8
	bins            = 22 * binsPerDoubling
)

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
	Namespace string
	Ended     time.Time
	Took      time.Duration
	Kind      Kind
	// Result is OK, or the failure's reason.
	Result          string
	Cluster, Server string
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

// period sums up one step of time.
type period struct {
	number    int64
	kinds     map[Kind]int
	clusters  map[string]int
	durations [bins]uint32
	longest   time.Duration
}

// Record keeps a. It allocates only when a period begins.
func (t *Traffic) Record(a Allocation) {
	if extra := len(a.Attempts) - maxAttempts; extra > 0 {
		a.Attempts = slices.Clone(a.Attempts[extra:])
	}
	bin := min(bins-1, int(math.Ceil(binsPerDoubling*math.Log2(float64(max(a.Took, shortest))/float64(shortest)))))
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.history(a.Namespace)
	h.last = a.Ended
	h.recent.add(a)
	if a.Kind != Allocated {
		h.troubled.add(a)
	}
	number := periodOf(a.Ended)
	p := h.periods[number%steps]
	if p == nil || p.number != number {
		p = &period{number: number, kinds: map[Kind]int{}, clusters: map[string]int{}}
		h.periods[number%steps] = p
	}
	p.kinds[a.Kind]++
	if a.Routed && !a.Replayed && a.Cluster != "" {
		p.clusters[a.Cluster]++
	}
	if a.Kind != Refused {
		p.durations[bin]++
		p.longest = max(p.longest, a.Took)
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
