package controller_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// losePool deletes every Node while the controller is down, brings new ones, and returns the dead servers.
func (w *world) losePool(nodes *node.Pool, leader *replica) []agonesv1.GameServer {
	dead := w.servers()
	leader.crash()
	for _, name := range nodes.Nodes() {
		require.NoError(w, nodes.DeleteNode(w.Context(), name))
	}
	w.awaitNoneOffered()
	_, err := nodes.AddNode(w.Context())
	require.NoError(w, err)
	return dead
}

func TestNodePoolVanishesWhileControllerIsDown(t *testing.T) {
	w, nodes, leader := running(t, 6)
	w.allocate(2)
	dead := w.losePool(nodes, leader)

	returned := time.Now()
	w.start()
	for _, server := range dead {
		assert.Equal(t, "PodMissing", w.awaitEnd(server.Name).status.Reason)
	}
	w.awaitSettled(6, 0)
	t.Logf("replaced %s after the controller's return", time.Since(returned))
	w.allocate(6)
}

func withSibling(image string, policy corev1.RestartPolicy) string {
	return fmt.Sprintf(`{container: game, template: {spec: {restartPolicy: %s,
	  containers: [{name: game, image: %s}, {name: logs, image: simulated-idle}]}}}`, policy, image)
}

func TestEndedPodsLeaveServiceAndAreReplaced(t *testing.T) {
	t.Parallel()
	type ending struct {
		cause  func(w *world, nodes *node.Pool, name string) error
		state  agonesv1.State
		reason string
	}
	var endings []ending
	for _, reason := range []string{"OutOfpods", "OutOfcpu", "Terminated", "Evicted"} {
		endings = append(endings, ending{func(w *world, nodes *node.Pool, name string) error {
			return nodes.FailPod(w.Context(), w.namespace, name, reason)
		}, agonesv1.StateUnhealthy, reason})
	}
	exit := func(code int32, state agonesv1.State) ending {
		return ending{func(w *world, nodes *node.Pool, name string) error {
			return nodes.EndContainer(w.Context(), w.namespace, name, "game", code) // its sibling runs on
		}, state, "GameExited"}
	}

	for policy, exits := range map[corev1.RestartPolicy][]ending{
		corev1.RestartPolicyNever:     {exit(0, agonesv1.StateShutdown), exit(3, agonesv1.StateUnhealthy)},
		corev1.RestartPolicyOnFailure: {exit(0, agonesv1.StateShutdown)},
		corev1.RestartPolicyAlways:    nil,
	} {
		endings := slices.Concat(endings, exits)
		for _, state := range []agonesv1.State{agonesv1.StateScheduled, agonesv1.StateReady, agonesv1.StateReserved, agonesv1.StateAllocated} {
			t.Run(fmt.Sprint(policy, "/", state), func(t *testing.T) {
				w := newWorld(t)
				nodes := w.nodes(node.Options{})
				w.start()
				w.createFleet(len(endings), withSibling(node.SimulatedIdle, policy))
				awaitFull := func() {
					w.await("a full Fleet", func() error {
						return expect([2]int{len(w.servers()), len(w.servers(agonesv1.StateScheduled))}, [2]int{len(endings), len(endings)})
					})
				}
				awaitFull()
				victims := w.servers()
				for i, victim := range victims {
					w.await("its Pod to run", func() error { return expect(w.pod(victim.Name).Status.Phase, corev1.PodRunning) })
					w.setState(victim.Name, state)
					require.NoError(t, endings[i].cause(w, nodes, victim.Name))
				}
				for i, victim := range victims {
					end := w.awaitEnd(victim.Name).status
					assert.Equal(t, endings[i].state, end.State)
					assert.Equal(t, endings[i].reason, end.Reason)
					w.awaitGone(&agonesv1.GameServer{}, victim.Name)
				}
				awaitFull()
			})
		}
	}
}

func TestSucceededPodShutsItsServerDown(t *testing.T) {
	w, nodes, _ := running(t, 1)
	name := w.allocate(1)[0]
	require.NoError(t, nodes.EndContainer(t.Context(), w.namespace, name, "game", 0))
	assert.Equal(t, agonesv1.StateShutdown, w.awaitEnd(name).status.State)
	w.awaitSettled(1, 0)
}

func TestPendingPodIsLeftForTheNodeAutoscaler(t *testing.T) {
	w := newWorld(t)
	nodes := w.nodes(node.Options{Nodes: 1, PodsPerNode: 2})
	w.start()
	w.createFleet(3, game(node.SimulatedGame))
	assert.Contains(t, w.awaitReason("Unschedulable"), "cannot start")

	_, err := nodes.AddNode(t.Context())
	require.NoError(t, err)
	w.awaitSettled(3, 0)
	assert.Len(t, w.history.births(), 3, "the waiting server is the one that started")
	for _, server := range w.servers() {
		assert.Empty(t, server.Status.Reason)
	}
}

func TestStuckPodIsForcedAndTheNamespaceGoes(t *testing.T) {
	w := newWorld(t)
	w.options.Namespace, w.options.TerminationMargin = w.spareNamespace(), time.Second
	nodes := w.nodes(node.Options{})
	w.start()
	w.createFleet(1, `{template: {spec: {terminationGracePeriodSeconds: 1, containers: [{name: game, image: simulated-game}]}}}`)
	w.awaitSettled(1, 0)
	_, err := nodes.HoldTerminating(t.Context(), w.namespace, w.servers()[0].Name)
	require.NoError(t, err)

	require.NoError(t, w.api.Delete(t.Context(), get[corev1.Namespace](w, w.namespace)))
	w.awaitGone(&corev1.Namespace{}, w.namespace)
	assert.Contains(t, w.log.String(), "force-deleted")
}

func TestPodThatMayStillRunIsNeverForced(t *testing.T) {
	w := newWorld(t)
	w.options.TerminationMargin = 0
	nodes := w.nodes(node.Options{Nodes: 1})
	w.start()
	w.createServer("one", `{template: {spec: {terminationGracePeriodSeconds: 1, containers: [{name: game, image: simulated-game}]}}}`)
	server := w.awaitState("one", agonesv1.StateReady)
	w.await("its Pod to run", func() error { return expect(w.pod("one").Status.Phase, corev1.PodRunning) })

	resume := nodes.Pause()
	require.NoError(t, w.api.Delete(t.Context(), server))
	w.await("the server to say why it stays", func() error { return expect(w.server("one").Status.Reason, "PodTerminating") })
	assert.Contains(t, w.server("one").Status.Message, "Node "+server.Status.NodeName+" to report the end of container")
	assert.Equal(t, agonesv1.StateReady, w.server("one").Status.State, "deleting leaves the state as it was")
	assert.EqualValues(t, 1, *w.pod("one").DeletionGracePeriodSeconds)
	assert.NotContains(t, w.log.String(), "force-deleted")

	resume()
	w.awaitGone(server, "one")
}

func TestNodeNotReady(t *testing.T) {
	w := newWorld(t)
	w.options.NodeGrace = time.Hour
	nodes, patient := w.nodes(node.Options{Nodes: 1}), w.start()
	w.createFleet(4, game(node.SimulatedGame))
	w.awaitSettled(4, 0)
	match := w.server(w.allocate(1)[0])
	idle := w.servers(agonesv1.StateReady)

	sick := nodes.Nodes()[0]
	require.NoError(t, nodes.SetReady(t.Context(), sick, false))
	w.awaitNoneOffered()
	_, err := nodes.AddNode(t.Context())
	require.NoError(t, err)
	w.scale(5)
	w.awaitSettled(4, 1)
	assert.Len(t, w.history.births(), 5, "nothing is replaced within the grace")

	patient.stop()
	w.options.NodeGrace = 2 * time.Second
	w.start()
	for _, server := range idle {
		assert.Equal(t, "NodeNotReady", w.awaitEnd(server.Name).status.Reason)
	}
	w.awaitSettled(4, 1)
	assert.Equal(t, match.ResourceVersion, w.server(match.Name).ResourceVersion, "the Allocated server is untouched")

	require.NoError(t, w.api.Delete(t.Context(), w.pod(match.Name), client.GracePeriodSeconds(0)))
	assert.Equal(t, "PodMissing", w.awaitEnd(match.Name).status.Reason)
	w.awaitSettled(5, 0)
}

func TestMalformedTemplateFailsAlone(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{})
	for name, container := range map[string]string{
		"misspelt": `{name: game, image: x, comand: [run]}`,
		"invalid":  `{name: game, image: x, workingDir: /, imagePullPolicy: Sometimes}`,
	} {
		w.createServer(name, `{template: {spec: {containers: [`+container+`]}}}`)
	}
	// The label lets the edit past admission, like one that was stored before the policy was.
	w.create(`{apiVersion: agones.dev/v1, kind: GameServer, metadata: {name: mistyped, labels: {agones.dev/gameserverset: none}},
	  spec: %s}`, game("x"))
	w.patch(&agonesv1.GameServer{}, "mistyped", `spec: {template: {spec: {containers: [{name: game, image: x, env: [{name: A, value: 7}]}]}}}`)
	w.createServer("sound", game(node.SimulatedGame))
	w.start()

	w.awaitState("sound", agonesv1.StateReady)
	for name, field := range map[string]string{
		"mistyped": "spec.template.spec.containers[0].env[0].value",
		"misspelt": "spec.containers[0].comand",
		"invalid":  "spec.containers[0].imagePullPolicy",
	} {
		server := w.awaitState(name, agonesv1.StateError)
		assert.Contains(t, server.Status.Message, field)
		assert.Contains(t, server.Annotations, "agones.dev/errored-at")
	}
	assert.Len(t, w.pods(), 1)
}

func TestSlowCacheDuringScaleTo500(t *testing.T) {
	w := newWorld(t)
	first := w.start()
	w.createFleet(0, game(node.SimulatedGame))
	w.awaitSettled(0, 0)
	w.wire.lag.Store(int64(time.Second))
	w.wire.loseReplies.Store(2)
	w.scale(500)

	w.await("the scale-up to be under way", func() error { return expect(len(w.history.births()) > 150, true) })
	first.stop()
	w.start()
	w.await("500 servers", func() error { return expect(w.fleet().Status.Replicas, 500) })
	w.await("a request for each Pod", func() error { return expect(w.wire.count("POST pods") >= 480, true) }) // a stop cuts a few short
	w.await("500 Pods", func() error { return expect(len(w.pods()), 500) })

	ports := map[int32]bool{}
	for _, server := range w.servers() {
		ports[server.Spec.Ports[0].HostPort] = true
	}
	assert.Len(t, ports, 500, "no host port is shared while others are free")
	assert.Len(t, w.sets(), 1)
	assert.Len(t, w.history.all(), 500, "each server was created, and nothing else was done to it")

	w.scale(460)
	w.await("460 servers", func() error { return expect(w.fleet().Status.Replicas, 460) })
	w.await("460 Pods", func() error { return expect(len(w.pods()), 460) })
	assert.Len(t, w.history.births(), 500, "no more were removed than asked")
}
