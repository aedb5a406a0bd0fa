package controller_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func (w *world) awaitRunning(name string, restarts int32) {
	w.Helper()
	w.await("the game to run", func() error {
		games := w.pod(name).Status.ContainerStatuses
		return expect(len(games) > 0 && games[0].State.Running != nil && games[0].RestartCount == restarts, true)
	})
}

// crashGame returns once the kubelet has restarted the game.
func (w *world) crashGame(nodes *node.Pool, name string, restartsSoFar int32) {
	w.Helper()
	w.awaitRunning(name, restartsSoFar)
	require.NoError(w, nodes.EndContainer(w.Context(), w.namespace, name, "game", 1))
	w.awaitRunning(name, restartsSoFar+1)
}

// awaitKept gives the controller something to mend in a server, so as to know that it has looked and left the state alone.
func (w *world) awaitKept(name string, state agonesv1.State) {
	w.Helper()
	w.patch(&agonesv1.GameServer{}, name, `status: {addresses: null}`)
	w.await("the controller to look at "+name, func() error { return expect(len(w.server(name).Status.Addresses) > 0, true) })
	require.Equal(w, state, w.server(name).Status.State)
}

func TestAMatchOnARestartedGameSurvives(t *testing.T) {
	w := newWorld(t)
	nodes, leader := w.nodes(node.Options{}), w.start()
	w.createFleet(1, withSibling(node.SimulatedGame, corev1.RestartPolicyOnFailure))
	w.awaitSettled(1, 0)
	name := w.servers()[0].Name

	leader.crash()
	w.crashGame(nodes, name, 0)
	require.Equal(t, []string{name}, w.allocate(1))
	w.start()
	w.awaitKept(name, agonesv1.StateAllocated)
}

func TestAStatedRestartPolicyIsHonouredInEveryState(t *testing.T) {
	t.Parallel()
	for _, policy := range []corev1.RestartPolicy{corev1.RestartPolicyOnFailure, corev1.RestartPolicyAlways} {
		t.Run(string(policy), func(t *testing.T) {
			w := newWorld(t)
			nodes := w.nodes(node.Options{})
			w.start()
			w.createServer("one", withSibling(node.SimulatedIdle, policy))
			w.awaitState("one", agonesv1.StateScheduled)
			for i, state := range []agonesv1.State{agonesv1.StateScheduled, agonesv1.StateReady, agonesv1.StateAllocated} {
				w.setState("one", state)
				w.crashGame(nodes, "one", int32(i))
				w.awaitKept("one", state)
			}
		})
	}
}

func TestOnlyAPodWhoseGameRunsOnceSaysWhichBilletMadeIt(t *testing.T) {
	w := newWorld(t)
	w.start()
	w.createServer("once", game(node.SimulatedIdle))
	w.createServer("again", withSibling(node.SimulatedIdle, corev1.RestartPolicyOnFailure))
	w.await("both Pods", func() error { return expect(len(w.pods()), 2) })
	assert.Contains(t, w.pod("once").Annotations, "billet.dev/version")
	assert.NotContains(t, w.pod("again").Annotations, "billet.dev/version", "the first release's controller would end it on a restart")
}

// That release's controller ends such a game, and its pool offers it. Either may still be running.
func TestARestartedGameInAPodOfTheFirstRelease(t *testing.T) {
	w := newWorld(t)
	nodes, leader := w.nodes(node.Options{}), w.start()
	w.createFleet(2, withSibling(node.SimulatedGame, corev1.RestartPolicyOnFailure))
	w.awaitSettled(2, 0)
	servers := w.servers()
	leader.crash()
	for _, server := range servers {
		w.patch(&corev1.Pod{}, server.Name, `metadata: {annotations: {billet.dev/version: 0.1.0}}`)
		w.crashGame(nodes, server.Name, 0)
	}
	w.awaitNoneOffered()

	match, idle := servers[0].Name, servers[1].Name
	w.setState(match, agonesv1.StateAllocated)
	w.start()
	assert.Equal(t, "GameExited", w.awaitEnd(idle).status.Reason)
	w.awaitKept(match, agonesv1.StateAllocated)
	w.awaitSettled(1, 1)
}

// The simulated game exits with 0 on SIGTERM.
func TestAMatchKilledWithItsPodIsUnhealthy(t *testing.T) {
	t.Parallel()
	for reason, kill := range map[string]func(w *world, pod *corev1.Pod) error{
		"PodDeleted": func(w *world, pod *corev1.Pod) error { return w.api.Delete(w.Context(), pod) },
		"EvictionByEvictionAPI": func(w *world, pod *corev1.Pod) error {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}}
			return kubernetes.NewForConfigOrDie(w.cluster.Config).CoreV1().Pods(w.namespace).EvictV1(w.Context(), eviction)
		},
	} {
		for _, lingers := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/lingers=%t", reason, lingers), func(t *testing.T) {
				w, nodes, _ := running(t, 1)
				name := w.allocate(1)[0]
				w.awaitRunning(name, 0)
				if lingers {
					_, err := nodes.HoldTerminating(t.Context(), w.namespace, name)
					require.NoError(t, err)
				}
				require.NoError(t, kill(w, w.pod(name)))
				end := w.awaitEnd(name).status
				assert.Equal(t, agonesv1.StateUnhealthy, end.State)
				assert.Equal(t, reason, end.Reason)
			})
		}
	}
}

func TestAMatchMayFinishDuringItsPodsGracePeriod(t *testing.T) {
	w, nodes, _ := running(t, 1)
	name := w.allocate(1)[0]
	resume := nodes.Pause() // so the game plays on
	require.NoError(t, w.api.Delete(t.Context(), w.pod(name)))
	w.awaitKept(name, agonesv1.StateAllocated)
	w.setState(name, agonesv1.StateShutdown) // as SDK Shutdown does
	resume()
	w.awaitGone(&agonesv1.GameServer{}, name)
	assert.Empty(t, w.history.where(func(m moment) bool { return m.status.State == agonesv1.StateUnhealthy }))
}

func TestDeletingAServerDoesNotMakeItUnhealthy(t *testing.T) {
	w, _, _ := running(t, 1)
	name := w.allocate(1)[0]
	require.NoError(t, w.api.Delete(t.Context(), w.server(name)))
	w.await("its deletion", func() error {
		return expect(len(w.history.where(func(m moment) bool { return m.kind == watch.Deleted })), 1)
	})
	assert.Empty(t, w.history.where(func(m moment) bool { return m.status.State.Final() }))
}
