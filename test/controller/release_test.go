package controller_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

// These tests have no allocator. They choose each match's version themselves, and say what other clusters have done.

func governed(t *testing.T, replicas int, spec string) (*world, *replica) {
	w, _, leader := running(t, replicas)
	w.create(`{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: {name: game}, spec: {fleetName: game, %s}}`, spec)
	w.awaitRelease("", rolloutv1.Complete, "Complete")
	return w, leader
}

func (w *world) release(name, image string) {
	w.patch(&agonesv1.Fleet{}, "game", `spec: {template: {metadata: {labels: {app.kubernetes.io/version: %s}}, spec: %s}}`,
		name, game(image+":"+name))
}

func (w *world) awaitRollout(what string, holds func(*rolloutv1.FleetRolloutStatus) bool) (status *rolloutv1.FleetRolloutStatus) {
	w.Helper()
	w.await(what, func() error {
		if status = &get[rolloutv1.FleetRollout](w, "game").Status; !holds(status) {
			return fmt.Errorf("it is at %+v, with %+v", status.Progress, status.Evidence)
		}
		return nil
	})
	return status
}

// awaitRelease takes "" for any release.
func (w *world) awaitRelease(name string, phase rolloutv1.Phase, reason string) *rolloutv1.FleetRolloutStatus {
	w.Helper()
	return w.awaitRollout(fmt.Sprint(name, " to be ", phase, ": ", reason), func(s *rolloutv1.FleetRolloutStatus) bool {
		return (name == "" || s.Release == name) && s.Phase == phase && s.Reason == reason
	})
}

func (w *world) patchRollout(status string, args ...any) {
	w.Helper()
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, "status: "+status, args...))
	require.NoError(w, err)
	require.NoError(w, w.api.Status().Patch(w.Context(), get[rolloutv1.FleetRollout](w, "game"), client.RawPatch(types.MergePatchType, text)))
}

func (w *world) command(action rolloutv1.Action) {
	w.Helper()
	seen := get[rolloutv1.FleetRollout](w, "game").Status
	w.patchRollout(`{command: {action: %s, template: %q, step: %d}}`, action, seen.Template, seen.Step)
	w.awaitRollout("the command to be taken", func(s *rolloutv1.FleetRolloutStatus) bool { return s.Command == nil })
}

// matchOn begins a match on a release's server, and returns its name.
func (w *world) matchOn(release string) (name string) {
	w.Helper()
	w.await("a Ready server of "+release, func() error {
		for _, server := range w.servers(agonesv1.StateReady) {
			if name = server.Name; server.Labels["app.kubernetes.io/version"] == release {
				server.Status.State = agonesv1.StateAllocated
				server.Annotations = map[string]string{agonesv1.LastAllocatedAnnotation: time.Now().Format(time.RFC3339Nano)}
				return w.api.Update(w.Context(), &server)
			}
		}
		return fmt.Errorf("the Pods are %v", w.images())
	})
	return name
}

func (w *world) crash(name string) {
	w.patch(&agonesv1.GameServer{}, name, `status: {state: Unhealthy, reason: GameExited, message: container game exited with code 139}`)
}

func TestGoodReleaseGoesThroughItsStepsAndCountsEachMatchOnce(t *testing.T) {
	w, leader := governed(t, 12, `steps: [{share: 10%, matches: 2}, {share: 50%, matches: 4}]`)
	old := w.matchOn("")
	w.release("v2", node.SimulatedGame)
	assert.Equal(t, "10%", w.awaitRelease("v2", rolloutv1.Canary, "Matches").Share)
	w.awaitImages(map[string]int{"simulated-game": 12, "simulated-game:v2": 3})
	w.setState(w.matchOn("v2"), agonesv1.StateShutdown)
	w.setState(w.matchOn("v2"), agonesv1.StateReady)
	w.awaitRollout("the second step", func(s *rolloutv1.FleetRolloutStatus) bool { return s.Step == 2 && s.Needed == 6 })

	// One match ends as a controller stops, and one while none runs.
	first, second, lost := w.matchOn("v2"), w.matchOn("v2"), w.matchOn("v2")
	w.setState(first, agonesv1.StateShutdown)
	leader.stop()
	w.setState(second, agonesv1.StateShutdown)
	require.NoError(t, w.api.Delete(t.Context(), w.pod(lost)))
	w.start()
	for _, name := range []string{first, second, lost} {
		w.awaitGone(&agonesv1.GameServer{}, name)
	}
	status := w.awaitRelease("v2", rolloutv1.Canary, "Matches")
	assert.Equal(t, []int64{2, 4, 0}, []int64{int64(status.Step), status.Passed, status.Failed})

	w.patch(&rolloutv1.FleetRollout{}, "game", `spec: {healthyAfter: 1s}`)
	long := []string{old, w.matchOn("v2"), w.matchOn("v2")}
	assert.EqualValues(t, 6, w.awaitRelease("v2", rolloutv1.Complete, "Complete").Passed)
	w.awaitImages(map[string]int{"simulated-game": 1, "simulated-game:v2": 11})
	w.requireAllocated(long...)
	assert.LessOrEqual(t, w.history.most(), 15+1, "the server whose Pod was deleted is replaced early")
}

func TestCrashingReleaseIsRolledBackAndStaysSo(t *testing.T) {
	w, _ := governed(t, 8, `steps: [{share: 20%, matches: 20}]`)
	good := w.fleet().Spec.Template
	w.release("v2", node.SimulatedGame)
	survivor := w.matchOn("v2")
	for range 3 {
		w.crash(w.matchOn("v2"))
	}
	assert.Contains(t, w.awaitRelease("v2", rolloutv1.RolledBack, "MatchesFailed").Message, "exited with code 139")
	w.awaitImages(map[string]int{"simulated-game": 7, "simulated-game:v2": 1})
	w.awaitSettled(7, 1)
	w.requireAllocated(survivor)
	w.setState(survivor, agonesv1.StateShutdown)

	fleet := w.fleet()
	changed := fleet.DeepCopy()
	changed.Spec.Template = good
	require.NoError(t, w.api.Patch(t.Context(), changed, client.MergeFrom(fleet)))
	w.awaitRelease("", rolloutv1.Complete, "Complete")
	w.await("the failed set to go", func() error { return expect(len(w.sets()), 1) })
	w.awaitSettled(8, 0)
	births := len(w.history.births())

	w.release("v2", node.SimulatedGame)
	w.awaitRelease("v2", rolloutv1.RolledBack, "MatchesFailed")
	w.awaitSettled(8, 0)
	assert.Len(t, w.history.births(), births)
	w.command(rolloutv1.Retry)
	assert.Zero(t, w.awaitRelease("v2", rolloutv1.Canary, "Matches").Failed)
}

func TestGamesThatDiedWhileNoControllerRanDoNotPassByAge(t *testing.T) {
	w, leader := governed(t, 12, `steps: [{share: 50%, matches: 3}]`)
	w.release("v2", node.SimulatedGame)
	matches := []string{w.matchOn("v2"), w.matchOn("v2"), w.matchOn("v2")}
	leader.stop()
	w.patch(&rolloutv1.FleetRollout{}, "game", `spec: {healthyAfter: 1s}`)
	for _, name := range matches {
		pod := w.pod(name)
		pod.Status.Phase = corev1.PodFailed
		require.NoError(t, w.api.Status().Update(t.Context(), pod))
	}
	began := time.Now()
	w.await("healthyAfter to pass", func() error { return expect(time.Since(began) > time.Second, true) })
	w.start()
	assert.Zero(t, w.awaitRelease("v2", rolloutv1.RolledBack, "MatchesFailed").Passed)
}

func TestReleaseThatNeverGetsReadyIsRolledBack(t *testing.T) {
	w, _ := governed(t, 4, `readyWithin: 1h`)
	w.release("crashes", node.SimulatedCrash)
	assert.Contains(t, w.awaitRelease("crashes", rolloutv1.RolledBack, "NeverReady").Message, "before their first match")
	w.patch(&rolloutv1.FleetRollout{}, "game", `spec: {readyWithin: 2s}`)
	w.release("hangs", node.SimulatedIdle)
	assert.Contains(t, w.awaitRelease("hangs", rolloutv1.RolledBack, "NeverReady").Message, "within 2s")
	w.patch(&agonesv1.Fleet{}, "game", `spec: {template: {spec: {ports: [{containerPort: 1, range: unknown}]}}}`)
	w.awaitRelease("hangs", rolloutv1.RolledBack, "InvalidSpec")
	w.scale(6)
	w.awaitImages(map[string]int{"simulated-game": 6})
}

func TestLaterWaveStartsNoServerUntilItsTurn(t *testing.T) {
	w, _ := governed(t, 4, `waves: [[asia], [eu]]`)
	w.release("v2", node.SimulatedGame)
	w.awaitRelease("v2", rolloutv1.Waiting, "NoAllocator")
	w.patchRollout(`{federation: {cluster: eu, clusters: [{name: asia, silence: Unreachable}]}}`)
	assert.Contains(t, w.awaitRelease("v2", rolloutv1.Waiting, "EarlierWave").Message, "asia cannot be reached")
	w.scale(6)
	w.awaitSettled(6, 0)
	for _, birth := range w.history.births() {
		assert.True(t, strings.HasPrefix(birth.name, get[rolloutv1.FleetRollout](w, "game").Status.LastGoodSet.Name), birth.name)
	}

	w.patchRollout(`{federation: {clusters: [{name: asia, phase: Complete, release: v2, lastGood: v2}]}}`)
	w.awaitRelease("v2", rolloutv1.Canary, "Matches")
	w.release("v3", node.SimulatedGame)
	w.awaitRelease("v3", rolloutv1.Waiting, "EarlierWave")
	w.awaitImages(map[string]int{"simulated-game": 6})
	w.command(rolloutv1.PromoteFully)
	w.awaitRelease("v3", rolloutv1.Complete, "Complete")
	w.awaitImages(map[string]int{"simulated-game:v3": 6})
}

func TestRolloutThatGovernsNothingSaysSo(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{})
	w.start()
	w.create(`{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: {name: game}, spec: {fleetName: game, waves: [[asia]]}}`)
	w.awaitRelease("", "", "FleetNotFound")
	w.createFleet(2, game(node.SimulatedGame))
	w.awaitRelease("", rolloutv1.Complete, "Complete")
	w.create(`{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: {name: another}, spec: {fleetName: game}}`)
	w.await("the second to yield", func() error { return expect(get[rolloutv1.FleetRollout](w, "another").Status.Reason, "FleetTaken") })

	w.release("v2", node.SimulatedGame)
	w.awaitRelease("v2", rolloutv1.Waiting, "NoAllocator")
	require.NoError(t, w.api.DeleteAllOf(t.Context(), &rolloutv1.FleetRollout{}))
	w.awaitImages(map[string]int{"simulated-game:v2": 2})
}

func TestFirstVersionThatTurnsOutBrokenDoesNotHoldUpItsFix(t *testing.T) {
	w := newWorld(t)
	w.nodes(node.Options{})
	w.start()
	w.create(`{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: {name: game}, spec: {fleetName: game, waves: [[asia]]}}`)
	w.createFleet(0, game("misspelt"))
	w.awaitRelease("", rolloutv1.Complete, "Complete")
	w.scale(3)
	w.awaitRelease("", rolloutv1.Canary, "Starting")
	w.release("v2", node.SimulatedGame)
	w.awaitRelease("v2", rolloutv1.Complete, "Complete")
	w.awaitImages(map[string]int{"simulated-game:v2": 3})
}

func TestUrgentReleaseKeepsTheOldServersEvenUnderRecreate(t *testing.T) {
	w, _ := governed(t, 4, `urgentRelease: v2, readyWithin: 2s`)
	w.patch(&agonesv1.Fleet{}, "game", `spec: {strategy: {type: Recreate}}`)
	from := w.mark(4)
	w.release("v2", node.SimulatedIdle)
	w.awaitRelease("v2", rolloutv1.RolledBack, "NeverReady")
	assert.Equal(t, 4, w.history.fewestReady(from))
}
