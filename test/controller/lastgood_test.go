package controller_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func (w *world) awaitImages(want map[string]int) {
	w.Helper()
	w.await("the Pods to change", func() error { return expect(fmt.Sprint(w.images()), fmt.Sprint(want)) })
}

// awaitCondition waits for a condition of the Fleet to be true, or with present false to be gone.
func (w *world) awaitCondition(kind string, present bool) (condition *metav1.Condition) {
	w.Helper()
	w.await(fmt.Sprintf("%s to be %t", kind, present), func() error {
		condition = meta.FindStatusCondition(w.fleet().Status.Conditions, kind)
		if present != (condition != nil) || present && condition.Status != metav1.ConditionTrue {
			return fmt.Errorf("it is %+v", condition)
		}
		return nil
	})
	return condition
}

func TestLastGoodVersionGrowsWhileTheNewOneIsNotReady(t *testing.T) {
	w, _, _ := running(t, 8)
	w.create(`{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {name: game},
	  spec: {fleetName: game, policy: {type: Buffer, buffer: {bufferSize: 8, maxReplicas: 100}}}}`)
	w.rollTo(game(node.SimulatedIdle))
	assert.Equal(t, "NewVersionNotReady", w.awaitCondition("ServingLastGood", true).Reason)
	matches := w.allocate(25)

	w.rollTo(game(node.SimulatedCrash))
	matches = append(matches, w.allocate(10)...)
	w.rollTo(game("simulated-game:fixed"))
	w.awaitSettled(8, 35)
	w.awaitImages(map[string]int{"simulated-game": 35, "simulated-game:fixed": 8})
	w.awaitCondition("ServingLastGood", false)
	w.requireAllocated(matches...)
}

func TestLastGoodVersionIsKeptAtZeroAndThroughARestart(t *testing.T) {
	w, _, leader := running(t, 1)
	w.rollTo(game("simulated-game:2"))
	w.awaitImages(map[string]int{"simulated-game:2": 1})
	w.scale(0)
	w.awaitSettled(0, 0)
	w.rollTo(game(node.SimulatedIdle))
	w.awaitSettled(0, 0)
	leader.stop()

	w.start()
	w.scale(4)
	w.awaitImages(map[string]int{"simulated-game:2": 4, "simulated-idle": 1})
	w.allocate(4)
}

func TestRapidEditsKeepToMaxSurge(t *testing.T) {
	for _, image := range []string{node.SimulatedIdle, node.SimulatedGame} {
		t.Run(image, func(t *testing.T) {
			w, _, _ := running(t, 20)
			from := w.mark(20)
			for edit := range 12 {
				// Each edit comes as soon as the one before it has a server, so while its set is still creating them.
				tagged := fmt.Sprint(image, ":", edit)
				w.rollTo(game(tagged))
				w.await("the edit to be tried", func() error { return expect(w.images()[tagged] > 0, true) })
			}
			w.rollTo(game("simulated-game:last"))
			w.awaitImages(map[string]int{"simulated-game:last": 20})
			assert.Equal(t, 25, w.history.most())
			assert.GreaterOrEqual(t, w.history.fewestReady(from), 14)
		})
	}
}

func TestFleetSaysWhenItsMatchesKeepCrashing(t *testing.T) {
	w, _, leader := running(t, 6)
	for _, name := range w.allocate(4) {
		w.crash(name)
	}
	assert.Contains(t, w.awaitCondition("MatchesFailing", true).Message, "exited with code 139")

	leader.stop()
	w.start()
	w.scale(12)
	w.awaitSettled(12, 0)
	w.awaitCondition("MatchesFailing", true)
	for _, name := range w.allocate(10) {
		w.setState(name, agonesv1.StateShutdown)
	}
	w.awaitCondition("MatchesFailing", false)
}
