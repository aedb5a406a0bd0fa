package controller_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func TestServerOfNoSet(t *testing.T) {
	w := newWorld(t)
	w.options.PortRanges = map[string]controller.PortRange{"default": {Min: 7000, Max: 7000}, "voice": {Min: 9000, Max: 9000}}
	w.start()
	w.createServer("one", `{ports: [
		{name: game, containerPort: 7654, protocol: TCPUDP},
		{name: voice, portPolicy: Passthrough, range: voice},
		{name: query, portPolicy: Static, containerPort: 1, hostPort: 27015},
		{name: direct, portPolicy: None, containerPort: 4000, protocol: TCPUDP}],
	  template: {spec: {containers: [{name: game, image: simulated-idle}]}}}`)
	w.awaitState("one", agonesv1.StateStarting)

	nodes := w.nodes(node.Options{})
	w.awaitState("one", agonesv1.StateScheduled)
	w.await("the Pod's IP", func() error {
		addresses := w.server("one").Status.Addresses
		return expect(addresses[len(addresses)-1].Type, "PodIP")
	})
	w.setState("one", agonesv1.StateRequestReady)
	server := w.awaitState("one", agonesv1.StateReady)
	assert.Equal(t, []agonesv1.StatusPort{
		{Name: "game-tcp", Port: 7000}, {Name: "voice", Port: 9000}, {Name: "query", Port: 27015},
		{Name: "direct", Port: 4000}, {Name: "game-udp", Port: 7000},
	}, server.Status.Ports)
	assert.Equal(t, "127.0.0.1", server.Status.Address)
	assert.NotEmpty(t, server.ManagedFields, "server-side apply needs them")

	require.NoError(t, nodes.FailPod(t.Context(), w.namespace, "one", "Evicted"))
	w.awaitState("one", agonesv1.StateUnhealthy)
	w.await("an Event", func() error {
		var events corev1.EventList
		require.NoError(t, w.api.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": "one", "reason": "Evicted"}))
		return expect(len(events.Items), 1)
	})
	require.NoError(t, w.api.Delete(t.Context(), w.server("one")), "it stays until its owner deletes it")
	w.awaitGone(server, "one")
	assert.Empty(t, w.pods())
}

func TestDevelopmentServerNeedsNoPod(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.create(`{apiVersion: agones.dev/v1, kind: GameServer, metadata: {name: desk, annotations: {agones.dev/dev-address: 192.0.2.7}},
	  spec: {ports: [{name: default, portPolicy: Static, hostPort: 7654, containerPort: 1}],
	  template: {spec: {containers: [{name: game, image: none}]}}}}`)
	status := w.awaitState("desk", agonesv1.StateReady).Status
	assert.Equal(t, "192.0.2.7", status.Address)
	assert.Equal(t, []agonesv1.StatusPort{{Name: "default", Port: 7654}}, status.Ports)

	w.setState("desk", agonesv1.StateShutdown)
	w.awaitGone(&agonesv1.GameServer{}, "desk")
	assert.Zero(t, w.wire.count("POST pods"))
}

func TestHostNetworkReportsTheGamesOwnPort(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{})
	w.start()
	w.createServer("one", `{ports: [{containerPort: 7654}],
	  template: {spec: {hostNetwork: true, containers: [{name: game, image: simulated-game}]}}}`)
	assert.Equal(t, []agonesv1.StatusPort{{Port: 7654}}, w.awaitState("one", agonesv1.StateReady).Status.Ports)
}

func TestSidecarPassesRestrictedPodSecurity(t *testing.T) {
	w := newWorld(t)
	w.enforce("restricted")
	w.start()
	w.createServer("one", `{template: {spec: {containers: [{name: game, image: game, securityContext:
	  {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}]}}}`)
	w.createServer("lax", `{template: {spec: {containers: [{name: game, image: game}]}}}`)
	assert.NotContains(t, w.awaitState("lax", agonesv1.StateError).Status.Message, "sidecar")
	w.awaitState("one", agonesv1.StateStarting)
}

func TestAnothersPodIsNeverTouched(t *testing.T) {
	w := newWorld(t)
	w.create(`{apiVersion: v1, kind: Pod, metadata: {name: one}, spec: {containers: [{name: web, image: web}]}}`)
	w.start()
	w.createServer("one", game(node.SimulatedGame))
	server := w.awaitState("one", agonesv1.StateError)
	assert.Contains(t, server.Status.Message, "a Pod named one already exists")
	require.NoError(t, w.api.Delete(t.Context(), server))
	w.awaitGone(server, "one")
	assert.Nil(t, w.pod("one").DeletionTimestamp)
}

func TestHostPortsAcrossRestartsAndAtTheEndOfTheRange(t *testing.T) {
	w := newWorld(t)
	w.options.PortRanges = map[string]controller.PortRange{"default": {Min: 65533, Max: 65535}}
	w.nodes(node.Options{Nodes: 2})
	w.createFleet(0, game(node.SimulatedGame))
	for _, replicas := range []int{2, 3, 6} {
		leader := w.start()
		w.scale(replicas)
		w.awaitSettled(replicas, 0)
		leader.stop()
	}
	users := map[int32]int{}
	for _, server := range w.servers() {
		users[server.Status.Ports[0].Port]++
	}
	assert.Equal(t, map[int32]int{65533: 2, 65534: 2, 65535: 2}, users)
}

// What Agones stores: its Go types spell out zero values, and its Pods may have restarted before Ready.
const (
	agonesTemplate = `{metadata: {}, spec: {
	  ports: [{name: default, containerPort: 7654}], health: {}, sdkServer: {}, immutableReplicas: 1,
	  template: {metadata: {creationTimestamp: null}, spec: {containers: [{name: game, image: simulated-game, resources: {}}]}}}}`
	agonesOwner = `ownerReferences: [{apiVersion: agones.dev/v1, kind: %s, name: %s, uid: %s, controller: true, blockOwnerDeletion: true}]`
)

func TestAdoptsWhatAgonesLeft(t *testing.T) {
	w := newWorld(t)
	machine := w.create(`{apiVersion: v1, kind: Node, metadata: {name: %s},
	  status: {addresses: [{type: ExternalIP, address: 192.0.2.1}]}}`, w.namespace)
	fleet := w.createFleet(2, game(node.SimulatedGame))
	set := w.create(`{apiVersion: agones.dev/v1, kind: GameServerSet, metadata: {name: game-abcde, labels: {agones.dev/fleet: game}, %s},
	  spec: {replicas: 2, scheduling: Packed, template: %s}}`, fmt.Sprintf(agonesOwner, "Fleet", "game", fleet.GetUID()), agonesTemplate)
	for i, state := range []agonesv1.State{agonesv1.StateReady, agonesv1.StateAllocated} {
		name, port := fmt.Sprint("game-abcde-", i), 7000+i
		server := w.create(`{apiVersion: agones.dev/v1, kind: GameServer,
		  metadata: {name: %s, finalizers: [agones.dev], labels: {agones.dev/fleet: game, agones.dev/gameserverset: game-abcde},
		    annotations: {agones.dev/ready-container-id: "containerd://2"}, %s},
		  spec: {container: game, ports: [{name: default, portPolicy: Dynamic, containerPort: 7654, hostPort: %d, protocol: UDP}],
		  template: {spec: {containers: [{name: game, image: simulated-game}]}}},
		  status: {state: %s, address: 192.0.2.1, nodeName: %s, ports: [{name: default, port: %[3]d}],
		  addresses: [{type: ExternalIP, address: 192.0.2.1}]}}`,
			name, fmt.Sprintf(agonesOwner, "GameServerSet", set.GetName(), set.GetUID()), port, state, machine.GetName())
		w.create(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {agones.dev/role: gameserver},
		  annotations: {agones.dev/container: game}, %s},
		  spec: {nodeName: %s, terminationGracePeriodSeconds: 0,
		  containers: [{name: agones-gameserver-sidecar, image: agones-sdk}, {name: game, image: simulated-game}]}}`,
			name, fmt.Sprintf(agonesOwner, "GameServer", name, server.GetUID()), machine.GetName())
		pod := w.pod(name)
		pod.Status.Phase, pod.Status.ContainerStatuses = corev1.PodRunning, []corev1.ContainerStatus{{
			Name: "game", ContainerID: "containerd://2", RestartCount: 1,
			State:                corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}},
		}}
		require.NoError(t, w.api.Status().Update(t.Context(), pod))
	}
	before := w.servers()

	w.start()
	w.awaitSettled(1, 1)
	w.scale(3)
	w.await("one more server", func() error { return expect(len(w.pods()), 3) })
	require.Len(t, w.sets(), 1, "no rollout")
	assert.Subset(t, w.servers(), before, "adopted servers are not even written to")
	assert.EqualValues(t, 7002, w.servers(agonesv1.StateStarting)[0].Spec.Ports[0].HostPort)

	w.setState("game-abcde-1", agonesv1.StateShutdown)
	w.awaitGone(&agonesv1.GameServer{}, "game-abcde-1")
}
