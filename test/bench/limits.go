package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/bench"
)

// A dimension is a part of a request that has a limit.
type dimension struct {
	name            string
	usual, tooLarge int
	grow            func(r *billetv1.AllocateRequest, size int)
}

func labels(size int) map[string]string {
	all := map[string]string{}
	for i := range size {
		all[fmt.Sprint("key-", i)] = "value"
	}
	return all
}

// preferring puts a selector that matches nothing before the others.
func preferring(r *billetv1.AllocateRequest, selector *allocation.GameServerSelector) {
	r.Allocation.GameServerSelectors = append([]*allocation.GameServerSelector{selector}, r.GetAllocation().GetGameServerSelectors()...)
}

// ofServers are served by the real cluster.
var ofServers = []dimension{
	{"Selectors", 5, 101, func(r *billetv1.AllocateRequest, size int) {
		for i := range size - 1 {
			preferring(r, &allocation.GameServerSelector{MatchLabels: map[string]string{"version": fmt.Sprint(i)}})
		}
	}},
	{"Labels in a selector", 5, 257, func(r *billetv1.AllocateRequest, size int) {
		preferring(r, &allocation.GameServerSelector{MatchLabels: labels(size)})
	}},
	{"Values in an expression", 20, 1001, func(r *billetv1.AllocateRequest, size int) {
		expression := &allocation.LabelMatchExpressions{Key: "version"}
		for i := range size {
			expression.Values = append(expression.Values, fmt.Sprint(i))
		}
		preferring(r, &allocation.GameServerSelector{MatchExpressions: []*allocation.LabelMatchExpressions{expression}})
	}},
	{"Priorities", 2, 33, func(r *billetv1.AllocateRequest, size int) {
		for i := range size {
			r.Allocation.Priorities = append(r.Allocation.Priorities, &allocation.Priority{Key: fmt.Sprint("counter-", i)})
		}
	}},
	{"Labels to write", 10, 257, func(r *billetv1.AllocateRequest, size int) {
		r.Allocation.Metadata = &allocation.MetaPatch{Labels: labels(size)}
	}},
	{"Request size, in kB of annotation", 4, 1100, func(r *billetv1.AllocateRequest, size int) {
		r.Allocation.Metadata = &allocation.MetaPatch{Annotations: map[string]string{"match": strings.Repeat("x", 1000*size)}}
	}},
}

const usualRegions, usualFleets = 10, 3

var ofPlayers = dimension{"Players, each measuring 10 regions", 10, 1001, func(r *billetv1.AllocateRequest, size int) {
	for i := range size {
		player := &billetv1.Player{LatencyMs: map[string]uint32{}}
		for region := range usualRegions {
			player.LatencyMs[regionName(region)] = uint32(20*region + i%7)
		}
		r.Players = append(r.Players, player)
	}
}}

func (a *allocator) calling(r *billetv1.AllocateRequest) bench.Call {
	return func(ctx context.Context, _ int) error {
		_, err := billetv1.NewAllocatorClient(a.conn).Allocate(ctx, r)
		return err
	}
}

// limits times one caller's request at a usual size, at ten times that, and past the limit.
func limits(l *lab) {
	const rounds = 10
	// What these requests write stays on the servers, so they have a stock of their own.
	serving := l.startAllocator("serving", l.newStock(len(ofServers)*l.repeats*2*(1+rounds)).namespace)
	for _, d := range ofServers {
		l.measureDimension(d, serving, rounds, false)
	}
	serving.Kill()

	usual := l.startEntryAlone(usualRegions, usualFleets)
	l.measureDimension(ofPlayers, usual, 10*rounds, true)
	plain := func(entry *allocator) bench.Call { return entry.asking(request(entry.namespace, true), false).Call }
	took := l.alternate(10*rounds, nil, plain(usual), plain(l.startEntryAlone(10*usualRegions, usualFleets)),
		plain(l.startEntryAlone(usualRegions, 10*usualFleets)))
	l.reportGrowth("Policies", usualRegions, took[0].p50, took[1].p50, nil)
	l.reportGrowth("Fleets in each region's stream", usualFleets, took[0].p50, took[2].p50, nil)
	l.measureWaiters(usual, 10*rounds)
}

func (l *lab) measureDimension(d dimension, a *allocator, rounds int, multiCluster bool) {
	sized := func(size int) bench.Call {
		r := &billetv1.AllocateRequest{Allocation: request(a.namespace, multiCluster)}
		d.grow(r, size)
		return a.calling(r)
	}
	took := l.alternate(rounds, nil, sized(d.usual), sized(10*d.usual), expecting(codes.InvalidArgument, sized(d.tooLarge)))
	l.reportGrowth(d.name, d.usual, took[0].p50, took[1].p50, took[2].p50)
}

// measureWaiters times a request that may wait, while others stand in line for a Fleet that nobody has.
func (l *lab) measureWaiters(entry *allocator, rounds int) {
	const usual, limit = 100, 4608 // a lone caller's share of the line
	served := &billetv1.AllocateRequest{Allocation: request(entry.namespace, true), Wait: durationpb.New(5 * time.Minute)}
	hopeless := &billetv1.AllocateRequest{Allocation: request(entry.namespace, true), Wait: served.GetWait()}
	hopeless.Allocation.GameServerSelectors[0].MatchLabels[agonesv1.FleetLabel] = "absent"
	var waiters sync.WaitGroup
	defer waiters.Wait()
	ctx, leave := context.WithCancel(l.ctx)
	defer leave()
	waiting := 0
	lineOf := func(length int) {
		for waiting < length {
			client, more := billetv1.NewAllocatorClient(l.dial(entry.addr)), min(length-waiting, 200)
			for range more {
				waiters.Go(func() { _, _ = client.Allocate(ctx, hopeless) })
			}
			waiting += more
			l.timeUntil("the line has formed", func() bool { return entry.metric("billet_requests_waiting") == float64(waiting) })
		}
	}
	lineOf(usual)
	few := l.alternate(rounds, nil, entry.calling(served))
	lineOf(10 * usual)
	many := l.alternate(rounds, nil, entry.calling(served))
	lineOf(limit)
	refused := l.alternate(rounds, nil, expecting(codes.Unavailable, entry.calling(hopeless)))
	l.reportGrowth("Requests waiting", usual, few[0].p50, many[0].p50, refused[0].p50)
}

func (l *lab) reportGrowth(what string, usualSize int, usual, tenfold, refusal series) {
	ratio := tenfold.Over(usual)
	goal, result := atMost(10).judge(ratio, "")
	l.report.addCells(sizes, what, fmt.Sprint(usualSize), usual.In("ms"), tenfold.In("ms"), ratio.In(""), goal, result, refusal.In("ms"))
}
