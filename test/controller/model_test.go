package controller_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/node"
)

var (
	modelSeed  = flag.Uint64("model.seed", 1, "first seed of the model test")
	modelSeeds = flag.Uint64("model.seeds", 2, "how many seeds the model test runs")
)

// model is what a Fleet must come to, whatever has happened to it.
type model struct {
	*world
	random *rand.Rand
	nodes  *node.Pool
	leader *replica

	replicas int
	image    string
	// matches are the servers given out whose game has not been ended on purpose.
	matches map[string]bool
	// harmed servers may still be handed out for a moment, but their matches are not expected to last.
	harmed map[string]bool
}

func TestRandomFaultsAndRestartsConverge(t *testing.T) {
	t.Parallel()
	for seed := *modelSeed; seed < *modelSeed+*modelSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w, nodes, leader := running(t, 8)
			m := &model{w, rand.New(rand.NewPCG(seed, 0)), nodes, leader, 8, node.SimulatedGame, map[string]bool{}, map[string]bool{}}
			for range 3 {
				for range 15 {
					m.step()
					time.Sleep(time.Duration(m.random.IntN(120)) * time.Millisecond) // so that faults come at every stage of repair
				}
				m.converge()
			}
		})
	}
}

func (m *model) step() {
	switch m.random.IntN(14) {
	case 0, 1:
		m.replicas = m.random.IntN(14)
		m.scale(m.replicas)
	case 2:
		m.image = fmt.Sprintf("%s:%d", node.SimulatedGame, m.random.IntN(3))
		m.rollTo(game(m.image))
	case 3, 4, 5:
		if name := m.claim(); m.harmed[name] {
			m.endMatch(name)
		} else if name != "" {
			m.matches[name] = true
		}
	case 6:
		if names := slices.Sorted(maps.Keys(m.matches)); len(names) > 0 {
			m.endMatch(names[m.random.IntN(len(names))])
		}
	case 7, 8:
		m.breakOnePod()
	case 9:
		m.replaceOneNode()
	case 10:
		m.leader.crash()
		m.leader = m.start()
	case 11:
		successor := m.start()
		m.leader.stop()
		m.leader = successor
	case 12:
		m.wire.lag.Store(int64(m.random.IntN(400)) * int64(time.Millisecond))
	case 13:
		m.wire.loseReplies.Store(1)
	}
}

func (m *model) harm(name string) {
	delete(m.matches, name)
	m.harmed[name] = true
}

func (m *model) endMatch(name string) {
	m.harm(name)
	shutdown := client.RawPatch(types.MergePatchType, []byte(`{"status":{"state":"Shutdown"}}`))
	server := &agonesv1.GameServer{ObjectMeta: metav1.ObjectMeta{Name: name}}
	require.NoError(m, client.IgnoreNotFound(m.api.Patch(m.Context(), server, shutdown)))
}

func (m *model) breakOnePod() {
	pods := slices.DeleteFunc(m.pods(), func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
	if len(pods) == 0 {
		return
	}
	pod := &pods[m.random.IntN(len(pods))]
	var victim client.Object = pod
	if m.random.IntN(2) == 0 {
		victim = &agonesv1.GameServer{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}}
	}
	m.harm(pod.Name)
	require.NoError(m, client.IgnoreNotFound(m.api.Delete(m.Context(), victim, client.GracePeriodSeconds(0))))
}

func (m *model) replaceOneNode() {
	names := m.nodes.Nodes()
	lost := names[m.random.IntN(len(names))]
	before := m.servers()
	require.NoError(m, m.nodes.DeleteNode(m.Context(), lost))
	for _, server := range slices.Concat(before, m.servers()) {
		if server.Status.NodeName == lost {
			m.harm(server.Name)
		}
	}
	_, err := m.nodes.AddNode(m.Context())
	require.NoError(m, err)
}

func (m *model) converge() {
	m.wire.lag.Store(0)
	ready := max(m.replicas-len(m.matches), 0)
	m.await("convergence", func() error {
		m.requireAllocated(slices.Collect(maps.Keys(m.matches))...)
		pods, sets := map[string]corev1.Pod{}, map[string]bool{}
		for _, pod := range m.pods() {
			pods[pod.Name] = pod
		}
		servers := m.servers()
		for _, server := range servers {
			pod, running := pods[server.Name]
			switch {
			case !running || pod.Status.Phase != corev1.PodRunning || server.DeletionTimestamp != nil:
				return fmt.Errorf("%s has no running Pod: %+v", server.Name, server.Status)
			case !m.matches[server.Name] && (server.Status.State != agonesv1.StateReady || pod.Spec.Containers[0].Image != m.image):
				return fmt.Errorf("%s runs %s and is %+v", server.Name, pod.Spec.Containers[0].Image, server.Status)
			}
			sets[server.Labels[agonesv1.GameServerSetLabel]] = true
		}
		// Only the current set may stay with no servers.
		if idle := len(m.sets()) - len(sets); idle > 1 || idle == 1 && ready > 0 {
			return fmt.Errorf("%d sets have no servers", idle)
		}
		return errors.Join(expect(len(servers), ready+len(m.matches)), expect(len(pods), len(servers)))
	})
	m.awaitSettled(ready, len(m.matches))
}
