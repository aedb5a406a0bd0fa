package controller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func TestFleetFromStartToDeletion(t *testing.T) {
	w, _, _ := running(t, 5)
	server := w.servers()[0]
	assert.Equal(t, w.sets()[0].Name, server.Labels[agonesv1.GameServerSetLabel])
	assert.Empty(t, server.ManagedFields)
	assert.Equal(t, w.pod(server.Name).Spec.Containers[0].Ports[0].HostPort, server.Status.Ports[0].Port)
	assert.Equal(t, 5, w.wire.count("POST gameservers"))
	assert.Equal(t, 5, w.wire.count("POST pods"))
	w.mark(5)
	for _, server := range w.servers() {
		assert.LessOrEqual(t, len(w.history.of(server.Name)), 4, "writes to start a server")
	}

	w.setState(server.Name, agonesv1.StateShutdown)
	w.awaitGone(&server, server.Name)
	w.awaitSettled(5, 0)

	w.allocate(1)
	require.NoError(t, w.api.Delete(t.Context(), w.fleet()))
	w.await("everything to go", func() error { return expect(len(w.sets())+len(w.servers())+len(w.pods()), 0) })
}

// This is the request that kubectl scale makes.
func TestScaleSubresourceSparesClaimedServers(t *testing.T) {
	w, _, _ := running(t, 2)
	scale := func(replicas string) {
		_, err := w.cluster.Dynamic.Resource(agonesv1.GroupVersion.WithResource("fleets")).Namespace(w.namespace).
			Patch(t.Context(), "game", types.MergePatchType, []byte(`{"spec":{"replicas":`+replicas+`}}`), metav1.PatchOptions{}, "scale")
		require.NoError(t, err)
	}
	scale("5")
	w.awaitSettled(5, 0)
	match := w.allocate(1)
	reserved := w.servers(agonesv1.StateReady)[0].Name
	w.setState(reserved, agonesv1.StateReserved)

	scale("0")
	w.await("only claimed servers to remain", func() error {
		return expect([2]int{len(w.servers()), int(w.fleet().Status.ReservedReplicas)}, [2]int{2, 1})
	})
	w.setState(reserved, agonesv1.StateRequestReady)
	w.awaitSettled(0, 1)
	w.requireAllocated(match...)
}

func TestManifestWithoutReplicasCausesNoDip(t *testing.T) {
	w, _, leader := running(t, 3)
	leader.stop()
	w.patch(&agonesv1.Fleet{}, "game", `spec: {replicas: null, template: {spec: %s}}`, game("simulated-game:2"))
	w.start()
	w.awaitSettled(3, 0)
	assert.Equal(t, map[string]int{"simulated-game:2": 3}, w.images())
}

func TestCountersListsAndPriorities(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{})
	w.start()
	w.createFleet(0, `{counters: {rooms: {count: 1, capacity: 10}}, lists: {players: {capacity: 4, values: [bot]}},
	  template: {spec: {containers: [{name: game, image: simulated-game}]}}}`)
	w.awaitSettled(0, 0)
	assert.Equal(t, map[string]agonesv1.Aggregate{"rooms": {}}, w.fleet().Status.Counters)

	w.patch(&agonesv1.Fleet{}, "game",
		`spec: {replicas: 4, scheduling: Distributed, priorities: [{type: Counter, key: rooms, order: Descending}]}`)
	w.awaitSettled(4, 0)
	w.allocate(1)
	fullest := w.servers(agonesv1.StateReady)[1].Name
	w.patch(&agonesv1.GameServer{}, fullest, `status: {counters: {rooms: {count: 9}}}`)
	w.await("the sums", func() error {
		return expect(w.fleet().Status.Counters["rooms"], agonesv1.Aggregate{AllocatedCount: 1, AllocatedCapacity: 10, Count: 12, Capacity: 40})
	})
	assert.Equal(t, agonesv1.Aggregate{AllocatedCount: 1, AllocatedCapacity: 4, Count: 4, Capacity: 16}, w.fleet().Status.Lists["players"])
	assert.Nil(t, w.pod(fullest).Spec.Affinity, "the Fleet's scheduling overrides the template's")

	w.scale(2)
	w.awaitSettled(1, 1)
	assert.Equal(t, fullest, w.servers(agonesv1.StateReady)[0].Name)
	assert.Len(t, w.sets(), 1)
}

func TestBurstOfAllocationsCostsFewStatusWritesAndIsCounted(t *testing.T) {
	w, _, leader := running(t, 30)
	w.pool()
	before, start := w.wire.count("PATCH fleets/status"), time.Now()
	w.allocate(29)
	w.awaitSettled(1, 29)
	assert.LessOrEqual(t, w.wire.count("PATCH fleets/status")-before, 3+int(time.Since(start)/(250*time.Millisecond)))
	w.await("the running count", func() error { return expect(w.fleet().Status.Allocations, 29) })

	leader.stop()
	w.start()
	w.scale(31)
	w.awaitSettled(2, 29)
	w.allocate(1)
	w.await("the count to carry on", func() error { return expect(w.fleet().Status.Allocations, 30) })
}

func TestAutoscalerFollowsAllocations(t *testing.T) {
	w, _, _ := running(t, 2)
	w.create(bufferOfTwo)
	w.allocate(2)
	w.awaitSettled(2, 2)
}

const bufferOfTwo = `{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {name: game},
  spec: {fleetName: game, sync: {type: FixedInterval, fixedInterval: {seconds: 3600}},
  policy: {type: Buffer, buffer: {bufferSize: 2, maxReplicas: 1000}}}}`

func TestServerWhoseLabelsWereChangedIsNotLost(t *testing.T) {
	w, _, leader := running(t, 2)
	match := w.allocate(1)[0]
	w.patch(&agonesv1.GameServer{}, match, `metadata: {labels: {agones.dev/gameserverset: other}}`)
	w.patch(&corev1.Pod{}, match, `metadata: {labels: {agones.dev/role: null}}`)
	leader.stop()
	w.start()
	w.rollTo(game("simulated-game:2"))
	w.awaitSettled(1, 1)
	w.requireAllocated(match)
	assert.Len(t, w.sets(), 2)
}
