package node

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/loop"
)

// Containers with these images, under any tag, have no process. Nor do the init containers of their
// Pods, the SDK sidecar among them, whatever their images.
const (
	// SimulatedIdle runs and does nothing: as a game, it never calls Ready.
	SimulatedIdle = "simulated-idle"
	// SimulatedGame makes its GameServer Ready, once that has an address.
	SimulatedGame = "simulated-game"
	// SimulatedCrash exits with status 1 as soon as it has started.
	SimulatedCrash = "simulated-crash"
)

func simulated(spec corev1.Container) bool {
	name := imageName(spec.Image)
	return name == SimulatedIdle || name == SimulatedGame || name == SimulatedCrash
}

func (p *pod) simulate(c *container) task {
	task := &simulation{done: make(chan struct{})}
	switch {
	case imageName(c.spec.Image) == SimulatedCrash:
		task.exit(1)
	case imageName(c.spec.Image) == SimulatedGame:
		p.pool.games.play(cache.MetaObjectToName(p.object), task)
	case c.role == initial:
		task.exit(0)
	}
	return task
}

type simulation struct {
	once sync.Once
	done chan struct{}
	code int
}

func (s *simulation) exit(code int) {
	s.once.Do(func() {
		s.code = code
		close(s.done)
	})
}

func (s *simulation) Done() <-chan struct{} { return s.done }
func (s *simulation) ExitCode() int         { return s.code }
func (s *simulation) Terminate()            { s.exit(0) }
func (s *simulation) Kill()                 { s.exit(137) }

func (s *simulation) Ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// simulatedGames plays every simulated game and its sidecar, over one watch that starts with the first.
type simulatedGames struct {
	servers dynamic.NamespaceableResourceInterface
	cached  cache.Store
	watch   func()
	queue   loop.Queue[cache.ObjectName]

	mu      sync.Mutex
	playing map[cache.ObjectName]*simulation
}

func newSimulatedGames(ctx context.Context, config *rest.Config, namespace string) (*simulatedGames, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	resource := agonesv1.GroupVersion.WithResource("gameservers")
	informer := dynamicinformer.NewFilteredDynamicInformer(client, resource, namespace, 0, nil, nil).Informer()
	g := &simulatedGames{
		servers: client.Resource(resource), cached: informer.GetStore(), queue: loop.NewQueue[cache.ObjectName](),
		watch:   sync.OnceFunc(func() { go informer.RunWithContext(ctx) }),
		playing: map[cache.ObjectName]*simulation{},
	}
	loop.Watch(informer, func(server *unstructured.Unstructured, _ bool) { g.queue.Add(cache.MetaObjectToName(server)) })
	return g, nil
}

func (g *simulatedGames) play(name cache.ObjectName, game *simulation) {
	g.watch()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.playing[name] = game
	g.queue.Add(name)
}

func (g *simulatedGames) running(name cache.ObjectName) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if game := g.playing[name]; game != nil && !game.Ended() {
		return true
	}
	delete(g.playing, name)
	return false
}

func (g *simulatedGames) callReady(ctx context.Context, name cache.ObjectName) error {
	object, exists, _ := g.cached.GetByKey(name.String())
	if !g.running(name) || !exists {
		return nil
	}
	server := object.(*unstructured.Unstructured)
	if state, _, _ := unstructured.NestedString(server.Object, "status", "state"); agonesv1.State(state) != agonesv1.StateScheduled {
		return nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"state":%q,"reason":null,"message":null}}`,
		server.GetResourceVersion(), agonesv1.StateReady)
	_, err := g.servers.Namespace(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return loop.IgnoreGone(err)
}
