// Package faults checks the promises as databases are checked: callers work through seeded
// faults, and their history is then judged against what the API servers saw.
package faults

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

var (
	seed            = flag.Uint64("seed", 1, "decides the faults and the callers' choices")
	leastFaults     = flag.Int("faults", len(troubles), "run until this many faults have been inflicted")
	leastAllocation = flag.Int64("allocations", 300, "and this many requests have been answered with a server")
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

// The autoscaler makes scale-down race with the claims, too.
const manifest = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: %[1]s}
spec:
  template:
    spec:
      ports: [{name: default, containerPort: 7654}]
      counters: {guests: {count: 0, capacity: 3}}
      template: {spec: {containers: [{name: game, image: %[2]s}]}}
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {name: %[1]s}
spec:
  fleetName: %[1]s
  policy: {type: Buffer, buffer: {bufferSize: %[3]d, minReplicas: %[4]d, maxReplicas: 2000}}
`

func TestPromisesHoldThroughFaults(t *testing.T) {
	const buffer, least = 8, 30
	var regions []sandbox.RegionOptions
	for _, name := range []string{"eu", "us", "asia"} {
		regions = append(regions, sandbox.RegionOptions{
			Name: name, Allocators: 2, Simulated: true, Nodes: 4, PodsPerNode: 500, HostPorts: 500,
			AllocatorArgs: []string{"--take-back-grace=3s"}, ControllerArgs: []string{"--lease-duration=4s"},
		})
	}
	federation := sandboxtest.Federation(t, regions...)
	callers := &matchmakers{
		history: newHistory(), regions: map[string]*sandbox.Region{}, namespace: sandbox.Namespace, multiCluster: true,
		kinds: []kind{unkeyed, unkeyed, keyed, keyed, keyed, confirming, joining}, matchLength: 600 * time.Millisecond, pause: 500 * time.Millisecond,
	}
	for _, region := range federation.Regions {
		require.NoError(t, region.Apply(t.Context(), fmt.Appendf(nil, manifest, fleet, node.SimulatedGame, buffer, least)))
		callers.regions[region.Name] = region
		for range region.Allocators { // the balancer deals connections to replicas
			callers.entries = append(callers.entries, entry{region.Name, billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, region.Endpoint.Addr()))})
		}
	}
	for _, region := range federation.Regions {
		require.NoError(t, region.AwaitReady(t.Context(), least))
		callers.witness(t, region, sandbox.Namespace)
	}

	began := time.Now()
	stop := callers.start(t, 32)
	plan := schedule{draws: rand.New(rand.NewPCG(*seed, 0))}
	for len(callers.faults) < *leastFaults || callers.allocations.Load() < *leastAllocation {
		before := callers.allocations.Load()
		var round []fault
		for range 1 + plan.draws.IntN(4) {
			round = append(round, plan.inflict(federation))
			time.Sleep(plan.between(0, 300*time.Millisecond))
		}
		time.Sleep(plan.between(300*time.Millisecond, 2500*time.Millisecond))
		require.NoError(t, federation.Heal(t.Context()), "after %v", round)
		for _, f := range round {
			f.to = time.Now()
			callers.locked(func() { callers.faults = append(callers.faults, f) })
		}
		t.Logf("%d allocations, %d faults, the last %v", callers.allocations.Load(), len(callers.faults), round)
		time.Sleep(plan.between(300*time.Millisecond, time.Second))
		sandboxtest.Eventually(t, fmt.Sprintf("allocation goes on after %v", round), func() error {
			if callers.allocations.Load() == before {
				return errors.New("nothing has been allocated")
			}
			return nil
		})
	}
	stop()

	var found findings
	settling, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := sandbox.Await(settling, "every untold server to be taken back", func(ctx context.Context) error {
		for _, region := range federation.Regions {
			if err := errors.Join(awaitsNoTakeBack(ctx, t, federation, region), callers.caughtUp(ctx, region, sandbox.Namespace)); err != nil {
				return err
			}
		}
		if found = callers.check(); len(found.leaks) > 0 {
			return fmt.Errorf("%d are left", len(found.leaks))
		}
		return nil
	})
	t.Logf("seed %d: %d allocations and %d faults in %v", *seed, callers.allocations.Load(), len(callers.faults), time.Since(began).Round(time.Second))
	for _, name := range slices.Sorted(maps.Keys(found.counts)) {
		t.Logf("%7d %s", found.counts[name], name)
	}
	assert.NoError(t, err)
	report(t, "a Ready server went to two matches", found.twoMatches)
	report(t, "a server that a caller was told of was shut down", found.endedMatches)
	report(t, "a key gave two servers, outside the stated limits", found.splitKeys)
	report(t, "a server stayed Allocated with nobody told, outside the stated limits", found.leaks)
	if t.Failed() {
		for _, f := range callers.faults {
			t.Logf("%s to %s: %v", f.from.Format(time.StampMilli), f.to.Format("05.000"), f)
		}
	}
}

func report(t *testing.T, promise string, cases []string) {
	for _, one := range cases {
		t.Errorf("%s: %s", promise, one)
	}
}

// start runs the callers until the returned function is called.
func (m *matchmakers) start(t *testing.T, callers int) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { m.run(t.Context(), *seed, callers, done) })
	stop = sync.OnceFunc(func() { close(done); running.Wait() })
	t.Cleanup(stop)
	return stop
}

func awaitsNoTakeBack(ctx context.Context, t *testing.T, federation *sandbox.Federation, region *sandbox.Region) error {
	for _, allocator := range region.Allocators {
		seen, err := billetv1.NewAllocatorClient(sandboxtest.Dial(t, federation, allocator.Addr)).Status(ctx, &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		if err != nil || seen.GetPendingTakeBacks() > 0 {
			return errors.Join(err, fmt.Errorf("%s has %d take-backs pending", region.Name, seen.GetPendingTakeBacks()))
		}
	}
	return nil
}
