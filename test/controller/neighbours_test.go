package controller_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func TestApplyingAServersFileAgainKeepsItsPorts(t *testing.T) {
	w := newWorld(t)
	w.options.PortRanges = map[string]controller.PortRange{"default": {Min: 7000, Max: 7002}}
	const ports = `ports: [{name: game, portPolicy: Passthrough, protocol: TCPUDP}, {name: query, containerPort: 27015}]`
	const template = `template: {spec: {containers: [{name: game, image: simulated-game, ports: [{containerPort: 9090}]}]}}`
	leader := w.start()
	w.createServer("one", `{`+ports+`, `+template+`}`)
	assigned := w.awaitState("one", agonesv1.StateStarting).Spec.Ports
	apply := func() { w.patch(&agonesv1.GameServer{}, "one", `spec: {`+ports+`}`) }
	awaitRestored := func() {
		w.await("the ports to be restored", func() error { return expect(fmt.Sprint(w.server("one").Spec.Ports), fmt.Sprint(assigned)) })
	}

	apply()
	w.nodes(node.Options{})
	want := []agonesv1.StatusPort{{Name: "game-tcp", Port: 7000}, {Name: "query", Port: 7001}, {Name: "game-udp", Port: 7000}}
	assert.Equal(t, want, w.awaitState("one", agonesv1.StateReady).Status.Ports)
	awaitRestored()

	w.setState("one", agonesv1.StateAllocated)
	leader.stop()
	apply()
	w.createServer("another", game(node.SimulatedGame))
	w.start()
	assert.EqualValues(t, 7002, w.awaitState("another", agonesv1.StateReady).Status.Ports[0].Port)
	awaitRestored()
	w.requireAllocated("one")

	replaced := w.server("one") // as kubectl replace leaves it
	replaced.Status, replaced.Finalizers = agonesv1.GameServerStatus{}, nil
	replaced.Spec.Ports = []agonesv1.Port{
		{Name: "game", PortPolicy: agonesv1.PortPassthrough, Protocol: agonesv1.ProtocolTCPUDP}, {Name: "query", ContainerPort: 27015},
	}
	require.NoError(t, w.api.Update(t.Context(), replaced))
	awaitRestored()
}

func TestHostNetworkServersShareANode(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{Nodes: 1})
	const spec = `{ports: [{portPolicy: Passthrough}], %s
	  template: {spec: {hostNetwork: true, containers: [{name: game, image: simulated-game}]}}}`
	leader := w.start()
	w.createFleet(2, fmt.Sprintf(spec, ""))
	w.awaitSettled(2, 0)
	leader.stop()
	w.start()
	w.createServer("fixed", fmt.Sprintf(spec, "sdkServer: {grpcPort: 9357},"))
	assert.EqualValues(t, 9357, w.awaitState("fixed", agonesv1.StateReady).Spec.SDKServer.GRPCPort)

	listening := map[string]bool{}
	for _, pod := range w.pods() {
		sidecar, game := pod.Spec.InitContainers[0], pod.Spec.Containers[0]
		env := map[string]string{}
		for _, variable := range game.Env {
			env[variable.Name] = variable.Value
		}
		grpc, http, probes := env["AGONES_SDK_GRPC_PORT"], env["AGONES_SDK_HTTP_PORT"], game.LivenessProbe.HTTPGet.Port.String()
		assert.Equal(t, []string{"--grpc-port=" + grpc, "--http-port=" + http, "--health-port=" + probes}, sidecar.Args)
		assert.Equal(t, probes, sidecar.LivenessProbe.HTTPGet.Port.String())
		for _, port := range []string{grpc, http, probes, strconv.Itoa(int(game.Ports[0].HostPort))} {
			listening[port] = true
		}
	}
	assert.Len(t, listening, 3*4, "no port is used twice")
}

func TestAPodsOwnPullSecretsDoNotHideTheSidecars(t *testing.T) {
	w := newWorld(t)
	w.options.Sidecar.PullSecrets = []string{"billet"}
	w.start()
	w.createServer("own", `{template: {spec: {imagePullSecrets: [{name: studio}], containers: [{name: game, image: game}]}}}`)
	w.createServer("none", game("game"))
	w.awaitState("own", agonesv1.StateStarting)
	w.awaitState("none", agonesv1.StateStarting)
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "studio"}, {Name: "billet"}}, w.pod("own").Spec.ImagePullSecrets)
	assert.Empty(t, w.pod("none").Spec.ImagePullSecrets, "or it would not get its account's")
}

// verdict is what Helm and Flux make of the object named "game".
func (w *world) verdict(apiVersion, kind string) kstatus.Status {
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind}}
	require.NoError(w, w.api.Get(w.Context(), client.ObjectKey{Name: "game"}, object))
	result, err := kstatus.Compute(object)
	require.NoError(w, err)
	return result.Status
}

func TestHelmDoesNotWaitForRoutineTurnover(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{})
	w.start()
	w.createFleet(2, game(node.SimulatedIdle))
	w.awaitReason("Starting")
	require.Equal(t, kstatus.InProgressStatus, w.verdict("agones.dev/v1", "Fleet"))
	w.await("both to be scheduled", func() error { return expect(len(w.servers(agonesv1.StateScheduled)), 2) })
	for _, server := range w.servers() {
		w.setState(server.Name, agonesv1.StateReady)
	}
	w.awaitSettled(2, 0)

	w.setState(w.allocate(1)[0], agonesv1.StateShutdown)
	w.await("the replacement to be counted", func() error {
		status := w.fleet().Status
		return expect([3]int32{status.Replicas, status.ReadyReplicas, status.AllocatedReplicas}, [3]int32{2, 1, 0})
	})
	require.Equal(t, kstatus.CurrentStatus, w.verdict("agones.dev/v1", "Fleet"))

	w.scale(3)
	w.awaitReason("Starting")
	require.Equal(t, kstatus.InProgressStatus, w.verdict("agones.dev/v1", "Fleet"), "it waits for what was asked by hand")
}

func TestHelmDoesNotWaitForARelease(t *testing.T) {
	w, _ := governed(t, 2, `urgentRelease: v3, readyWithin: 2s, waves: [[asia]]`)
	awaitCurrent := func() {
		t.Helper()
		require.Equal(t, kstatus.CurrentStatus, w.verdict("billet.dev/v1", "FleetRollout"))
		w.await("the Fleet to be current", func() error { return expect(w.verdict("agones.dev/v1", "Fleet"), kstatus.CurrentStatus) })
	}
	w.release("v2", node.SimulatedGame)
	w.awaitRelease("v2", rolloutv1.Waiting, "NoAllocator")
	awaitCurrent()
	w.release("v3", node.SimulatedIdle)
	w.awaitRelease("v3", rolloutv1.RolledBack, "NeverReady")
	awaitCurrent()
}
