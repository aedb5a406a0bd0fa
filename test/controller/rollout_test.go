package controller_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func (w *world) images() map[string]int {
	images := map[string]int{}
	for _, pod := range w.pods() {
		images[pod.Spec.Containers[0].Image]++
	}
	return images
}

func TestRollingUpdateKeepsMatchesAndMarksThem(t *testing.T) {
	w, _, _ := running(t, 10)
	w.patch(&agonesv1.Fleet{}, "game", `spec: {allocationOverflow: {labels: {version: old}, annotations: {note: leave}}}`)
	w.awaitSettled(10, 0)
	w.await("the set to follow", func() error { return expect(w.sets()[0].Spec.AllocationOverflow != nil, true) })
	matches := w.allocate(2)
	from := w.mark(8)

	w.rollTo(game("simulated-game:2"))
	w.awaitSettled(8, 2)
	assert.Equal(t, map[string]int{"simulated-game": 2, "simulated-game:2": 8}, w.images())
	assert.GreaterOrEqual(t, w.history.fewestReady(from), 6, "at most a quarter is unavailable")
	w.requireAllocated(matches...)
	for _, name := range matches {
		w.await("the overflow label", func() error { return expect(w.server(name).Labels["version"], "old") })
		assert.Equal(t, "leave", w.server(name).Annotations["note"])
		w.setState(name, agonesv1.StateShutdown)
	}
	w.awaitSettled(10, 0)
	w.await("the old set to go", func() error { return expect(len(w.sets()), 1) })
}

func TestRecreate(t *testing.T) {
	w, _, _ := running(t, 4)
	match := w.allocate(1)
	w.patch(&agonesv1.Fleet{}, "game", `spec: {strategy: {type: Recreate}, template: {spec: %s}}`, game(node.SimulatedIdle))
	w.await("the old servers to go without waiting", func() error {
		return expect(fmt.Sprint(w.images()), fmt.Sprint(map[string]int{"simulated-game": 1, "simulated-idle": 3}))
	})
	w.requireAllocated(match...)
}

func TestRolloutOfBusyFleetToVersionThatNeverGetsReady(t *testing.T) {
	w, _, _ := running(t, 30)
	matches := w.allocate(28)
	before := w.servers(agonesv1.StateAllocated)
	from := w.mark(2)

	w.rollTo(game(node.SimulatedIdle))
	w.awaitReason("RollingOut")
	w.await("the new version to be tried", func() error { return expect(len(w.servers(agonesv1.StateScheduled)), 2) })
	assert.Equal(t, before, w.servers(agonesv1.StateAllocated))

	// Matches end and begin meanwhile, and the working version keeps the Fleet supplied.
	for range 3 {
		w.setState(matches[0], agonesv1.StateShutdown)
		w.await("its replacement", func() error { return expect(len(w.servers(agonesv1.StateReady)), 3) })
		matches = append(matches[1:], w.allocate(1)...)
	}
	w.rollTo(game("simulated-game:fixed"))
	w.awaitSettled(2, 28)
	assert.Positive(t, w.history.fewestReady(from))
	w.requireAllocated(matches...)
}

// Development servers keep each round cheap. The race is between two writes to a GameServer, and needs no Pod.
func TestScaleDownAndRolloutRaceAllocation(t *testing.T) {
	const rounds, size = 20, 50
	w := newWorld(t)
	w.start()
	w.create(`{apiVersion: agones.dev/v1, kind: Fleet, metadata: {name: game}, spec: {replicas: %d, strategy: {type: Recreate}, template: {
		metadata: {annotations: {agones.dev/dev-address: 127.0.0.1}},
		spec: {ports: [{portPolicy: Static, containerPort: 1, hostPort: 1}],
		  template: {spec: {containers: [{name: game, image: none}]}}}}}}`, size)
	removed := func() int {
		return len(w.history.where(func(m moment) bool { return m.status.Reason == "ScaledDown" }))
	}

	for round := range rounds {
		w.awaitSettled(size, 0)
		require.NoError(t, w.pool().CatchUp(t.Context(), w.namespace))
		w.wire.lag.Store(int64(round%4) * int64(30*time.Millisecond))
		orders := w.wire.count("PATCH gameserversets")
		wanted := 0
		if round%5 == 4 {
			wanted = size
			w.patch(&agonesv1.Fleet{}, "game", `spec: {template: {metadata: {labels: {round: "%d"}}}}`, round)
		} else {
			w.scale(0)
		}
		removing := func() bool { return w.wire.count("PATCH gameserversets") != orders }
		require.Eventually(t, removing, time.Minute, time.Millisecond)
		given := make([]string, size)
		var callers sync.WaitGroup
		for i := range given {
			callers.Go(func() { given[i] = w.claim() })
		}
		callers.Wait()
		given = slices.DeleteFunc(given, func(name string) bool { return name == "" })

		w.wire.lag.Store(0)
		w.awaitSettled(max(wanted-len(given), 0), len(given))
		w.requireAllocated(given...)
		w.scale(size)
		for _, name := range given {
			callers.Go(func() { w.setState(name, agonesv1.StateReady) })
		}
		callers.Wait()
	}
	lost := w.wire.count("conflict gameservers")
	t.Logf("removals that lost to an allocation: %d", lost)
	assert.Positive(t, lost, "the race was never run")
	assert.GreaterOrEqual(t, w.conflicts(), lost, "the API server counts the same conflicts")
	assert.Positive(t, removed())
}
