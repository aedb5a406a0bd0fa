package main

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/internal/certs"
)

// scaleOut puts the same keyed load on one entry point, and on three replicas of one, and compares each replica's CPU time.
func scaleOut(l *lab) {
	one := []*allocator{l.startEntryAlone(usualRegions, usualFleets)}
	three := l.startEntryAlone(usualRegions, usualFleets).withReplicas(2)
	for _, replica := range three {
		replica.awaitPolicies(usualRegions)
	}
	for _, load := range []struct {
		name   string
		spread func([]*allocator) bench.Call
	}{
		{"With keys, from stock clients", stockCallers},
		{"With keys, as from Billet's client", func(replicas []*allocator) bench.Call { return l.ourCallers(replicas, nil) }},
		{"With keys and a `wait`, as from Billet's client", func(replicas []*allocator) bench.Call {
			return l.ourCallers(replicas, durationpb.New(10*time.Second))
		}},
	} {
		toOne, toThree := load.spread(one), load.spread(three)
		l.each(2*crowd, toOne)
		l.each(2*crowd, toThree)
		var alone, busiest, uneven series
		for range l.repeats {
			alone = append(alone, l.cpuOfEach(2*l.batch(), toOne, one)...)
			shares := l.cpuOfEach(2*l.batch(), toThree, three)
			busiest, uneven = append(busiest, slices.Max(shares)), append(uneven, percentFromEven(shares))
		}
		l.report.add(scaling, row{load.name + ": the busiest replica's CPU time for each request", "ms", busiest, alone, atMost(0.6)})
		l.report.add(scaling, row{"The furthest replica from an even share", "%", uneven, nil, atMost(20)})
	}
}

// withReplicas starts more replicas, and returns all of them once they know each other.
func (a *allocator) withReplicas(more int) []*allocator {
	all := []*allocator{a}
	for range more {
		all = append(all, a.lab.startAllocator(a.name, a.namespace, "--gossip-join="+a.gossipAddr))
	}
	a.lab.awaitReplicas(all)
	return all
}

func (l *lab) awaitReplicas(all []*allocator) {
	for _, replica := range all {
		l.timeUntil("the replicas agree", func() bool { return len(replica.status().GetReplicas()) == len(all) })
	}
}

func connsTo(replicas []*allocator) (conns []*grpc.ClientConn) {
	for _, replica := range replicas {
		conns = append(conns, replica.conn)
	}
	return conns
}

// stockCallers go to the replicas in turn, whatever the key, as through a load balancer.
func stockCallers(replicas []*allocator) bench.Call {
	return bench.Target{Conns: connsTo(replicas), Request: request(replicas[0].namespace, true), Keyed: true}.Call
}

// ourCallers do the same with Billet's own API, on gRPC's own transport.
func (l *lab) ourCallers(replicas []*allocator, wait *durationpb.Duration) bench.Call {
	var clients []billetv1.AllocatorClient
	for _, replica := range replicas {
		clients = append(clients, billetv1.NewAllocatorClient(l.dial(replica.addr, "h2", certs.OnlyGRPC)))
	}
	wanted := request(replicas[0].namespace, true)
	return func(ctx context.Context, number int) error {
		_, err := clients[number%len(clients)].Allocate(ctx, &billetv1.AllocateRequest{Allocation: wanted, Key: rand.Text(), Wait: wait})
		return err
	}
}

// cpuOfEach is each replica's CPU time in milliseconds, divided by the whole load's requests.
func (l *lab) cpuOfEach(count int, call bench.Call, replicas []*allocator) (shares []float64) {
	var stopwatches []func() time.Duration
	for _, replica := range replicas {
		stopwatches = append(stopwatches, cpuSince(replica.PID()))
	}
	l.each(count, call)
	for _, used := range stopwatches {
		shares = append(shares, millis(used())/float64(count))
	}
	return shares
}

// percentFromEven is how far from their mean the furthest share is, above it or below.
func percentFromEven(shares []float64) float64 {
	var mean float64
	for _, share := range shares {
		mean += share / float64(len(shares))
	}
	return 100 * math.Max(slices.Max(shares)-mean, mean-slices.Min(shares)) / mean
}
