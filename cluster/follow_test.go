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
func (y *yard) addHosted() {
	_, err := y.kube.CoreV1().Nodes().Create(y.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: y.namespace},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	require.NoError(y, err)
	_, err = y.kube.CoreV1().Pods(y.namespace).Create(y.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: "a", Labels: map[string]string{agonesv1.RoleLabel: agonesv1.RoleGameServer}, Annotations: map[string]string{agonesv1.ContainerAnnotation: "game"},
		},
		Spec: corev1.PodSpec{NodeName: y.namespace, Containers: []corev1.Container{{Name: "game", Image: "game"}, {Name: "logs", Image: "logs"}}},
	}, metav1.CreateOptions{})
	require.NoError(y, err)
	y.add("a", func(s *agonesv1.GameServer) { s.Annotations, s.Status.NodeName = nil, y.namespace })
}

func (y *yard) setNodeReady(status string) error {
	_, err := y.kube.CoreV1().Nodes().PatchStatus(y.Context(), y.namespace, fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status))
	return err
}

func podStatus(status string) func(*yard) error {
	return func(y *yard) error {
		_, err := y.kube.CoreV1().Pods(y.namespace).Patch(y.Context(), "a", types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status")
		return err
	}
}

func deletePod(grace int64) func(*yard) error {
	return func(y *yard) error {
		return y.kube.CoreV1().Pods(y.namespace).Delete(y.Context(), "a", metav1.DeleteOptions{GracePeriodSeconds: &grace})
	}
}

// offered counts the servers in the summary, and checks that choosing agrees.
func (r *replica) offered() (servers int) {
	for _, offer := range r.Capacity(r.y.namespace).GetOffers() {
		servers += int(offer.GetServers())
	}
	check, err := r.Check(r.y.Context(), &peerv1.CheckRequest{
		Namespace: r.y.namespace, Selectors: []*allocation.GameServerSelector{{}, {GameServerState: allocation.GameServerSelector_ALLOCATED}},
	})
	require.NoError(r.y, err)
	require.Equal(r.y, servers > 0, check.GetMatches())
	return servers
}

func TestWhatIsOffered(t *testing.T) {
	const ended = `{"terminated":{"exitCode":1}}`
	container := func(name, state, last string) func(*yard) error {
		return podStatus(fmt.Sprintf(`{"containerStatuses":[{"name":%q,"state":%s,"lastState":%s}]}`, name, state, last))
	}
	readyIn := func(id string) func(*yard) error {
		return func(y *yard) error {
			y.patch("a", fmt.Sprintf(`{"metadata":{"annotations":{"agones.dev/ready-container-id":%q}}}`, id))
			return podStatus(`{"containerStatuses":[{"name":"game","containerID":"c://2","state":{"running":{}},"lastState":` + ended + `}]}`)(y)
		}
	}
	for name, tc := range map[string]struct {
		change  func(*yard) error
		offered int
	}{
		"the Node is not ready": {func(y *yard) error { return y.setNodeReady("Unknown") }, 0},
		"the Node is gone": {func(y *yard) error {
			return y.kube.CoreV1().Nodes().Delete(y.Context(), y.namespace, metav1.DeleteOptions{})
		}, 0},
		"the Pod is gone":               {deletePod(0), 0},
		"the Pod is terminating":        {deletePod(600), 0},
		"the Pod has finished":          {podStatus(`{"phase":"Failed"}`), 0},
		"the game has ended":            {container("game", ended, `{}`), 0},
		"the game waits to restart":     {container("game", `{"waiting":{}}`, ended), 0},
		"the game runs after a restart": {container("game", `{"running":{}}`, ended), 1},
		"the game restarted in a Pod that is to run it once": {func(y *yard) error {
			mark := []byte(`{"metadata":{"annotations":{"billet.dev/version":"0.1.0"}}}`)
			_, err := y.kube.CoreV1().Pods(y.namespace).Patch(y.Context(), "a", types.MergePatchType, mark, metav1.PatchOptions{})
			return errors.Join(err, container("game", `{"running":{}}`, ended)(y))
		}, 0},
		"Agones saw it Ready after its restart":  {readyIn("c://2"), 1},
		"Agones saw it Ready before its restart": {readyIn("c://1"), 0},
		"another container has ended":            {container("logs", ended, `{}`), 1},
		"the server is Reserved":                 {func(y *yard) error { y.patch("a", `{"status":{"state":"Reserved"}}`); return nil }, 0},
		"the server is being deleted": {func(y *yard) error {
			y.patch("a", `{"metadata":{"finalizers":["agones.dev/controller"]}}`)
			y.delete("a")
			return nil
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			y := newYard(t)
			y.addHosted()
			r := y.start()
			require.Equal(t, 1, r.offered())
			require.NoError(t, tc.change(y))
			r.catchUp()
			require.Equal(t, tc.offered, r.offered())
		})
	}
}

func TestServersComeBackWithTheirNode(t *testing.T) {
	y := yardIn(t, sandboxtest.Cluster(t)) // not in parallel: a pool of all namespaces would report the others' gauges too
	y.addHosted()
	require.NoError(t, y.setNodeReady("False"))
	r := y.startWith(cluster.Options{})
	y.requireOutcome(billetv1.Outcome_FULL, r.claim())
	require.NoError(t, y.setNodeReady("True"))
	r.catchUp()
	y.requireServer("a", r.claim())
	y.requireOutcome(billetv1.Outcome_FULL, r.claim(func(r *peerv1.ClaimRequest) { r.Allocation.Namespace = "" }))
}

func TestAnExpiredWatchIsRepairedByListing(t *testing.T) {
	y := newYard(t).with("a", "b")
	r := y.start()
	r.freezeWatch()
	y.delete("a")
	y.patch("b", `{"status":{"state":"Reserved"}}`)
	y.with("c")
	r.expireWatch()
	r.catchUp()
	require.Equal(t, 1, r.offered())
	y.requireServer("c", r.claim())
}

func TestCatchUpWaitsForTheWatchAndSharesWork(t *testing.T) {
	y := newYard(t)
	r := y.start()
	thaw := r.freezeWatch()
	y.with("a")
	lists := r.lists.Load()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 {
		require.ErrorIs(t, r.CatchUp(gone, y.namespace), context.Canceled)
	}
	thaw()
	r.catchUp()
	require.Equal(t, 1, r.offered())
	require.LessOrEqual(t, r.lists.Load()-lists, int64(6), "at most three rounds of two lists")
}

func TestProbe(t *testing.T) {
	y := newYard(t)
	r, probe := y.start(), &peerv1.CheckRequest{Namespace: y.namespace, Probe: true}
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
	y := newYard(t).with("ready", "spare")
	y.add("no-pod", func(s *agonesv1.GameServer) { s.Annotations = nil })
	y.add("forgotten", state(agonesv1.StateAllocated), func(s *agonesv1.GameServer) {
		s.Annotations[agonesv1.LastAllocatedAnnotation] = time.Now().Add(-7 * time.Hour).Format(time.RFC3339Nano)
	})
	y.requireServer("ready", y.start().claim())
	require.EqualValues(t, 1, y.measured("billet_pool_long_allocated_servers", "namespace", y.namespace))
	for labels, want := range map[[2]string]int64{{"Ready", "true"}: 1, {"Ready", "false"}: 1, {"Allocated", "true"}: 2} {
		require.Equal(t, want, y.measured("billet_pool_servers", "namespace", y.namespace, "state", labels[0], "offered", labels[1]), labels)
	}
}

func TestAMalformedServerFailsAlone(t *testing.T) {
	y := newYard(t)
	y.add("in-list", room(garbled))
	y.add("listed-next")
	r := y.start()
	y.add("in-watch", room(garbled))
	y.add("watched-next")
	r.catchUp()
	require.Equal(t, 2, r.offered())

	y.patch("in-list", `{"status":{"counters":null}}`)
	r.catchUp()
	y.requireServer("in-list", r.claim())
}
