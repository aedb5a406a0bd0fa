package controller_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// quota allows none of a resource. No quota controller runs here, so its status is written by hand.
func (w *world) quota(resource string) (lift func()) {
	quota := w.create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {%q: "0"}}}`, resource)
	quota.Object["status"] = map[string]any{"hard": map[string]any{resource: "0"}, "used": map[string]any{resource: "0"}}
	require.NoError(w, w.api.Status().Update(w.Context(), quota))
	return func() { require.NoError(w, w.api.Delete(w.Context(), quota)) }
}

func TestFleetThatCannotStartSaysWhyAndRecovers(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		// spoil returns the cure.
		spoil   func(*world, *node.Pool) func()
		server  string
		reasons []string
		message string
	}{
		"quota on Pods": {
			spoil:   func(w *world, _ *node.Pool) func() { return w.quota("pods") },
			reasons: []string{"PodRefused"}, message: "exceeded quota",
		},
		"quota on servers": {
			spoil:   func(w *world, _ *node.Pool) func() { return w.quota("count/gameservers.agones.dev") },
			reasons: []string{"ServerRefused"}, message: "exceeded quota",
		},
		"quota on sets": {
			spoil:   func(w *world, _ *node.Pool) func() { return w.quota("count/gameserversets.agones.dev") },
			reasons: []string{"SetRefused"}, message: "exceeded quota",
		},
		"admission": {
			spoil: func(w *world, _ *node.Pool) func() {
				w.enforce("restricted")
				return func() { w.enforce("privileged") }
			},
			reasons: []string{"PodRefused"}, message: "violates PodSecurity",
		},
		"missing service account": {
			spoil: func(w *world, _ *node.Pool) func() {
				return func() { w.create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: late}}`) }
			},
			server:  `{template: {spec: {serviceAccountName: late, containers: [{name: game, image: simulated-game}]}}}`,
			reasons: []string{"PodRefused"}, message: `serviceaccount "late" not found`,
		},
		"each is rejected by its Node": {
			spoil: func(_ *world, nodes *node.Pool) func() {
				nodes.RejectPods("OutOfcpu")
				return func() { nodes.RejectPods("") }
			},
			reasons: []string{"OutOfcpu"},
		},
		"bad image": {
			spoil:   func(w *world, _ *node.Pool) func() { return func() { w.rollTo(game(node.SimulatedGame)) } },
			server:  game("no-such-image"),
			reasons: []string{"ErrImagePull", "ImagePullBackOff"}, message: "has no program for image",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			cure := tc.spoil(w, w.nodes(node.Options{}))
			w.start()
			if tc.server == "" {
				tc.server = game(node.SimulatedGame)
			}
			w.createFleet(2, tc.server)
			assert.Contains(t, w.awaitReason(tc.reasons...), tc.message)
			cure()
			w.awaitSettled(2, 0)
		})
	}
}

func (w *world) enforce(level string) {
	w.patch(&corev1.Namespace{}, w.namespace, `metadata: {labels: {pod-security.kubernetes.io/enforce: %s}}`, level)
}

func TestContainerCreationErrorShowsOnTheFleet(t *testing.T) {
	w := newWorld(t)
	nodes := w.nodes(node.Options{})
	resume := nodes.Pause()
	w.start()
	w.createFleet(1, game(node.SimulatedGame))
	w.await("a scheduled server", func() error { return expect(len(w.servers(agonesv1.StateScheduled)), 1) })

	pod := w.pods()[0]
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "game", State: corev1.ContainerState{
		Waiting: &corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError", Message: `secret "keys" not found`},
	}}}
	require.NoError(t, w.api.Status().Update(t.Context(), &pod))
	assert.Contains(t, w.awaitReason("CreateContainerConfigError"), `container game: secret "keys" not found`)

	resume()
	w.awaitSettled(1, 0)
	assert.Len(t, w.history.births(), 1)
}

func TestCreationBacksOffWhenEveryGameCrashes(t *testing.T) {
	w := newWorld(t)
	w.options.MaxBackoff = time.Minute
	w.nodes(node.Options{})
	w.start()
	w.createFleet(1, game(node.SimulatedCrash))
	w.await("a sixth try", func() error { return expect(len(w.history.births()) >= 6, true) })

	// A loaded machine only lengthens this, so the bound cannot flake.
	births := w.history.births()
	assert.Greater(t, births[5].at.Sub(births[0].at), 5*time.Second, "the pauses are 0, 0, 1, 2 and 4 s")
	message := w.awaitReason("GameExited")
	assert.Contains(t, message, "created more slowly")
	assert.Contains(t, message, "container game exited with code 1")
}

func TestRuleThatNoSchemaCanExpressShowsOnTheFleet(t *testing.T) {
	w, _, _ := running(t, 2)
	w.rollTo(`{ports: [{containerPort: 7654, range: voice}]}`)
	assert.Contains(t, w.awaitReason("InvalidSpec"), `spec.template.spec.ports[0].range: there is no range "voice"`)

	w.scale(3)
	w.await("the last good template to keep scaling", func() error { return expect(w.fleet().Status.ReadyReplicas, 3) })
	w.rollTo(game(node.SimulatedGame))
	w.awaitSettled(3, 0)
	assert.Len(t, w.history.births(), 3)
}
