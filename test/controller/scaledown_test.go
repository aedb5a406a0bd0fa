package controller_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// requireNoReadyServerLost insists that only servers which had yet to start were removed.
func (w *world) requireNoReadyServerLost(ready int) {
	w.Helper()
	w.awaitSettled(ready, 0)
	w.mark(ready)
	wasReady := map[string]bool{}
	for _, m := range w.history.all() {
		require.False(w, wasReady[m.name] && m.status.State.Final(), "%s was Ready: %v", m.name, w.history.of(m.name))
		wasReady[m.name] = wasReady[m.name] || m.status.State == agonesv1.StateReady
	}
}

func (w *world) awaitServers(count int, state agonesv1.State) {
	w.Helper()
	w.await(fmt.Sprint(count, " servers to be ", state), func() error { return expect(len(w.servers(state)), count) })
}

func TestFleetScaledPastItsNodesAndBackKeepsEveryReadyServer(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{Nodes: 4, PodsPerNode: 10})
	w.start()
	w.create(`{apiVersion: agones.dev/v1, kind: Fleet, metadata: {name: game},
	  spec: {replicas: 40, scheduling: Distributed, template: {spec: %s}}}`, game(node.SimulatedGame))
	w.awaitSettled(40, 0)
	w.scale(50)
	w.awaitReason("Unschedulable")
	w.awaitServers(10, agonesv1.StateStarting)
	w.scale(40)
	w.requireNoReadyServerLost(40)
}

func TestFleetGivesUpItsStartingServersNewestFirst(t *testing.T) {
	t.Parallel()
	for _, scheduling := range []agonesv1.SchedulingStrategy{agonesv1.Packed, agonesv1.Distributed} {
		t.Run(string(scheduling), func(t *testing.T) {
			w := newWorld(t)
			nodes := w.nodes(node.Options{Nodes: 1, PodsPerNode: 3})
			w.start()
			w.create(`{apiVersion: agones.dev/v1, kind: Fleet, metadata: {name: game},
			  spec: {replicas: 3, scheduling: %s, template: {spec: %s}}}`, scheduling, game(node.SimulatedIdle))
			w.awaitServers(3, agonesv1.StateScheduled)
			first := w.servers()
			slow := first[2]
			w.setState(first[0].Name, agonesv1.StateReady)
			w.setState(first[1].Name, agonesv1.StateReady)

			// The second Node is the emptier, and gets one Ready server and then the newest.
			_, err := nodes.AddNode(t.Context())
			require.NoError(t, err)
			addServer := func(replicas int) agonesv1.GameServer {
				w.scale(replicas)
				w.awaitServers(2, agonesv1.StateScheduled)
				return slices.DeleteFunc(w.servers(agonesv1.StateScheduled), func(s agonesv1.GameServer) bool { return s.Name == slow.Name })[0]
			}
			w.setState(addServer(4).Name, agonesv1.StateReady)
			w.await("a later creation time", func() error { return expect(time.Since(slow.CreationTimestamp.Time) > time.Second, true) })
			newest := addServer(5)
			w.await("the controller to see them", func() error { return expect(w.fleet().Status.ReadyReplicas, 3) })

			w.scale(4)
			w.awaitEnd(newest.Name)
			assert.Equal(t, agonesv1.StateScheduled, w.server(slow.Name).Status.State)
			w.scale(3)
			w.requireNoReadyServerLost(3)
		})
	}
}

const denial = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: ["", agones.dev], apiVersions: [v1], operations: [%[2]s], resources: [%[3]s]}]
  validations: [{expression: %[4]q, message: the studio says no}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`

func TestRefusedScaleDownSaysWhyAndRecovers(t *testing.T) {
	t.Parallel()
	shrink := func(w *world) { w.scale(1) }
	roll := func(w *world) { w.rollTo(game("simulated-game:2")) }
	for name, tc := range map[string]struct {
		// The operation on the resource is denied unless allowed holds.
		operation, resource, allowed string
		change                       func(*world)
		reason, message              string
		onSet                        bool
		ready, allocated             int
	}{
		"shutting a server down": {
			"UPDATE", "gameservers", "object.status.state != 'Shutdown'", shrink, "ScaleDownRefused", "updating server game-", true, 1, 0,
		},
		"shutting an old set's server down": {
			"UPDATE", "gameservers", "object.status.state != 'Shutdown'", roll, "ScaleDownRefused", "updating server game-", true, 2, 0,
		},
		"marking a match as overflow": {
			"UPDATE", "gameservers", "!('outdated' in object.metadata.labels)", func(w *world) {
				w.allocate(2)
				w.patch(&agonesv1.Fleet{}, "game", `spec: {replicas: 1, allocationOverflow: {labels: {outdated: "true"}}}`)
			}, "ScaleDownRefused", "updating server game-", true, 0, 2,
		},
		"deleting a server": {"DELETE", "gameservers", "false", shrink, "DeleteRefused", "cannot be deleted", true, 1, 0},
		"deleting its Pod":  {"DELETE", "pods", "false", shrink, "DeleteRefused", "cannot be deleted: pods", true, 1, 0},
		"resizing a set": {
			"UPDATE", "gameserversets", "object.spec.replicas >= oldObject.spec.replicas", shrink, "SetRefused", "updating set game-", false, 1, 0,
		},
		"deleting an old set": {"DELETE", "gameserversets", "false", roll, "SetRefused", "deleting set game-", false, 2, 0},
	} {
		t.Run(name, func(t *testing.T) {
			w, _, _ := running(t, 2)
			allowOnly := func(expression string) {
				policy := fmt.Appendf(nil, denial, w.namespace, tc.operation, tc.resource, expression)
				require.NoError(t, w.cluster.Apply(t.Context(), policy))
			}
			allowOnly(tc.allowed)
			tc.change(w)
			message := w.awaitReason(tc.reason)
			assert.Contains(t, message, tc.message)
			assert.Contains(t, message, "the studio says no")
			setsSaying := func(reason string) (count int) {
				for _, set := range w.sets() {
					if ready := meta.FindStatusCondition(set.Status.Conditions, "Ready"); ready != nil && ready.Reason == reason {
						count++
					}
				}
				return count
			}
			assert.Equal(t, tc.onSet, setsSaying(tc.reason) == 1)

			allowOnly("true")
			w.awaitSettled(tc.ready, tc.allocated)
			w.await("one set, Available", func() error { return expect([2]int{len(w.sets()), setsSaying("Available")}, [2]int{1, 1}) })
		})
	}
}

func TestRefusalEndsWhenTheScaleDownIsCalledOff(t *testing.T) {
	w, _, _ := running(t, 2)
	policy := fmt.Appendf(nil, denial, w.namespace, "UPDATE", "gameservers", "object.status.state != 'Shutdown'")
	require.NoError(t, w.cluster.Apply(t.Context(), policy))
	w.scale(1)
	assert.Contains(t, w.awaitReason("ScaleDownRefused"), "the studio says no")
	w.scale(2)
	w.requireNoReadyServerLost(2)
}
