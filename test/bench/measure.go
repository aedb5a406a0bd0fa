package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/test/bench/gauge"
)

const (
	// crowd is the number of callers in the rows that measure a rate.
	crowd = 64
	// patience bounds a load, and each of its requests.
	patience = 3 * time.Minute
)

// batch is how many requests make one repeat of a rate. It spans several of the API server's garbage
// collections, each of which costs as much as hundreds of writes.
func (l *lab) batch() int { return min(3200, l.servers) }

// each runs numbered jobs, many at a time. All must succeed.
func (l *lab) each(count int, job bench.Call) bench.Result {
	result := bench.Load{Callers: crowd, Count: count, Duration: patience, Timeout: patience}.Run(l.ctx, job)
	check(l.ctx.Err())
	if len(result.Latencies) != count {
		check(fmt.Errorf("%d of %d requests succeeded: %v", len(result.Latencies), count, result.Failures))
	}
	return result
}

// cost is a rate, and the milliseconds of CPU time that each request took.
type cost struct{ rate, apiServer, allocators, harness float64 }

// rush is each, measured.
func (l *lab) rush(count int, call bench.Call, allocators ...*allocator) cost {
	var pids []int
	for _, a := range allocators {
		pids = append(pids, a.PID())
	}
	apiServer, theirs, harness := cpuSince(l.cluster.APIServer.PID()), cpuSince(pids...), cpuSince(os.Getpid())
	rate, n := l.each(count, call).Rate(), float64(count)
	return cost{rate, millis(apiServer()) / n, millis(theirs()) / n, millis(harness()) / n}
}

// cpuSince starts a stopwatch of the processes' CPU time.
func cpuSince(pids ...int) func() time.Duration {
	before := must(gauge.CPU(pids...))
	return func() time.Duration { return must(gauge.CPU(pids...)) - before }
}

// runs are the repeats of a rush.
type runs struct{ rates, apiServer, allocators, harness series }

func (r *runs) add(c cost) {
	r.rates, r.apiServer = append(r.rates, c.rate), append(r.apiServer, c.apiServer)
	r.allocators, r.harness = append(r.allocators, c.allocators), append(r.harness, c.harness)
}

// bestRatio is the ratio to the floor's rate that busy cores would allow, if the allocators took no CPU time at all.
func (r runs) bestRatio(floor runs) (ratios series) {
	for i := range floor.rates {
		ratios = append(ratios, (floor.apiServer[i]+floor.harness[i])/(r.apiServer[i]+r.harness[i]))
	}
	return ratios
}

// reportCPU takes an empty floor for work that has none.
func (l *lab) reportCPU(work string, r, floor runs) {
	l.report.addCells(cpuTime, work, r.apiServer.In("ms"), r.allocators.In("ms"), r.harness.In("ms"), r.bestRatio(floor).In(""))
}

// timings are the repeats of one caller's latency, in milliseconds.
type timings struct{ p50, p99 series }

// alternate has one caller make the calls in turn, so that noise hits them alike.
// The first round only warms them up. After each repeat it calls between, if that is set.
func (l *lab) alternate(rounds int, between func(), calls ...bench.Call) []timings {
	all := make([]timings, len(calls))
	for range l.repeats {
		took := make([]bench.Latencies, len(calls))
		for round := range 1 + rounds {
			for turn := range calls {
				i := (round + turn) % len(calls) // no call always follows the same other
				ctx, cancel := context.WithTimeout(l.ctx, patience)
				began := time.Now()
				err := calls[i](ctx, round)
				took[i] = append(took[i], time.Since(began))
				cancel()
				check(err)
			}
		}
		for i := range all {
			all[i].p50, all[i].p99 = append(all[i].p50, took[i][1:].Millis(50)), append(all[i].p99, took[i][1:].Millis(99))
		}
		if between != nil {
			between()
		}
	}
	return all
}
