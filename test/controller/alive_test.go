package controller_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func oneOf(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

// addRandomServer makes a Ready server whose Pod has a random origin and past. It returns a description.
func (w *world) addRandomServer(random *rand.Rand, name string) string {
	const running, crashed, finished = `{running: {}}`, `{terminated: {exitCode: 1}}`, `{terminated: {exitCode: 0}}`
	readyIn := oneOf(random, "", "", `agones.dev/ready-container-id: "c://1"`, `agones.dev/ready-container-id: "c://2"`)
	origin, policy := oneOf(random, "", "", "billet.dev/version: v"), oneOf(random, "Never", "OnFailure", "Always")
	sibling := oneOf(random, "logs", "agones-gameserver-sidecar")
	status := fmt.Sprintf(`{phase: Running, podIP: 192.0.2.9, containerStatuses: [
	  {name: game, containerID: "c://2", state: %s, lastState: %s}, {name: %s, state: %s}]}`,
		oneOf(random, running, running, running, running, crashed, finished, `{waiting: {}}`), oneOf(random, `{}`, crashed, crashed, finished),
		sibling, oneOf(random, running, crashed))

	server := w.create(`{apiVersion: agones.dev/v1, kind: GameServer,
	  metadata: {name: %s, labels: {agones.dev/fleet: game}, annotations: {%s}},
	  spec: {container: game, template: {spec: {containers: [{name: game}]}}}, status: {state: Ready, address: 192.0.2.1, nodeName: %s}}`,
		name, readyIn, w.namespace)
	w.create(`{apiVersion: v1, kind: Pod,
	  metadata: {name: %s, labels: {agones.dev/role: gameserver}, annotations: {agones.dev/container: game, %s}, %s},
	  spec: {nodeName: %s, restartPolicy: %s, containers: [{name: game, image: game}, {name: %s, image: other}]}}`,
		name, origin, fmt.Sprintf(agonesOwner, "GameServer", name, server.GetUID()), w.namespace, policy, sibling)
	pod := w.pod(name)
	pod.Status = corev1.PodStatus{}
	require.NoError(w, yaml.Unmarshal([]byte(status), &pod.Status))
	require.NoError(w, w.api.Status().Update(w.Context(), pod))
	return fmt.Sprint(readyIn, " ", origin, " ", policy, " ", status)
}

// The pool and the controller each read and trim Pods in their own way, so their agreement is checked on the real two.
func TestTheControllerEndsNoMatchThatThePoolGaveOut(t *testing.T) {
	w := newWorld(t)
	w.create(`{apiVersion: v1, kind: Node, metadata: {name: %s},
	  status: {addresses: [{type: ExternalIP, address: 192.0.2.1}], conditions: [{type: Ready, status: "True"}]}}`, w.namespace)
	random, described := rand.New(rand.NewPCG(1, 1)), map[string]string{}
	for i := range 80 {
		name := fmt.Sprint("server-", i)
		described[name] = w.addRandomServer(random, name)
	}
	var matches []string
	for name := w.claim(); name != ""; name = w.claim() {
		matches = append(matches, name)
	}
	require.Greater(t, len(matches), 10)
	require.Greater(t, len(w.servers(agonesv1.StateReady)), 10)

	w.start()
	for _, name := range matches {
		var judged []moment
		w.await("the controller to look at "+name, func() error {
			judged = w.history.where(func(m moment) bool { return m.name == name && (len(m.status.Addresses) > 0 || m.status.State.Final()) })
			return expect(len(judged) > 0, true)
		})
		assert.Equal(t, agonesv1.StateAllocated, judged[0].status.State, described[name])
	}
}
