package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/bench"
)

func (l *lab) startEmpty(name string) *allocator {
	return l.startAllocator(name, l.newNamespace("empty"))
}

// routing puts the stocked region last, behind one that refuses, one that is silent and three that are empty.
func routing(l *lab) {
	s, serving := l.startServing()
	routes := []route{serving.route("stocked", serving.addr, 9)}
	var wires []*wire
	for i, role := range []string{"dead", "dead", "empty", "empty", "empty"} {
		region := l.startEmpty(fmt.Sprint(role, "-", i))
		wires = append(wires, l.wireTo(region.addr, farAway))
		routes = append(routes, region.route(role, wires[i].Addr(), int32(i)))
	}
	entry := l.startEntry(routes...)
	wires[0].Refuse()
	wires[1].Cut()
	entry.awaitPolicies(4)

	found := l.alternate(100, func() { s.putBack(serving) },
		s.taking(entry.asking(entry.via("stocked"), false)), s.taking(entry.asking(request(entry.namespace, true), false)))
	l.report.add(failover, row{"Behind two dead and three empty regions, p50, against a policy for the right one alone", "ms", found[1].p50,
		found[0].p50, atMost(1.1)})

	none := l.alternate(5, nil, expecting(codes.ResourceExhausted, entry.asking(entry.via("empty"), false).Call))
	l.report.add(failover, row{"\"No server\" from three empty regions, against their 80 ms round trip", "ms",
		none[0].p50, slices.Repeat(series{millis(farAway)}, l.repeats), atMost(1.1)})
}

// expecting makes one code the only success.
func expecting(code codes.Code, call bench.Call) bench.Call {
	return func(ctx context.Context, number int) error {
		if err := call(ctx, number); status.Code(err) != code {
			return fmt.Errorf("expected %s, and got %s", code, status.Convert(err))
		}
		return nil
	}
}

// outages times how long the entry point takes to change its first choice.
func outages(l *lab) {
	serving, spare := l.startAllocator("serving", l.newStock(10).namespace), l.startEmpty("spare")
	wire := l.wireTo(serving.addr, farAway)
	first := serving.route("first", wire.Addr(), 0)
	entry := l.startEntry(first, spare.route("second", spare.addr, 1))
	untilFirst := func(cluster string) float64 {
		return l.timeUntil(cluster+" comes first", func() bool {
			plan := must(billetv1.NewAllocatorClient(entry.conn).Explain(l.ctx,
				&billetv1.AllocateRequest{Allocation: request(entry.namespace, true)}))
			return plan.GetPlacements()[0].GetCluster() == cluster
		})
	}
	// Faults must not all start at the same point between two heartbeats, or two reconnects.
	pause := func() { time.Sleep(rand.N(600 * time.Millisecond)) }
	for _, fault := range []struct {
		name       string
		begin, end func()
	}{
		{"cut", wire.Cut, func() { check(wire.Heal()) }},
		{"frozen", func() { serving.Freeze() }, func() { serving.Thaw() }},
		{"killed", func() { serving.Kill() }, serving.start},
	} {
		var noticed, used series
		for range l.repeats {
			pause()
			fault.begin()
			noticed = append(noticed, untilFirst(spare.name))
			pause()
			fault.end()
			used = append(used, untilFirst(serving.name))
		}
		l.report.add(failover, row{"A " + fault.name + " region 80 ms away is noticed", "ms", noticed, nil, atMost(1500)})
		l.report.add(failover, row{"It is used again, once it is back", "ms", used, nil, atMost(3000)})
	}

	// Every region here has the same API server, so the order would not change, but the reason does.
	untilReason := func(reason string) float64 {
		return l.timeUntil("the first policy is "+reason, func() bool { return entry.status().GetPolicies()[0].GetReason() == reason })
	}
	var noticed, used series
	for range l.repeats {
		time.Sleep(rand.N(time.Second)) // anywhere between two probes
		l.cluster.APIServer.Freeze()
		noticed = append(noticed, untilReason("APIServerDown"))
		l.cluster.APIServer.Thaw()
		used = append(used, untilReason("Connected"))
	}
	l.report.add(failover, row{"A region whose API server freezes is noticed, with no request", "ms", noticed, nil, atMost(5000)})
	l.report.add(failover, row{"It is used again, once it is back", "ms", used, nil, atMost(3000)})

	policy := &multiclusterv1.GameServerAllocationPolicy{}
	policy.Namespace, policy.Name = entry.namespace, first.policyName()
	weigh := func(weight int) {
		check(l.cluster.Client.Patch(l.ctx, policy, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"weight":%d}}`, weight))))
	}
	var drained series
	for range l.repeats {
		began := time.Now()
		weigh(0)
		untilFirst(spare.name)
		drained = append(drained, millis(time.Since(began)))
		weigh(100)
		untilFirst(serving.name)
	}
	l.report.add(failover, row{"A drain applies, from sending the edit", "ms", drained, nil, atMost(1000)})
}

// streams counts the bytes on a link that carries nothing but its watch stream.
func streams(l *lab) {
	const matchesPerSecond, otherRegions = 100, 199
	s, serving := l.startServing()
	wire := l.wireTo(serving.addr, 0)
	l.startEntry(serving.route("watched", wire.Addr(), 0))
	traffic := func(during func()) (rates series) {
		for range l.repeats {
			before, began := wire.bytes.Load(), time.Now()
			during()
			rates = append(rates, float64(wire.bytes.Load()-before)/1000/time.Since(began).Seconds())
		}
		return rates
	}
	idle := traffic(func() { time.Sleep(time.Second) })

	// Each match that starts ends the oldest, which is long enough ago for its key to have been pushed.
	playing := make(chan string, matchesPerSecond)
	start := func(ctx context.Context, number int) error {
		server, err := serving.asking(request(s.namespace, false), true).Allocate(ctx, number)
		if err == nil {
			playing <- server.GetGameServerName()
		}
		return err
	}
	l.each(cap(playing), start)
	l.atEnd(func() {
		for len(playing) > 0 {
			s.taken = append(s.taken, <-playing)
		}
	})
	busy := traffic(func() {
		load := bench.Load{Rate: matchesPerSecond, Count: matchesPerSecond, Duration: patience, Timeout: patience}
		result := load.Run(l.ctx, func(ctx context.Context, number int) error {
			if err := s.makeReady(ctx, <-playing); err != nil {
				return err
			}
			return start(ctx, number)
		})
		if result.Failed() > 0 {
			check(fmt.Errorf("turning servers over: %v", result.Failures))
		}
	})
	l.report.add(failover, row{"One link's stream, idle, both ways with TLS", "kB/s", idle, nil, target{}})
	l.report.add(failover, row{"The same, while 100 matches with keys start and end each second", "kB/s", busy, nil, target{}})
	l.report.add(failover, row{"One replica watching 199 idle regions (extrapolated)", "kB/s", idle.Times(otherRegions), nil, target{}})
	l.report.add(failover, row{"The same, with each that busy (extrapolated)", "kB/s", busy.Times(otherRegions), nil, target{}})
}
