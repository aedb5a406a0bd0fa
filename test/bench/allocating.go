package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/test/bench/gauge"
)

const farAway = 80 * time.Millisecond

// startServing runs the allocator that holds the stock.
func (l *lab) startServing() (*stock, *allocator) {
	s := l.theStock()
	return s, l.startAllocator("serving", s.namespace)
}

func latency(l *lab) {
	floor := l.theFloor()
	s, serving := l.startServing()
	putBack := func() { s.putBack(serving) }
	local := l.alternate(l.batch()/4, putBack, floor.write, s.taking(serving.asking(request(s.namespace, false), false)), serving.emptyCall)
	l.report.add(allocating, row{"One caller, local, p50", "ms", local[1].p50, local[0].p50, atMost(1.2)})
	l.report.add(allocating, row{"One caller, local, p99", "ms", local[1].p99, local[0].p99, atMost(2)})
	l.report.add(allocating, row{"An empty gRPC call on the same connection, p50", "ms", local[2].p50, local[0].p50, target{}})

	entry := l.startEntry(serving.route("far", l.wireTo(serving.addr, farAway).Addr(), 0))
	// The floor waits as the link does, so that both write to an API server that has gone idle.
	farFloor := func(ctx context.Context, number int) error {
		time.Sleep(farAway / 2)
		defer time.Sleep(farAway / 2)
		return floor.write(ctx, number)
	}
	far := l.alternate(12, putBack, farFloor, s.taking(entry.asking(entry.via("far"), false)))
	l.report.add(allocating, row{"One caller, 80 ms away, p50", "ms", far[1].p50, far[0].p50, atMost(1.05)})
}

func throughput(l *lab) {
	floor := l.theFloor()
	s, serving := l.startServing()
	entry := l.startEntry(serving.route("near", serving.addr, 0))
	loads := []struct {
		work   string
		asking bench.Target
		target target
		// Each load has a floor of its own, measured just before it.
		runs, floor runs
	}{
		{work: "local", asking: serving.asking(request(s.namespace, false), false), target: atLeast(0.9)},
		{work: "through a second cluster", asking: entry.asking(entry.via("near"), false), target: atLeast(0.85)},
		{work: "through a second cluster, with keys", asking: entry.asking(entry.via("near"), true), target: atLeast(0.85)},
	}
	for range l.repeats {
		for i := range loads {
			loads[i].floor.add(l.rush(l.batch(), floor.write))
			loads[i].runs.add(l.rush(l.batch(), s.taking(loads[i].asking), serving, entry))
			s.putBack(serving)
		}
	}
	l.reportCPU("Bare write", loads[0].floor)
	for _, load := range loads {
		l.report.add(allocating, row{"64 callers, " + load.work, "/s", load.runs.rates, load.floor.rates, load.target})
		l.reportCPU("Allocation, "+load.work, load.runs)
	}
	l.reportMemory(serving, gauge.Number(float64(s.size))+" servers, after these loads", atMost(75))
}

func (l *lab) reportMemory(a *allocator, holding string, limit target) {
	l.report.add(allocating, row{"Allocator's peak RSS, " + holding, "MB", series{must(gauge.PeakResident.MB(a.PID()))}, nil, limit})
	l.report.add(allocating,
		row{"Its RSS without the program's own file, at the end", "MB", series{must(gauge.Private.MB(a.PID()))}, nil, target{}})
}

// replicas spreads the callers over three replicas, as a load balancer would. Any error fails the group.
func replicas(l *lab) {
	s, first := l.startServing()
	var one, three runs
	for range l.repeats {
		asking := first.asking(request(s.namespace, false), false)
		one.add(l.rush(l.batch(), s.taking(asking), first))
		s.putBack(first)

		all := []*allocator{first}
		for range 2 {
			replica := l.startAllocator(first.name, s.namespace, "--gossip-join="+first.gossipAddr)
			all, asking.Conns = append(all, replica), append(asking.Conns, replica.conn)
		}
		awaitReplicas := func(among []*allocator) {
			for _, replica := range among {
				l.timeUntil("the replicas agree", func() bool { return len(replica.status().GetReplicas()) == len(among) })
			}
		}
		awaitReplicas(all)
		l.each(2*crowd, s.taking(asking)) // new processes open their connections
		three.add(l.rush(l.batch()-2*crowd, s.taking(asking), all...))
		for _, replica := range all[1:] {
			replica.Stop(patience)
		}
		awaitReplicas(all[:1])
		s.putBack(first)
	}
	l.report.add(allocating, row{"64 callers, three replicas against one, with no errors", "/s", three.rates, one.rates, atLeast(0.9)})
	l.reportCPU("Allocation, three replicas", three)
}

// joins adds one player at a time to whichever shared server has room.
func joins(l *lab) {
	floor, s := l.theFloor(), l.newStock(10)
	serving := l.startAllocator("serving", s.namespace)
	join := request(s.namespace, false)
	join.GameServerSelectors = append([]*allocation.GameServerSelector{{
		MatchLabels: join.GetGameServerSelectors()[0].GetMatchLabels(), GameServerState: allocation.GameServerSelector_ALLOCATED,
		Counters: map[string]*allocation.CounterSelector{"players": {MinAvailable: 1}},
	}}, join.GetGameServerSelectors()...)
	join.Counters = map[string]*allocation.CounterAction{"players": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}}
	// Keys come last, since they stay on the server and weigh on every later write.
	for _, load := range []struct {
		how    string
		asking bench.Target
	}{
		{"", serving.asking(join, false)},
		{", on gRPC's own transport", serving.askingLikeOurClient(join, false)},
		{", with keys", serving.asking(join, true)},
	} {
		var bare, joined runs
		for range l.repeats {
			bare.add(l.rush(l.batch()/2, floor.write))
			joined.add(l.rush(5*l.batch(), load.asking.Call, serving))
		}
		l.report.add(allocating, row{"64 callers joining a shared server" + load.how, "/s", joined.rates, bare.rates, atLeast(10)})
		l.reportCPU("Join"+load.how, joined)
	}
	var empty runs
	for range l.repeats {
		empty.add(l.rush(5*l.batch(), serving.emptyCall, serving))
	}
	l.reportCPU("Empty gRPC call", empty)
}

// overload offers twice the peak rate for as long as the servers last.
func overload(l *lab) {
	const deadline = 5 * time.Second
	s, serving := l.startServing()
	allocate := s.taking(serving.asking(request(s.namespace, false), false))
	var peak, useful, p99, refused, recovery series
	for range l.repeats {
		peak = append(peak, l.rush(l.batch(), allocate).rate)
		s.putBack(serving)

		offering, stop := context.WithCancel(l.ctx)
		ended := sync.OnceValue(time.Now)
		var mayTake atomic.Int64
		load := bench.Load{Rate: 2 * peak[len(peak)-1], Count: 10 * s.size, Duration: patience, Timeout: deadline}
		result := load.Run(offering, func(ctx context.Context, number int) error {
			if mayTake.Add(1) >= int64(s.size*3/4) { // the rest are for timing the recovery
				ended()
				stop()
			}
			err := allocate(ctx, number)
			if status.Code(err) == codes.Unavailable {
				mayTake.Add(-1)
			}
			return err
		})
		stop()
		ends := ended()
		l.timeUntil("five requests in a row take under 50 ms", func() bool {
			probe := bench.Load{Callers: 1, Count: 5, Duration: patience, Timeout: deadline}.Run(l.ctx, allocate)
			return probe.Failed() == 0 && probe.Latencies.Millis(100) < 50
		})
		recovery = append(recovery, millis(time.Since(ends)))
		useful, p99 = append(useful, result.Rate()), append(p99, result.Latencies.Millis(99))
		refused = append(refused, 100*float64(result.Failed())/float64(result.Failed()+len(result.Latencies)))
		s.putBack(serving)
	}
	l.report.add(overloaded, row{"Allocations under twice the peak rate, against the peak", "/s", useful, peak, atLeast(0.8)})
	l.report.add(overloaded, row{"Their p99", "ms", p99, nil, target{}})
	l.report.add(overloaded, row{"Requests refused", "%", refused, nil, target{}})
	l.report.add(overloaded, row{"From the load's end until five requests in a row took under 50 ms", "ms", recovery, nil, atMost(2000)})
	l.report.add(overloaded, row{"Allocator's peak RSS", "MB", series{must(gauge.PeakResident.MB(serving.PID()))}, nil, target{}})
}
