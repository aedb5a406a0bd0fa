package node

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/billet-project/billet/internal/sandbox/loop"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// FailPod kills a Pod's containers and reports it Failed with a reason, such as Evicted or Terminated.
func (p *Pool) FailPod(ctx context.Context, namespace, name, reason string) error {
	return p.with(ctx, namespace, name, func(pod *pod) error {
		pod.failure = reason
		for _, c := range pod.containers {
			if c.task != nil {
				c.task.Kill()
			}
		}
		return nil
	})
}

// RejectPods makes every Pod bound from now on fail before it starts, with a reason such as OutOfcpu.
// The empty reason admits Pods again.
func (p *Pool) RejectPods(reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reject = reason
}

// EndContainer kills a running container and reports the given exit code. The restart policy then applies.
func (p *Pool) EndContainer(ctx context.Context, namespace, name, container string, exitCode int32) error {
	return p.with(ctx, namespace, name, func(pod *pod) error {
		for _, c := range pod.containers {
			if c.spec.Name == container && c.task != nil {
				c.forcedExit = &exitCode
				c.task.Kill()
				return nil
			}
		}
		return fmt.Errorf("no container %q is running in Pod %s/%s", container, namespace, name)
	})
}

// HoldTerminating keeps a Pod, once deleted, Terminating with its containers ended, until release is called
// or it is force-deleted. For one whose containers may still run, Pause its Node.
func (p *Pool) HoldTerminating(ctx context.Context, namespace, name string) (release func(), err error) {
	err = p.with(ctx, namespace, name, func(pod *pod) error {
		pod.held.Store(true)
		release = func() {
			pod.held.Store(false)
			pod.poke()
		}
		return nil
	})
	return release, err
}

// Addr is where a port inside a Pod, such as the SDK's 9357, really is.
func (p *Pool) Addr(ctx context.Context, namespace, name string, port int32) (addr string, err error) {
	err = p.with(ctx, namespace, name, func(pod *pod) error {
		moved, err := pod.move(port)
		addr = ports.Addr(moved)
		return err
	})
	return addr, err
}

// with waits for the Pod to exist and reach one of the Nodes, then calls change with it locked.
func (p *Pool) with(ctx context.Context, namespace, name string, change func(*pod) error) error {
	var found *pod
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		object, err := p.core.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false, loop.IgnoreGone(err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		found = p.pods[object.UID]
		return found != nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for Pod %s/%s to reach a Node: %w", namespace, name, err)
	}
	defer found.poke()
	found.mu.Lock()
	defer found.mu.Unlock()
	return change(found)
}
