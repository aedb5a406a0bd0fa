package demand

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

const (
	// waitingFor is how long a report's waiting requests are believed. It outlasts a reminder or two that are lost.
	waitingFor = 5 * time.Second
	// These bound what one namespace's reports can make a replica hold.
	maxReporters, maxReportedWaiting = 4096, 250_000
	waiterBytes                      = 8
)

// Tally sums the reports of demand for this cluster's Fleets.
type Tally struct {
	Fleets *Fleets
	// added wakes the writer.
	added chan struct{}

	mu     sync.Mutex
	counts map[types.NamespacedName]counts
	// waiting holds the last report of each reporter that had waiting requests, by namespace.
	waiting map[string]map[uint64]waitingReport
	// unwritten is what autoscalers have yet to hear of.
	unwritten map[types.NamespacedName]counts
}

type counts struct{ served, spilled, missed, secondChoice int64 }

func (c counts) plus(more counts) counts {
	return counts{c.served + more.served, c.spilled + more.spilled, c.missed + more.missed, c.secondChoice + more.secondChoice}
}

type waitingReport struct {
	until   time.Time
	byFleet map[string][]byte
	count   int
}

// NewTally returns a Tally that knows no Fleets until it is run.
func NewTally(config Config) *Tally {
	return &Tally{
		Fleets: &Fleets{config: config, changed: make(chan struct{}, 1), subscribers: map[chan struct{}]string{}},
		added:  make(chan struct{}, 1), counts: map[types.NamespacedName]counts{}, unwritten: map[types.NamespacedName]counts{},
		waiting: map[string]map[uint64]waitingReport{},
	}
}

// Run follows the Fleets, writes their autoscalers' status and answers scrapes, until ctx ends.
func (t *Tally) Run(ctx context.Context) error {
	stopMetrics, err := t.reportMetrics()
	if err != nil {
		return err
	}
	var tasks sync.WaitGroup
	tasks.Go(func() { t.Fleets.run(ctx) })
	tasks.Go(func() { newWriter(t).run(ctx) })
	tasks.Wait()
	return stopMetrics()
}

// Add takes in a report. What it says of Fleets that do not exist is dropped.
func (t *Tally) Add(report *peerv1.ReportDemandRequest) {
	namespace := report.GetNamespace()
	known := t.Fleets.In(namespace)
	waiting := waitingReport{until: time.Now().Add(waitingFor), byFleet: map[string][]byte{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, fleet := range report.GetFleets() {
		if _, exists := known[fleet.GetFleet()]; !exists {
			continue
		}
		name := types.NamespacedName{Namespace: namespace, Name: fleet.GetFleet()}
		more := counts{int64(fleet.GetServed()), int64(fleet.GetSpilled()), int64(fleet.GetMissed()), int64(fleet.GetSecondChoice())}
		t.counts[name], t.unwritten[name] = t.counts[name].plus(more), t.unwritten[name].plus(more)
		if ids := fleet.GetWaiting(); len(ids) > 0 {
			waiting.byFleet[name.Name], waiting.count = ids, waiting.count+len(ids)/waiterBytes
		}
	}
	t.replaceWaiting(namespace, report.GetReporter(), waiting)
	signal(t.added)
}

func (t *Tally) replaceWaiting(namespace string, reporter uint64, next waitingReport) {
	reports := t.waiting[namespace]
	delete(reports, reporter)
	held := next.count
	for _, report := range reports {
		held += report.count
	}
	if next.count == 0 || held > maxReportedWaiting || len(reports) >= maxReporters {
		return
	}
	if reports == nil {
		reports = map[uint64]waitingReport{}
		t.waiting[namespace] = reports
	}
	reports[reporter] = next
}

// countWaiting counts a request once, though its key was tried at several entry points. The caller holds the lock.
func (t *Tally) countWaiting() map[types.NamespacedName]int32 {
	now, waiting := time.Now(), map[types.NamespacedName]int32{}
	for namespace, reports := range t.waiting {
		if maps.DeleteFunc(reports, func(_ uint64, r waitingReport) bool { return now.After(r.until) }); len(reports) == 0 {
			delete(t.waiting, namespace)
		}
		seen := map[uint64]bool{}
		for _, report := range reports {
			for fleet, ids := range report.byFleet {
				for id := range slices.Chunk(ids, waiterBytes) {
					if id := binary.BigEndian.Uint64(id); !seen[id] {
						seen[id] = true
						waiting[types.NamespacedName{Namespace: namespace, Name: fleet}]++
					}
				}
			}
		}
	}
	return waiting
}

// takeUnwritten returns what has been counted since it was last called, and how many requests wait now.
func (t *Tally) takeUnwritten() (map[types.NamespacedName]counts, map[types.NamespacedName]int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unwritten := t.unwritten
	t.unwritten = map[types.NamespacedName]counts{}
	maps.DeleteFunc(t.counts, func(name types.NamespacedName, _ counts) bool {
		_, exists := t.Fleets.In(name.Namespace)[name.Name]
		return !exists
	})
	return unwritten, t.countWaiting()
}
