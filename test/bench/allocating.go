package main

import (
	"context"
	"time"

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
	l.reportCPU("Bare write", loads[0].floor, runs{})
	for _, load := range loads {
		l.report.add(allocating, row{"64 callers, " + load.work, "/s", load.runs.rates, load.floor.rates, load.target})
		l.reportCPU("Allocation, "+load.work, load.runs, load.floor)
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

		all := first.withReplicas(2)
		asking.Conns = connsTo(all)
		l.each(2*crowd, s.taking(asking)) // new processes open their connections
		three.add(l.rush(l.batch()-2*crowd, s.taking(asking), all...))
		for _, replica := range all[1:] {
			replica.Stop(patience)
		}
		l.awaitReplicas(all[:1])
		s.putBack(first)
	}
	l.report.add(allocating, row{"64 callers, three replicas against one, with no errors", "/s", three.rates, one.rates, atLeast(0.9)})
	l.reportCPU("Allocation, three replicas", three, runs{})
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
		target target
	}{
		{"", serving.asking(join, false), atLeast(10)},
		{", on gRPC's own transport", serving.askingLikeOurClient(join, false), atLeast(10)},
		{", with keys", serving.asking(join, true), atLeast(8)},
	} {
		var bare, joined runs
		for range l.repeats {
			bare.add(l.rush(l.batch()/2, floor.write))
			joined.add(l.rush(5*l.batch(), load.asking.Call, serving))
		}
		l.report.add(allocating, row{"64 callers joining a shared server" + load.how, "/s", joined.rates, bare.rates, load.target})
		l.reportCPU("Join"+load.how, joined, bare)
	}
	var empty runs
	for range l.repeats {
		empty.add(l.rush(5*l.batch(), serving.emptyCall, serving))
	}
	l.reportCPU("Empty gRPC call", empty, runs{})
}
