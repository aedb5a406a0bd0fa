package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// addHosted creates a Ready server "a" with a Pod, on a Node named after the namespace.
func (f *fixture) addHosted() {
	_, err := f.client.CoreV1().Nodes().Create(f.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	require.NoError(f, err)
	_, err = f.client.CoreV1().Pods(f.namespace).Create(f.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "a", Labels: map[string]string{agonesv1.RoleLabel: agonesv1.RoleGameServer},
			Annotations: map[string]string{agonesv1.ContainerAnnotation: "game"},
		},
		Spec: corev1.PodSpec{NodeName: f.namespace, Containers: []corev1.Container{{Name: "game", Image: "game"}, {Name: "logs", Image: "logs"}}},
	}, metav1.CreateOptions{})
	require.NoError(f, err)
	f.add("a", func(s *agonesv1.GameServer) { s.Annotations, s.Status.NodeName = nil, f.namespace })
}

func (f *fixture) setNodeReady(status string) error {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status)
	_, err := f.client.CoreV1().Nodes().PatchStatus(f.Context(), f.namespace, patch)
	return err
}

func podStatus(status string) func(*fixture) error {
	return func(f *fixture) error {
		patch := []byte(`{"status":` + status + `}`)
		_, err := f.client.CoreV1().Pods(f.namespace).Patch(f.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}
}

func deletePod(grace int64) func(*fixture) error {
	return func(f *fixture) error {
		return f.client.CoreV1().Pods(f.namespace).Delete(f.Context(), "a", metav1.DeleteOptions{GracePeriodSeconds: &grace})
	}
}

// offered counts the servers in the summary, and checks that choosing agrees.
func (r *replica) offered() (servers int) {
	for _, offer := range r.Capacity(r.f.namespace).GetOffers() {
		servers += int(offer.GetServers())
	}
	check, err := r.Check(r.f.Context(), &peerv1.CheckRequest{
		Namespace: r.f.namespace, Selectors: []*allocation.GameServerSelector{{}, {GameServerState: allocation.GameServerSelector_ALLOCATED}},
	})
	require.NoError(r.f, err)
	require.Equal(r.f, servers > 0, check.GetMatches())
	return servers
}

func TestWhatIsOffered(t *testing.T) {
	const ended = `{"terminated":{"exitCode":1}}`
	container := func(name, state, last string) func(*fixture) error {
		return podStatus(fmt.Sprintf(`{"containerStatuses":[{"name":%q,"state":%s,"lastState":%s}]}`, name, state, last))
	}
	readyIn := func(id string) func(*fixture) error {
		return func(f *fixture) error {
			f.patch("a", fmt.Sprintf(`{"metadata":{"annotations":{"agones.dev/ready-container-id":%q}}}`, id))
			return podStatus(`{"containerStatuses":[{"name":"game","containerID":"c://2","state":{"running":{}},"lastState":` + ended + `}]}`)(f)
		}
	}
	for name, tc := range map[string]struct {
		change  func(*fixture) error
		offered int
	}{
		"the Node is not ready": {func(f *fixture) error { return f.setNodeReady("Unknown") }, 0},
		"the Node is gone": {func(f *fixture) error {
			return f.client.CoreV1().Nodes().Delete(f.Context(), f.namespace, metav1.DeleteOptions{})
		}, 0},
		"the Pod is gone":               {deletePod(0), 0},
		"the Pod is terminating":        {deletePod(600), 0},
		"the Pod has finished":          {podStatus(`{"phase":"Failed"}`), 0},
		"the game has ended":            {container("game", ended, `{}`), 0},
		"the game waits to restart":     {container("game", `{"waiting":{}}`, ended), 0},
		"the game runs after a restart": {container("game", `{"running":{}}`, ended), 1},
		"the game restarted in a Pod that is to run it once": {func(f *fixture) error {
			mark := []byte(`{"metadata":{"annotations":{"billet.dev/version":"0.1.0"}}}`)
			_, err := f.client.CoreV1().Pods(f.namespace).Patch(f.Context(), "a", types.MergePatchType, mark, metav1.PatchOptions{})
			return errors.Join(err, container("game", `{"running":{}}`, ended)(f))
		}, 0},
		"Agones saw it Ready after its restart":  {readyIn("c://2"), 1},
		"Agones saw it Ready before its restart": {readyIn("c://1"), 0},
		"another container has ended":            {container("logs", ended, `{}`), 1},
		"the server is Reserved":                 {func(f *fixture) error { f.patch("a", `{"status":{"state":"Reserved"}}`); return nil }, 0},
		"the game allocated itself, and waits for an address": {func(f *fixture) error {
			f.patch("a", `{"status":{"state":"Allocated","address":"","reason":"InvalidNodeAddress"}}`)
			return nil
		}, 0},
		"the server is being deleted": {func(f *fixture) error {
			f.patch("a", `{"metadata":{"finalizers":["agones.dev/controller"]}}`)
			f.delete("a")
			return nil
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.addHosted()
			r := f.start()
			require.Equal(t, 1, r.offered())
			require.NoError(t, tc.change(f))
			r.catchUp()
			require.Equal(t, tc.offered, r.offered())
		})
	}
}

func TestServersComeBackWithTheirNode(t *testing.T) {
	f := fixtureIn(t, sandboxtest.Cluster(t)) // not in parallel: a pool of all namespaces would report the others' gauges too
	f.addHosted()
	require.NoError(t, f.setNodeReady("False"))
	r := f.startWith(cluster.Options{})
	f.requireOutcome(billetv1.Outcome_FULL, r.claim())
	require.NoError(t, f.setNodeReady("True"))
	r.catchUp()
	f.requireServer("a", r.claim())
	f.requireOutcome(billetv1.Outcome_FULL, r.claim(func(r *peerv1.ClaimRequest) { r.Allocation.Namespace = "" }))
}

func TestAnExpiredWatchIsRepairedByListing(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start()
	r.freezeWatch()
	f.delete("a")
	f.patch("b", `{"status":{"state":"Reserved"}}`)
	f.with("c")
	r.expireWatch()
	r.catchUp()
	require.Equal(t, 1, r.offered())
	f.requireServer("c", r.claim())
}

func TestCatchUpWaitsForTheWatchAndSharesWork(t *testing.T) {
	f := newFixture(t)
	r := f.start()
	thaw := r.freezeWatch()
	f.with("a")
	lists := r.lists.Load()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 {
		require.ErrorIs(t, r.CatchUp(gone, f.namespace), context.Canceled)
	}
	thaw()
	r.catchUp()
	require.Equal(t, 1, r.offered())
	require.LessOrEqual(t, r.lists.Load()-lists, int64(6), "at most three rounds of two lists")
}

func TestProbe(t *testing.T) {
	f := newFixture(t)
	r, probe := f.start(), &peerv1.CheckRequest{Namespace: f.namespace, Probe: true}
	lists := r.lists.Load()
	_, err := r.Check(t.Context(), probe)
	require.NoError(t, err)
	require.Equal(t, lists+1, r.lists.Load())
	past, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	_, err = r.Check(past, probe)
	require.ErrorContains(t, err, "failed a probe")
}

func TestGauges(t *testing.T) {
	f := newFixture(t).with("ready", "spare")
	f.add("no-pod", func(s *agonesv1.GameServer) { s.Annotations = nil })
	f.add("forgotten", state(agonesv1.StateAllocated), func(s *agonesv1.GameServer) {
		s.Annotations[agonesv1.LastAllocatedAnnotation] = time.Now().Add(-7 * time.Hour).Format(time.RFC3339Nano)
	})
	f.requireServer("ready", f.start().claim())
	require.EqualValues(t, 1, f.measured("billet_pool_long_allocated_servers", "namespace", f.namespace))
	for labels, want := range map[[2]string]int64{{"Ready", "true"}: 1, {"Ready", "false"}: 1, {"Allocated", "true"}: 2} {
		require.Equal(t, want, f.measured("billet_pool_servers", "namespace", f.namespace, "state", labels[0], "offered", labels[1]), labels)
	}
}

func TestAMalformedServerFailsAlone(t *testing.T) {
	f := newFixture(t)
	f.add("in-list", room(garbled))
	f.add("listed-next")
	r := f.start()
	f.add("in-watch", room(garbled))
	f.add("watched-next")
	r.catchUp()
	require.Equal(t, 2, r.offered())

	f.patch("in-list", `{"status":{"counters":null}}`)
	r.catchUp()
	f.requireServer("in-list", r.claim())
}
