package controller_test

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

const (
	cordoned   = `{"unschedulable": true}`
	uncordoned = `{"unschedulable": false}`
	retiring   = `{"taints": [{"key": "example.com/retiring", "effect": "NoSchedule"}]}`
)

// onOneNode is a world whose Fleet is Ready on its only Node, which is returned.
func onOneNode(t *testing.T, replicas int, server string) (*world, *node.Pool, *replica, string) {
	w := newWorld(t)
	w.options.LeavingNodeTaints = []string{"example.com/retiring"}
	nodes, leader := w.nodes(node.Options{Nodes: 1}), w.start()
	w.createFleet(replicas, server)
	w.awaitSettled(replicas, 0)
	return w, nodes, leader, nodes.Nodes()[0]
}

func (w *world) addNode(nodes *node.Pool) string {
	name, err := nodes.AddNode(w.Context())
	require.NoError(w, err)
	return name
}

func (w *world) setNodeSpec(name, spec string) {
	target := &corev1.Node{}
	target.Name = name
	require.NoError(w, w.cluster.Client.Patch(w.Context(), target, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`))))
}

// awaitDraining waits for the reason of the Fleet's Draining condition, or with "" for there to be none.
func (w *world) awaitDraining(reason string) (message string) {
	w.Helper()
	w.await("the Fleet's drain to say "+reason, func() error {
		condition := meta.FindStatusCondition(w.fleet().Status.Conditions, "Draining")
		if condition == nil {
			return expect("", reason)
		}
		message = condition.Message
		return expect(condition.Reason, reason)
	})
	return message
}

func (w *world) awaitOnNode(name string, want ...string) {
	w.Helper()
	w.await("the servers on "+name, func() error {
		var got []string
		for _, server := range w.servers() {
			if server.Status.NodeName == name {
				got = append(got, server.Name)
			}
		}
		return expect(fmt.Sprint(got), fmt.Sprint(slices.Sorted(slices.Values(want))))
	})
}

// mostAtOnce is the highest number of servers that had not left service.
func (h *history) mostAtOnce() (most int) {
	live := map[string]bool{}
	for _, m := range h.all() {
		if live[m.name] = true; m.status.State.Final() || m.kind == watch.Deleted {
			delete(live, m.name)
		}
		most = max(most, len(live))
	}
	return most
}

func TestDrainEndsWithItsLastMatch(t *testing.T) {
	w, nodes, _, old := onOneNode(t, 8, game(node.SimulatedGame))
	match, idle := w.allocate(1)[0], w.servers(agonesv1.StateReady)
	reserved := idle[0].Name
	w.setState(reserved, agonesv1.StateReserved)
	w.createServer("alone", game(node.SimulatedGame))
	w.awaitState("alone", agonesv1.StateReady)
	from := w.mark(7)

	fresh := w.addNode(nodes)
	w.setNodeSpec(old, retiring)
	w.awaitOnNode(old, match, reserved, "alone")
	assert.Contains(t, w.awaitDraining("MatchesRunning"), old)
	assert.Equal(t, "NodeLeaving", w.awaitEnd(idle[1].Name).status.Reason)
	w.requireAllocated(match)

	w.setState(reserved, agonesv1.StateReady)
	w.awaitOnNode(old, match, "alone")
	w.setState(match, agonesv1.StateShutdown)
	w.awaitOnNode(old, "alone")
	w.awaitDraining("")
	w.mark(9)
	assert.Equal(t, 7, w.history.fewestReady(from-1))
	assert.LessOrEqual(t, w.history.mostAtOnce(), 1+8+2)
	assert.Empty(t, w.history.where(func(m moment) bool { return m.status.NodeName == fresh && m.status.State.Final() }))
}

func TestDrainWaitsForRoomAcrossARestart(t *testing.T) {
	w, nodes, leader, old := onOneNode(t, 4, game(node.SimulatedGame))
	from := w.mark(4)
	w.setNodeSpec(old, cordoned)
	assert.Contains(t, w.awaitDraining("ReplacementBlocked"), "node(s) were unschedulable")
	assert.True(t, meta.IsStatusConditionTrue(w.fleet().Status.Conditions, "Ready"))

	w.setNodeSpec(old, uncordoned)
	w.awaitDraining("")
	w.awaitSettled(4, 0)

	w.setNodeSpec(old, cordoned)
	w.awaitDraining("ReplacementBlocked")
	leader.stop()
	w.start()
	w.addNode(nodes)
	w.awaitOnNode(old)
	w.awaitSettled(4, 0)
	w.awaitDraining("")
	assert.Equal(t, 4, w.history.fewestReady(from-1))
	assert.Equal(t, 5, w.history.mostAtOnce())
}

func TestEveryNodeCordonedStillServes(t *testing.T) {
	w, _, _, old := onOneNode(t, 2, game(node.SimulatedGame))
	w.setNodeSpec(old, cordoned)
	w.awaitDraining("ReplacementBlocked")
	w.scale(5)
	w.awaitReason("Unschedulable")
	w.scale(2)
	w.await("all but the surge to go", func() error { return expect(len(w.servers()), 3) })
	matches := w.allocate(2)
	w.awaitDraining("MatchesRunning")
	w.awaitCondition("Ready", true)
	w.requireAllocated(matches...)
	assert.LessOrEqual(t, len(w.servers()), 3, "a replacement may stay, for when a match ends")
}

func TestServerAllocatedAsItIsReplacedIsSpared(t *testing.T) {
	w, nodes, _, old := onOneNode(t, 1, game(node.SimulatedGame))
	match := w.servers()[0].Name
	w.setNodeSpec(old, cordoned)
	w.awaitDraining("ReplacementBlocked")

	// The allocation lands while the write that shuts the server down is on its way.
	var allocated atomic.Bool
	w.wire.beforeWrite.Store(new(func(request *http.Request) {
		if request.Method == http.MethodPut && path.Base(request.URL.Path) == match && allocated.CompareAndSwap(false, true) {
			server := &agonesv1.GameServer{}
			server.Name = match
			assert.NoError(t, w.api.Patch(t.Context(), server, client.RawPatch(types.MergePatchType, []byte(`{"status":{"state":"Allocated"}}`))))
		}
	}))
	w.addNode(nodes)
	w.awaitSettled(1, 1)
	w.requireAllocated(match)

	// Its replacement has stayed, so it goes when its match ends.
	w.patch(&agonesv1.GameServer{}, match, `status: {state: Ready}`)
	w.awaitOnNode(old)
	w.awaitSettled(1, 0)
	assert.Len(t, w.history.births(), 2)
}

func TestServersThatWouldComeBackAreNotReplaced(t *testing.T) {
	w, nodes, _, old := onOneNode(t, 2, `{template: {spec: {tolerations: [{key: example.com/retiring, operator: Exists}],
	  containers: [{name: game, image: simulated-game}]}}}`)
	w.addNode(nodes)
	w.setNodeSpec(old, retiring)
	assert.Contains(t, w.awaitDraining("Pinned"), "tolerates example.com/retiring")
	w.scale(3)
	w.awaitSettled(3, 0)
	assert.Len(t, w.history.births(), 3)

	w.setNodeSpec(old, cordoned)
	w.awaitOnNode(old)
	w.awaitSettled(3, 0)

	w.rollTo(fmt.Sprintf(`{template: {spec: {nodeName: %s, tolerations: null}}}`, old))
	w.await("the rollout", func() error { return expect(len(w.sets()) == 1 && w.servers()[0].Status.NodeName == old, true) })
	w.awaitSettled(3, 0)
	assert.Contains(t, w.awaitDraining("Pinned"), "nodeName")
}

func TestServerThatNeverStartsDoesNotHoldItsNode(t *testing.T) {
	w := newWorld(t)
	nodes := w.nodes(node.Options{Nodes: 1})
	w.start()
	w.createFleet(2, game(node.SimulatedIdle))
	w.await("the servers to be placed", func() error { return expect(len(w.servers(agonesv1.StateScheduled)), 2) })
	old := nodes.Nodes()[0]
	w.addNode(nodes)
	w.setNodeSpec(old, cordoned)
	w.awaitOnNode(old)
	w.awaitDraining("")
}

func TestDrainGoesOnDuringAStuckRollout(t *testing.T) {
	w, nodes, _, old := onOneNode(t, 4, game(node.SimulatedGame))
	w.rollTo(game(node.SimulatedIdle))
	w.await("the rollout to go as far as it can", func() error {
		return expect([2]int{len(w.servers(agonesv1.StateReady)), len(w.servers(agonesv1.StateScheduled))}, [2]int{4, 1})
	})
	from := w.mark(4)
	w.addNode(nodes)
	w.setNodeSpec(old, cordoned)
	w.awaitOnNode(old)
	assert.Equal(t, 4, w.history.fewestReady(from-1))
}

func TestDrainLeavesAnAutoscaledFleetItsSize(t *testing.T) {
	w, nodes, _, old := onOneNode(t, 4, `{counters: {rooms: {capacity: 10}},
	  template: {spec: {containers: [{name: game, image: simulated-game}]}}}`)
	w.create(`{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {name: game},
	  spec: {fleetName: game, policy: {type: Counter, counter: {key: rooms, bufferSize: 50, minCapacity: 50, maxCapacity: 1000}}}}`)
	w.awaitSettled(5, 0)
	generation := w.fleet().Generation
	w.addNode(nodes)
	w.setNodeSpec(old, cordoned)
	w.awaitOnNode(old)
	w.awaitSettled(5, 0)
	assert.Equal(t, generation, w.fleet().Generation, "the autoscaler changed the Fleet's replicas")
}
