package main

import (
	"fmt"
	"slices"

	"github.com/billet-project/billet/internal/bench"
)

// logCost compares entry points with and without the allocation log. Their peers answer at once, so no allocation is cheaper.
func logCost(l *lab) {
	for _, replicas := range []int{1, 3} {
		on, off := l.startLogging(true, replicas), l.startLogging(false, replicas)
		order := []*loggingEntry{on, off}
		for range l.repeats {
			for _, entry := range order {
				entry.add(l.rush(2*l.batch(), entry.call, entry.replicas...))
			}
			slices.Reverse(order)
		}
		work := fmt.Sprintf("With keys, %d instant peers, replicas: %d", usualRegions, replicas)
		l.report.add(logging, row{work, "ms", on.allocators, off.allocators, atMost(1.05)})
		for _, replica := range slices.Concat(on.replicas, off.replicas) {
			replica.Kill()
		}
	}
}

type loggingEntry struct {
	runs
	replicas []*allocator
	call     bench.Call
}

func (l *lab) startLogging(on bool, replicas int) *loggingEntry {
	defer func(usual []string) { l.allocatorArgs = usual }(l.allocatorArgs)
	l.allocatorArgs = []string{fmt.Sprint("--log-allocations=", on)}
	entry := &loggingEntry{replicas: []*allocator{l.startEntryAlone(usualRegions, usualFleets)}}
	if replicas > 1 {
		entry.replicas = entry.replicas[0].withReplicas(replicas - 1)
	}
	for _, replica := range entry.replicas {
		replica.awaitPolicies(usualRegions)
	}
	entry.call = l.ourCallers(entry.replicas, nil)
	l.each(2*crowd, entry.call)
	return entry
}
