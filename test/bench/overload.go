package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/test/bench/gauge"
)

// overloadDeadline is short enough for the queue to fill, and refusals to start, long before the servers run out.
const overloadDeadline = 2 * time.Second

// overload offers twice the peak rate for as long as the servers last.
func overload(l *lab) {
	s, serving := l.startServing()
	allocate := s.taking(serving.asking(request(s.namespace, false), false))
	var peak, useful, p99, refused, failed, recovery series
	for range l.repeats {
		peak = append(peak, l.rush(l.batch(), allocate).rate)
		s.putBack(serving)

		result, usefulRate, ended := l.offer(2*peak[len(peak)-1], s.size*3/4, allocate) // the rest are for timing the recovery
		l.timeUntil("five requests in a row take under 50 ms", func() bool {
			probe := bench.Load{Callers: 1, Count: 5, Duration: patience, Timeout: overloadDeadline}.Run(l.ctx, allocate)
			return probe.Failed() == 0 && probe.Latencies.Millis(100) < 50
		})
		recovery = append(recovery, millis(time.Since(ended)))
		useful, p99 = append(useful, usefulRate), append(p99, result.Latencies.Millis(99))
		onePercent := float64(result.Failed()+len(result.Latencies)) / 100
		refused = append(refused, float64(refusals(result))/onePercent)
		failed = append(failed, float64(result.Failed()-refusals(result))/onePercent)
		s.putBackUnanswered(serving)
	}
	l.report.add(overloaded, row{"Allocations inside their deadline under twice the peak rate, against the peak", "/s", useful, peak,
		atLeast(0.9)})
	l.report.add(overloaded, row{"Their p99", "ms", p99, nil, target{}})
	l.report.add(overloaded, row{"Requests refused", "%", refused, nil, target{}})
	l.report.add(overloaded, row{"Requests that ran out of time, or failed otherwise", "%", failed, nil, target{}})
	l.report.add(overloaded, row{"From the load's end until five requests in a row took under 50 ms", "ms", recovery, nil, atMost(2000)})
	l.report.add(overloaded, row{"Allocator's peak RSS", "MB", series{must(gauge.PeakResident.MB(serving.PID()))}, nil, target{}})
}

// offer sends requests at a fixed rate, until so many may have taken a server. The useful rate counts an allocation only if it was
// answered within the deadline of when it was due, and while the load lasted: the queue drains afterwards with nothing to refuse.
func (l *lab) offer(rate float64, servers int, allocate bench.Call) (result bench.Result, usefulRate float64, ended time.Time) {
	offering, stop := context.WithCancel(l.ctx)
	defer stop()
	end := sync.OnceValue(func() time.Time {
		stop()
		return time.Now()
	})
	var mayTake, useful atomic.Int64
	load, began := bench.Load{Rate: rate, Count: 10 * servers, Duration: patience, Timeout: overloadDeadline}, time.Now()
	result = load.Run(offering, func(ctx context.Context, number int) error {
		if mayTake.Add(1) >= int64(servers) {
			end()
		}
		err := allocate(ctx, number)
		sinceDue := time.Since(began).Seconds() - float64(number)/rate
		if err == nil && sinceDue <= overloadDeadline.Seconds() && offering.Err() == nil {
			useful.Add(1)
		}
		if status.Code(err) == codes.Unavailable {
			mayTake.Add(-1)
		}
		return err
	})
	ended = end()
	return result, float64(useful.Load()) / ended.Sub(began).Seconds(), ended
}

func refusals(result bench.Result) int {
	for _, failure := range result.Failures {
		if failure.Code == codes.Unavailable.String() {
			return failure.Count
		}
	}
	return 0
}

// burst has every caller ask at the same moment, with a server for each.
func burst(l *lab) {
	s, serving := l.startServing()
	l.measureBurst(min(2000, s.size), "Real", serving, s.taking(serving.asking(request(s.namespace, false), false)))
	s.putBackUnanswered(serving)
	serving.Kill()

	const callers, writeTime = 10_000, 100 * time.Millisecond
	large := l.startOnStandIn(callers, writeTime)
	l.measureBurst(callers, fmt.Sprint("A stand-in, at ", writeTime.Milliseconds(), " ms a write"), large,
		large.asking(request(large.namespace, false), false).Call)
}

func (l *lab) measureBurst(callers int, apiServer string, serving *allocator, allocate bench.Call) {
	result := bench.Load{Callers: callers, Count: callers, Duration: patience, Timeout: time.Minute}.Run(l.ctx, allocate)
	check(l.ctx.Err())
	for _, failure := range result.Failures {
		log.Printf("   %d ended as %s: %s", failure.Count, failure.Code, failure.Example)
	}
	served := len(result.Latencies)
	goal, outcome := atLeast(float64(callers)).judge(series{float64(served)}, "served")
	l.report.addCells(bursts, fmt.Sprint(callers), apiServer, fmt.Sprint(served), fmt.Sprint(refusals(result)),
		fmt.Sprint(result.Failed()-refusals(result)), series{result.Elapsed.Seconds()}.In("s"),
		series{must(gauge.PeakResident.MB(serving.PID()))}.In("MB"), goal, outcome)
}
