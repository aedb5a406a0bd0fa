// Package node stands in for the scheduler and the kubelets of a pool of Nodes. It binds Pods and runs
// their containers as local processes, or simulates them, and reports statuses as a kubelet would.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/billet-project/billet/internal/sandbox/loop"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

// Options configure a Pool.
type Options struct {
	// Name starts the Nodes' names: "node", the default, gives node-1, node-2 and so on.
	Name string
	// Namespace confines the pool to one namespace's Pods, so that tests can share a cluster. Empty means all.
	Namespace string
	// Nodes is how many there are at first. Zero means 3.
	Nodes int
	// PodsPerNode is each Node's capacity. Zero means 110.
	PodsPerNode int
	// Images are the programs that containers can run, by image name without registry or tag.
	// The simulated images need no entry. Any other image fails with ErrImagePull.
	Images map[string]Program
	// LogDir gets a file for each container. Empty means a folder that Close removes.
	LogDir string
}

// Pool is a set of Nodes that share this machine's loopback address.
type Pool struct {
	options Options
	config  *rest.Config
	core    kubernetes.Interface
	dir     *scratch.Dir
	ports   ports.Pool
	games   *simulatedGames
	// writes bounds the status writes in flight, however many Pods start at once.
	writes chan struct{}

	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	created int
	nodes   map[string]*machine
	pods    map[types.UID]*pod
	reject  string
}

// Start creates the Nodes and serves Pods until Close. The context bounds only the start.
func Start(ctx context.Context, config *rest.Config, options Options) (*Pool, error) {
	options.Name = cmp.Or(options.Name, "node")
	options.PodsPerNode = cmp.Or(options.PodsPerNode, 110)
	core, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	dir, err := scratch.New()
	if err != nil {
		return nil, err
	}
	options.LogDir = cmp.Or(options.LogDir, dir.Path)
	life, stop := context.WithCancel(context.Background())
	p := &Pool{
		options: options, config: config, core: core, dir: dir, stop: stop,
		writes: make(chan struct{}, 8), nodes: map[string]*machine{}, pods: map[types.UID]*pod{},
	}
	p.games, err = newSimulatedGames(life, config, options.Namespace)
	for i := 0; err == nil && i < cmp.Or(options.Nodes, 3); i++ {
		_, err = p.AddNode(ctx)
	}
	if err == nil {
		err = p.watch(ctx, life)
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("starting the stand-in nodes: %w", err)
	}
	return p, nil
}

func (p *Pool) watch(ctx, life context.Context) error {
	pods := coreinformers.NewPodInformer(p.core, p.options.Namespace, 0, nil)
	nodes := coreinformers.NewNodeInformer(p.core, 0, nil)
	scheduler := newScheduler(p.core, pods.GetStore())
	loop.Watch(nodes, func(node *corev1.Node, gone bool) {
		if node.Labels[poolLabel] == p.options.Name {
			scheduler.observeNode(node, gone)
		}
	})
	loop.Watch(pods, func(object *corev1.Pod, gone bool) {
		scheduler.observePod(object, gone)
		p.observePod(life, object, gone)
	})
	p.running.Go(func() { nodes.RunWithContext(life) })
	p.running.Go(func() { pods.RunWithContext(life) })
	p.running.Go(func() { scheduler.queue.Run(life, 4, scheduler.schedule) })
	p.running.Go(func() { p.games.queue.Run(life, 4, p.games.callReady) })
	if !cache.WaitForCacheSync(ctx.Done(), nodes.HasSynced, pods.HasSynced) {
		return errors.Join(errors.New("Pods and Nodes could not be listed"), ctx.Err()) //nolint:staticcheck // names of kinds
	}
	return nil
}

// observePod gives each Pod that is bound here a goroutine, which lasts until the Pod is gone.
func (p *Pool) observePod(life context.Context, object *corev1.Pod, gone bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	running, known := p.pods[object.UID]
	if !known {
		machine := p.nodes[object.Spec.NodeName]
		if gone || machine == nil || finished(object) {
			return
		}
		running = newPod(life, p, machine, object)
		p.pods[object.UID] = running
		p.running.Go(running.run)
	}
	if gone {
		running.vanish()
		delete(p.pods, object.UID)
	} else if object.DeletionTimestamp != nil {
		running.deleteBy.Store(&object.DeletionTimestamp.Time)
		running.poke()
	}
}

// Close kills every container. It leaves the Nodes and Pods in the API server as they are.
func (p *Pool) Close() {
	p.stop()
	p.running.Wait()
	p.ports.Release()
	p.dir.Remove()
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
