package controller_test

import (
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// Each iteration makes its own world, so run these with -benchtime=1x, and -count for repeats.

func report(b *testing.B, took time.Duration, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(took.Milliseconds()), unit)
}

// BenchmarkZeroTo500Ready also reports what one server's start costs the API server.
func BenchmarkZeroTo500Ready(b *testing.B) {
	const size = 500
	for b.Loop() {
		w := newWorld(b)
		w.nodes(node.Options{Nodes: 5})
		leader := w.start()
		w.createFleet(0, game(node.SimulatedGame))
		w.awaitSettled(0, 0)

		conflicts, start := w.conflicts(), time.Now()
		w.scale(size)
		w.await("500 Ready", func() error { return expect(w.fleet().Status.ReadyReplicas, size) })
		report(b, time.Since(start), "ms")
		w.mark(size)
		leader.stop()
		for unit, count := range map[string]int{
			"writes/server":        len(w.history.all()), // by anyone, the game's Ready included
			"conflicts/server":     w.conflicts() - conflicts,
			"events/server":        w.wire.count("POST events", "PATCH events"),
			"status-writes/server": w.wire.count("PATCH fleets/status", "PATCH gameserversets/status"),
		} {
			b.ReportMetric(float64(count)/size, unit)
		}
	}
}

var conflictSeries = regexp.MustCompile(`(?m)^apiserver_request_total\{code="409",.*resource="gameservers".*\} (\d+)$`)

// conflicts is how many writes to GameServers, by anyone, the API server has refused as conflicts.
func (w *world) conflicts() (sum int) {
	text, err := w.cluster.Core.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(w.Context())
	require.NoError(w, err)
	for _, series := range conflictSeries.FindAllSubmatch(text, -1) {
		count, err := strconv.Atoi(string(series[1]))
		require.NoError(w, err)
		sum += count
	}
	return sum
}

// timed reports the mean of what measure returns.
func timed(b *testing.B, measure func() time.Duration) {
	var sum time.Duration
	for b.Loop() {
		sum += measure()
	}
	report(b, sum/time.Duration(b.N), "ms")
}

func BenchmarkFailedPodLeavesService(b *testing.B) {
	w, nodes, _ := running(b, 1)
	timed(b, func() time.Duration {
		name, start := w.servers()[0].Name, time.Now()
		require.NoError(b, nodes.FailPod(b.Context(), w.namespace, name, "Evicted"))
		took := w.awaitEnd(name).at.Sub(start)
		w.awaitGone(&agonesv1.GameServer{}, name)
		w.awaitSettled(1, 0)
		return took
	})
}

func BenchmarkLostPoolIsReplacedAfterControllerReturns(b *testing.B) {
	w, nodes, leader := running(b, 50)
	timed(b, func() time.Duration {
		dead := w.losePool(nodes, leader)
		start := time.Now()
		leader = w.start()
		for _, server := range dead {
			w.awaitEnd(server.Name)
		}
		w.awaitSettled(50, 0)
		return time.Since(start)
	})
}

func BenchmarkAllocationReachesAutoscaler(b *testing.B) {
	w, _, _ := running(b, 2)
	w.create(bufferOfTwo)
	allocated := 0
	timed(b, func() time.Duration {
		w.allocate(1)
		allocated++
		start := time.Now()
		w.await("the autoscaler", func() error { return expect(int(*w.fleet().Spec.Replicas), allocated+2) })
		took := time.Since(start)
		w.awaitSettled(2, allocated)
		return took
	})
}

// BenchmarkTakeover measures until the standby has acted on a change.
func BenchmarkTakeover(b *testing.B) {
	for name, end := range map[string]func(*replica){"crash": (*replica).crash, "clean stop": func(r *replica) { r.stop() }} {
		b.Run(name, func(b *testing.B) {
			w, _, leader := running(b, 1)
			replicas := 1
			timed(b, func() time.Duration {
				standby, start := w.standby(), time.Now()
				end(leader)
				leader, replicas = standby, replicas+1
				w.scale(replicas)
				w.await("a new server", func() error { return expect(len(w.servers()), replicas) })
				return time.Since(start)
			})
		})
	}
}

func BenchmarkServersMadeIn45SecondsOfCrashes(b *testing.B) {
	for b.Loop() {
		w := newWorld(b)
		w.options.MaxBackoff = 30 * time.Second
		w.nodes(node.Options{})
		leader := w.start()
		w.createFleet(2, game(node.SimulatedCrash))
		time.Sleep(45 * time.Second)
		leader.stop()
		b.ReportMetric(float64(len(w.history.births())), "servers")
	}
}
