package node

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pod is the kubelet's work on one Pod.
type pod struct {
	pool    *Pool
	machine *machine
	object  *corev1.Pod
	// ctx ends, through vanish, when the Pod or its machine is gone.
	ctx      context.Context
	vanish   context.CancelFunc
	wake     chan struct{}
	deleteBy atomic.Pointer[time.Time]
	held     atomic.Bool
	reported corev1.PodStatus

	mu         sync.Mutex
	containers []*container // in the order they start
	since      metav1.Time
	failure    string
	// ending is set once no container will start again.
	ending     bool
	remapped   map[int32]int
	kubeconfig string
}

// newPod is called with the pool locked.
func newPod(ctx context.Context, pool *Pool, machine *machine, object *corev1.Pod) *pod {
	p := &pod{pool: pool, machine: machine, object: object, wake: make(chan struct{}, 1), failure: pool.reject, remapped: map[int32]int{}}
	p.ctx, p.vanish = context.WithCancel(ctx)
	for _, spec := range object.Spec.InitContainers {
		c := &container{spec: spec, role: initial, simulated: simulated(spec) || slices.ContainsFunc(object.Spec.Containers, simulated)}
		if spec.RestartPolicy != nil && *spec.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			c.role = sidecar
		}
		p.containers = append(p.containers, c)
	}
	for _, spec := range object.Spec.Containers {
		p.containers = append(p.containers, &container{spec: spec, role: regular, simulated: simulated(spec)})
	}
	return p
}

func (p *pod) poke() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *pod) pokeAfter(wait time.Duration) { time.AfterFunc(wait, p.poke) }

func (p *pod) run() {
	defer p.cleanUp()
	for {
		if !p.machine.paused.Load() && p.sync() != nil {
			p.pokeAfter(250 * time.Millisecond)
		}
		select {
		case <-p.ctx.Done():
			return
		case <-p.wake:
		}
	}
}

func (p *pod) sync() error {
	status, over := p.advance()
	if err := p.report(status); err != nil {
		return err
	}
	if over && p.deleteBy.Load() != nil && !p.held.Load() {
		return p.pool.remove(p.ctx, p.object)
	}
	return nil
}

// advance starts and stops what is due, and reports whether every container has ended for good.
func (p *pod) advance() (status corev1.PodStatus, over bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.since.IsZero() {
		p.since = metav1.Now()
	}
	for _, c := range p.containers {
		c.reap()
	}
	p.ending = p.ending || p.failure != "" || p.deleteBy.Load() != nil || p.workIsDone()
	if !p.ending {
		p.startDue()
		return p.status(false), false
	}
	over = p.stopInOrder()
	return p.status(over), over
}

// workIsDone is true once an init container has failed for good, or every regular container has ended for good.
func (p *pod) workIsDone() bool {
	done := true
	for _, c := range p.containers {
		spent := c.spent(p.object.Spec.RestartPolicy)
		if c.role == initial && spent && !c.succeeded() {
			return true
		}
		done = done && (c.role != regular || spent)
	}
	return done
}

// startDue lets an init container finish, and a sidecar start, before anything after it starts.
func (p *pod) startDue() {
	for _, c := range p.containers {
		if c.task == nil && !c.spent(p.object.Spec.RestartPolicy) {
			p.start(c)
		}
		if !c.passed() {
			return
		}
	}
}

// stopInOrder ends the other containers together, then the sidecars from last to first.
func (p *pod) stopInOrder() (over bool) {
	over = true
	for _, c := range slices.Backward(p.containers) {
		if c.task == nil {
			continue
		}
		if over || c.role != sidecar {
			c.stop(p.grace())
		}
		over = false
	}
	return over
}

func (p *pod) grace() time.Duration {
	const least = 2 * time.Second // a kubelet gives no container less
	if by := p.deleteBy.Load(); by != nil {
		return max(time.Until(*by), least)
	}
	return max(time.Duration(*p.object.Spec.TerminationGracePeriodSeconds)*time.Second, least)
}

func (p *pod) cleanUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.containers {
		if c.task != nil {
			c.task.Kill()
		}
	}
	for _, port := range p.remapped {
		p.pool.ports.Return(port)
	}
	if p.kubeconfig != "" {
		_ = os.Remove(p.kubeconfig) // or the pool removes it
	}
}
