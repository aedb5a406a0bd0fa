package controller_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

func (w *world) fleets() dynamic.ResourceInterface {
	return w.cluster.Dynamic.Resource(agonesv1.GroupVersion.WithResource("fleets")).Namespace(w.namespace)
}

// manifest is the Fleet's file, as it is kept in Git.
func (w *world) manifest(replicas int, image string) *unstructured.Unstructured {
	file := &unstructured.Unstructured{}
	require.NoError(w, yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: agones.dev/v1, kind: Fleet, metadata: {name: game},
	  spec: {replicas: %d, allocationOverflow: {labels: {outdated: "true"}}, template: {spec: %s}}}`, replicas, game(image)), file))
	return file
}

// applyFleet is what Flux, Argo CD and Helm 4 send.
func (w *world) applyFleet(ctx context.Context, file *unstructured.Unstructured) error {
	_, err := w.fleets().Apply(ctx, "game", file, metav1.ApplyOptions{FieldManager: "gitops", Force: true})
	return err
}

// replaceFleet is kubectl replace, which drops every annotation that the file lacks.
func (w *world) replaceFleet(file *unstructured.Unstructured) {
	require.NoError(w, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		file.SetResourceVersion(w.fleet().ResourceVersion)
		_, err := w.fleets().Update(w.Context(), file, metav1.UpdateOptions{})
		return err
	}))
}

func (w *world) createAutoscaler(policy string, args ...any) {
	w.create(`{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler, metadata: {name: game},
	  spec: {fleetName: game, policy: {`+policy+`}}}`, args...)
}

// autoscaled is a world whose Fleet has two matches, and two Ready servers that a Buffer keeps.
func autoscaled(t *testing.T) (*world, *replica) {
	w := newWorld(t)
	w.nodes(node.Options{})
	leader := w.start()
	require.NoError(t, w.applyFleet(t.Context(), w.manifest(0, node.SimulatedGame)))
	w.create(bufferOfTwo)
	w.allocate(2)
	w.awaitSettled(2, 2)
	return w, leader
}

func (w *world) awaitSpecReplicas(want int32) {
	w.Helper()
	w.await("spec.replicas", func() error { return expect(ptr.Deref(w.fleet().Spec.Replicas, -1), want) })
}

// awaitIgnored waits for the Fleet to say that it ignores a number, or with a negative one, to say no such thing.
func (w *world) awaitIgnored(replicas int) {
	w.Helper()
	w.await("the Fleet to say what it ignores", func() error {
		said := -1
		if condition := meta.FindStatusCondition(w.fleet().Status.Conditions, "ReplicasIgnored"); condition != nil {
			_, err := fmt.Sscanf(condition.Message, `spec.replicas was lowered to %d, but only FleetAutoscaler "game"`, &said)
			if err != nil {
				return fmt.Errorf("it says %q", condition.Message)
			}
		}
		return expect(said, replicas)
	})
}

func (w *world) awaitApplyAgain() {
	w.Helper()
	w.await("the Fleet to ask for its replicas again", func() error {
		condition := meta.FindStatusCondition(w.fleet().Status.Conditions, "ReplicasIgnored")
		return expect(ptr.Deref(condition, metav1.Condition{}).Reason, "ApplyAgain")
	})
}

// requireUntouched insists that the Fleet has every server that it ever had, and that no match was told to finish.
func (w *world) requireUntouched(ready, allocated int) {
	w.Helper()
	w.awaitSpecReplicas(int32(ready + allocated))
	w.awaitSettled(ready, allocated)
	w.mark(ready)
	require.Empty(w, w.history.where(func(m moment) bool { return m.status.State.Final() }))
	for _, server := range w.servers() {
		require.NotContains(w, server.Labels, "outdated")
	}
}

func TestOthersReplicasRemoveNoServerOfAnAutoscaledFleet(t *testing.T) {
	w, _ := autoscaled(t)
	exported, err := w.fleets().Get(t.Context(), "game", metav1.GetOptions{})
	require.NoError(t, err)
	require.Contains(t, exported.GetAnnotations(), "billet.dev/autoscaled")
	w.allocate(1)
	w.awaitSettled(2, 3)
	w.awaitIgnored(-1)
	generation := w.sets()[0].Generation

	// Each way states its index as the replicas.
	for replicas, state := range []func(){
		func() { require.NoError(t, w.applyFleet(t.Context(), w.manifest(0, node.SimulatedGame))) },
		func() { w.scale(1) }, // the merge patch of a client-side apply, and of a rollback by Helm 3
		func() {
			_, err := w.fleets().Patch(t.Context(), "game", types.MergePatchType, []byte(`{"spec":{"replicas":2}}`), metav1.PatchOptions{}, "scale")
			require.NoError(t, err)
		},
		func() { w.replaceFleet(w.manifest(3, node.SimulatedGame)) },
		func() { w.replaceFleet(exported) }, // with the autoscaler's own record of the time
	} {
		state()
		if replicas < 4 {
			w.awaitIgnored(replicas)
		}
		w.requireUntouched(2, 3)
		require.Equal(t, generation, w.sets()[0].Generation, "the set was resized for %d replicas", replicas)
	}
	w.await("an Event", func() error {
		var events eventsv1.EventList
		require.NoError(t, w.api.List(t.Context(), &events))
		for _, event := range events.Items {
			if event.Reason == "ReplicasIgnored" && event.Regarding.Kind == "Fleet" {
				return nil
			}
		}
		return fmt.Errorf("none of %d", len(events.Items))
	})
}

func TestAutoscalerScalesBothWaysWhileGitOpsKeepsHealing(t *testing.T) {
	w, _ := autoscaled(t)
	ctx, stop := context.WithTimeout(t.Context(), *patience)
	var healing sync.WaitGroup
	defer healing.Wait()
	defer stop()
	file := w.manifest(0, node.SimulatedGame)
	healing.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			if err := w.applyFleet(ctx, file); ctx.Err() == nil {
				assert.NoError(t, err)
			}
		}
	})
	awaitReady := func(count int) {
		w.await("the buffer", func() error {
			return expect([2]int{len(w.servers(agonesv1.StateReady)), len(w.servers())}, [2]int{count, count + 3})
		})
	}
	w.awaitIgnored(0)
	w.allocate(1)
	awaitReady(2)
	w.patch(&autoscalingv1.FleetAutoscaler{}, "game", `spec: {policy: {buffer: {bufferSize: 1}}}`)
	awaitReady(1)
	stop()
	healing.Wait()
	w.awaitSpecReplicas(4)
	w.awaitSettled(1, 3)
	assert.Len(t, w.history.births(), 5)
}

func TestReplicasAppliedWhileTheControllerIsDownRemoveNoServer(t *testing.T) {
	w, leader := autoscaled(t)
	leader.stop()
	// The autoscaler's status now dates from a time when it left the Fleet alone.
	scaler := get[autoscalingv1.FleetAutoscaler](w, "game")
	meta.FindStatusCondition(scaler.Status.Conditions, "Ready").Reason = "ScheduleInactive"
	require.NoError(t, w.api.Status().Update(t.Context(), scaler))
	w.replaceFleet(w.manifest(0, node.SimulatedGame))
	generation := w.sets()[0].Generation
	w.start()
	w.requireUntouched(2, 2)
	assert.Equal(t, generation, w.sets()[0].Generation)
}

func TestReplicasAppliedWithANewTemplateRollAtFullSize(t *testing.T) {
	w, _ := autoscaled(t)
	from := w.mark(2)
	require.NoError(t, w.applyFleet(t.Context(), w.manifest(0, "simulated-game:2")))
	w.awaitIgnored(0)
	w.awaitSettled(2, 2)
	assert.Equal(t, 2, w.images()["simulated-game:2"])
	assert.Positive(t, w.history.fewestReady(from))

	w.patch(&autoscalingv1.FleetAutoscaler{}, "game", `spec: {policy: {buffer: {bufferSize: 1}}}`)
	w.awaitSettled(1, 2)
}

func TestAutoscalerWithNoResultStillGovernsUntilItIsDeleted(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]http.HandlerFunc{
		"slow": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
		"failing":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"scale: false": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"response": {"scale": false}}`) },
	} {
		t.Run(name, func(t *testing.T) {
			hook := httptest.NewServer(answer)
			t.Cleanup(hook.Close)
			w, _, _ := running(t, 2)
			// The controller hears late of the autoscaler, as of everything.
			w.wire.lag.Store(int64(300 * time.Millisecond))
			w.createAutoscaler(`type: Webhook, webhook: {url: %q}`, hook.URL)
			w.scale(0)
			w.awaitIgnored(0)
			w.requireUntouched(2, 0)
			w.wire.lag.Store(0)

			w.scale(3)
			w.awaitSettled(3, 0)
			w.scale(2)
			w.awaitIgnored(2)
			w.requireUntouched(3, 0)

			require.NoError(t, w.api.Delete(t.Context(), get[autoscalingv1.FleetAutoscaler](w, "game")))
			w.awaitApplyAgain()
			w.requireUntouched(3, 0)
			w.scale(2)
			w.awaitSettled(2, 0)
			w.awaitIgnored(-1)
		})
	}
}

func TestScheduleGovernsOnlyWhileItIsActive(t *testing.T) {
	w, _, _ := running(t, 1)
	w.createAutoscaler(`type: Schedule, schedule: {between: {start: "2020-01-01T00:00:00Z"},
	  policy: {type: Buffer, buffer: {bufferSize: 3, maxReplicas: 9}}}`)
	w.awaitSettled(3, 0)
	w.scale(1)
	w.awaitIgnored(1)
	w.requireUntouched(3, 0)

	w.patch(&autoscalingv1.FleetAutoscaler{}, "game", `spec: {policy: {schedule: {between: {start: "2999-01-01T00:00:00Z"}}}}`)
	w.awaitApplyAgain()
	w.requireUntouched(3, 0)
	w.scale(1)
	w.awaitSettled(1, 0)
}

// Helm updates first, and deletes afterwards.
func TestReplicasAppliedJustBeforeTheAutoscalerGoesAreAskedForAgain(t *testing.T) {
	w, leader := autoscaled(t)
	require.NoError(t, w.applyFleet(t.Context(), w.manifest(3, node.SimulatedGame)))
	w.awaitSpecReplicas(4)
	require.NoError(t, w.api.DeleteAllOf(t.Context(), &autoscalingv1.FleetAutoscaler{}))
	w.awaitApplyAgain()

	leader.stop()
	w.start()
	w.allocate(1)
	w.awaitSettled(1, 3)
	w.awaitApplyAgain()

	require.NoError(t, w.applyFleet(t.Context(), w.manifest(3, node.SimulatedGame)))
	w.awaitSettled(0, 3)
	w.awaitIgnored(-1)
}
