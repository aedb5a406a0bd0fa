package controller_test

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/controller"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// world is one test's namespace. Its Fleet, if it has one, is named "game".
type world struct {
	testing.TB
	cluster   *sandbox.Cluster
	api       client.Client
	namespace string
	// options are those of the controllers started from now on.
	options controller.Options
	wire    wire
	log     logBuffer
	history history
	pool    func() *cluster.Pool
}

var (
	grantRole sync.Once
	patience  = flag.Duration("patience", 2*time.Minute, "how long to wait for any one thing")
)

func newWorld(t testing.TB) *world {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	shared := sandboxtest.Cluster(t)
	grantRole.Do(func() { require.NoError(t, shared.Apply(t.Context(), []byte(role))) })
	return newWorldIn(t, shared)
}

// newWorldIn needs a cluster that has the role.
func newWorldIn(t testing.TB, in *sandbox.Cluster) *world {
	w := &world{TB: t, cluster: in, options: controller.DefaultOptions(), wire: wire{writes: map[string]int{}}}
	w.namespace = sandboxtest.Namespace(t, w.cluster)
	w.api = client.NewNamespacedClient(w.cluster.Client, w.namespace)
	w.options.Namespace, w.options.Namespaces = w.namespace, []string{w.namespace}
	w.options.Sidecar.Image = "billet-sidecar"
	w.options.ErrorHold, w.options.MaxBackoff = 2*time.Second, 2*time.Second
	w.pool = sync.OnceValue(w.startPool)
	w.history.follow(w)
	t.Cleanup(func() {
		if t.Failed() {
			log := w.log.String()
			t.Log("the controller's log ends:\n" + log[max(len(log)-4000, 0):])
		}
	})
	return w
}

func (w *world) nodes(options node.Options) *node.Pool {
	return sandboxtest.Nodes(w, w.cluster, w.namespace, options)
}

// running is a world with Nodes, a controller and a Fleet that is Ready.
func running(t testing.TB, replicas int) (*world, *node.Pool, *replica) {
	w := newWorld(t)
	nodes, leader := w.nodes(node.Options{}), w.start()
	w.createFleet(replicas, game(node.SimulatedGame))
	w.awaitSettled(replicas, 0)
	return w, nodes, leader
}

// game is the spec of a server with one dynamic port.
func game(image string) string {
	return fmt.Sprintf(`{ports: [{name: default, containerPort: 7654}], template: {spec: {containers: [{name: game, image: %q}]}}}`, image)
}

func (w *world) create(manifest string, args ...any) *unstructured.Unstructured {
	w.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(w, yaml.Unmarshal(fmt.Appendf(nil, manifest, args...), object))
	require.NoError(w, w.api.Create(w.Context(), object))
	return object
}

func (w *world) createFleet(replicas int, server string) *unstructured.Unstructured {
	w.Helper()
	return w.create(`{apiVersion: agones.dev/v1, kind: Fleet, metadata: {name: game},
	  spec: {replicas: %d, template: {spec: %s}}}`, replicas, server)
}

func (w *world) createServer(name, spec string) {
	w.Helper()
	w.create(`{apiVersion: agones.dev/v1, kind: GameServer, metadata: {name: %s}, spec: %s}`, name, spec)
}

func (w *world) patch(object client.Object, name, patch string, args ...any) {
	w.Helper()
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, patch, args...))
	require.NoError(w, err)
	object.SetName(name)
	require.NoError(w, w.api.Patch(w.Context(), object, client.RawPatch(types.MergePatchType, text)))
}

func (w *world) scale(replicas int) {
	w.patch(&agonesv1.Fleet{}, "game", `spec: {replicas: %d}`, replicas)
}

func (w *world) rollTo(server string) {
	w.patch(&agonesv1.Fleet{}, "game", `spec: {template: {spec: %s}}`, server)
}

func (w *world) setState(name string, state agonesv1.State) {
	w.patch(&agonesv1.GameServer{}, name, `status: {state: %s}`, state)
}

func get[T any, P interface {
	*T
	client.Object
}](w *world, name string) P {
	w.Helper()
	object := P(new(T))
	require.NoError(w, w.api.Get(w.Context(), client.ObjectKey{Name: name}, object))
	return object
}

func (w *world) fleet() *agonesv1.Fleet { return get[agonesv1.Fleet](w, "game") }

func (w *world) server(name string) *agonesv1.GameServer { return get[agonesv1.GameServer](w, name) }

func (w *world) pod(name string) *corev1.Pod { return get[corev1.Pod](w, name) }

// servers lists the servers in the given states, or all.
func (w *world) servers(states ...agonesv1.State) []agonesv1.GameServer {
	var list agonesv1.GameServerList
	require.NoError(w, w.api.List(w.Context(), &list))
	return slices.DeleteFunc(list.Items, func(s agonesv1.GameServer) bool {
		return len(states) > 0 && !slices.Contains(states, s.Status.State)
	})
}

func (w *world) sets() []agonesv1.GameServerSet {
	var list agonesv1.GameServerSetList
	require.NoError(w, w.api.List(w.Context(), &list))
	return list.Items
}

func (w *world) pods() []corev1.Pod {
	var list corev1.PodList
	require.NoError(w, w.api.List(w.Context(), &list))
	return list.Items
}

func (w *world) await(what string, check func() error) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), *patience)
	defer cancel()
	require.NoError(w, sandbox.Await(ctx, what, func(context.Context) error { return check() }))
}

func expect[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %+v, want %+v", got, want)
	}
	return nil
}

// awaitSettled waits until exactly these servers exist, and the Fleet says so.
func (w *world) awaitSettled(ready, allocated int) {
	w.Helper()
	type counts struct{ all, ready, allocated int }
	want := counts{ready + allocated, ready, allocated}
	w.await("the Fleet to settle", func() error {
		fleet := w.fleet()
		status := fleet.Status
		if status.ObservedGeneration != fleet.Generation || !meta.IsStatusConditionTrue(status.Conditions, "Ready") {
			return fmt.Errorf("its status is %+v", status)
		}
		if err := expect(counts{int(status.Replicas), int(status.ReadyReplicas), int(status.AllocatedReplicas)}, want); err != nil {
			return err
		}
		var actual counts
		for _, server := range w.servers() {
			actual.all++
			switch server.Status.State {
			case agonesv1.StateReady:
				actual.ready++
			case agonesv1.StateAllocated:
				actual.allocated++
			}
		}
		return expect(actual, want)
	})
}

// awaitReason waits for the Fleet's Ready condition to give one of the reasons, and returns its message.
func (w *world) awaitReason(reasons ...string) (message string) {
	w.Helper()
	w.await(fmt.Sprint("the Fleet to say ", reasons), func() error {
		ready := meta.FindStatusCondition(w.fleet().Status.Conditions, "Ready")
		if ready == nil || ready.Status != metav1.ConditionFalse || !slices.Contains(reasons, ready.Reason) {
			return fmt.Errorf("its condition is %+v", ready)
		}
		message = ready.Message
		return nil
	})
	return message
}

func (w *world) awaitState(name string, state agonesv1.State) (server *agonesv1.GameServer) {
	w.Helper()
	w.await(fmt.Sprintf("%s to be %s", name, state), func() error {
		server = w.server(name)
		if server.Status.State != state {
			return fmt.Errorf("its status is %+v", server.Status)
		}
		return nil
	})
	return server
}

func (w *world) awaitGone(object client.Object, name string) {
	w.Helper()
	w.await(name+" to go", func() error {
		if err := w.api.Get(w.Context(), client.ObjectKey{Name: name}, object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("it is still there (%w)", err)
		}
		return nil
	})
}

func (w *world) requireAllocated(names ...string) {
	w.Helper()
	allocated := map[string]bool{}
	for _, server := range w.servers(agonesv1.StateAllocated) {
		allocated[server.Name] = server.DeletionTimestamp == nil
	}
	for _, name := range names {
		require.True(w, allocated[name], "the match on %s was ended: %+v", name, w.history.of(name))
	}
}

func (w *world) startPool() *cluster.Pool {
	pool, err := cluster.New(cluster.Options{Config: w.cluster.Config, Namespaces: []string{w.namespace}})
	require.NoError(w, err)
	var run sync.WaitGroup
	run.Go(func() { _ = pool.Run(w.Context()) }) // a failure shows as a pool that never syncs
	w.Cleanup(run.Wait)
	select {
	case <-pool.Synced():
	case <-time.After(time.Minute):
		w.Fatal("the allocator's pool did not sync")
	}
	return pool
}

var inFleet = []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: "game"}}}

// claim asks the allocator's pool for one of the Fleet's servers, and returns its name or "".
func (w *world) claim() string {
	now := time.Now()
	return w.pool().Claim(w.Context(), &peerv1.ClaimRequest{
		Allocation: &allocation.AllocationRequest{Namespace: w.namespace, GameServerSelectors: inFleet},
		Attempt:    []byte(rand.Text()[:16]),
		Sender:     "test",
		SentAt:     now.UnixMilli(),
		ExpiresAt:  now.Add(30 * time.Second).UnixMilli(),
	}).GetServer().GetGameServerName()
}

func (w *world) allocate(count int) (names []string) {
	w.Helper()
	w.await("servers to allocate", func() error {
		for len(names) < count {
			name := w.claim()
			if name == "" {
				return fmt.Errorf("got only %d", len(names))
			}
			names = append(names, name)
		}
		return nil
	})
	return names
}

// awaitNoneOffered waits until the allocator has noticed, and then insists that it hands nothing out.
func (w *world) awaitNoneOffered() {
	w.Helper()
	w.await("the allocator to offer nothing", func() error {
		answer, err := w.pool().Check(w.Context(), &peerv1.CheckRequest{Namespace: w.namespace, Selectors: inFleet})
		require.NoError(w, err)
		return expect(answer.GetMatches(), false)
	})
	require.Empty(w, w.claim())
}

// spareNamespace is for what must outlive the world's own.
func (w *world) spareNamespace() string { return sandboxtest.Namespace(w, w.cluster) }
