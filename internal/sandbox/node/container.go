package node

import (
	"crypto/rand"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type role int

const (
	initial role = iota
	sidecar
	regular
)

// task is one run of a container: a process, or its simulation.
type task interface {
	Done() <-chan struct{}
	Ended() bool
	ExitCode() int
	Terminate()
	Kill()
}

type container struct {
	spec      corev1.Container
	role      role
	simulated bool

	task     task // nil unless running
	id       string
	runs     int32
	since    metav1.Time
	stopping bool
	// forcedExit replaces the running task's own exit code.
	forcedExit *int32
	// ended is the latest run to have ended.
	ended     *corev1.ContainerStateTerminated
	waiting   *corev1.ContainerStateWaiting
	notBefore time.Time
}

// startError carries the reason that a kubelet would report.
type startError struct {
	reason string
	error
}

func (c *container) succeeded() bool { return c.task == nil && c.ended != nil && c.ended.ExitCode == 0 }

// passed reports whether the containers after this one may start.
func (c *container) passed() bool {
	return c.role == regular || c.role == sidecar && c.runs > 0 || c.succeeded()
}

// spent reports whether the container has ended and will not restart.
func (c *container) spent(policy corev1.RestartPolicy) bool {
	if c.task != nil || c.ended == nil || c.role == sidecar {
		return false
	}
	return policy == corev1.RestartPolicyNever || c.succeeded() && (policy == corev1.RestartPolicyOnFailure || c.role == initial)
}

func (c *container) reap() {
	if c.task == nil || !c.task.Ended() {
		return
	}
	c.ended = &corev1.ContainerStateTerminated{
		ExitCode: int32(c.task.ExitCode()), Reason: "Completed", ContainerID: c.id, StartedAt: c.since, FinishedAt: metav1.Now(),
	}
	if c.forcedExit != nil {
		c.ended.ExitCode = *c.forcedExit
	}
	if c.ended.ExitCode != 0 {
		c.ended.Reason = "Error"
	}
	c.task, c.forcedExit, c.stopping = nil, nil, false
	// The first restart is immediate, as with a kubelet. Later ones back off in seconds, not minutes.
	c.notBefore = time.Now().Add(time.Duration(min(c.runs-1, 10)) * time.Second)
}

func (c *container) stop(grace time.Duration) {
	if !c.stopping {
		c.stopping = true
		c.task.Terminate()
		time.AfterFunc(grace, c.task.Kill)
	}
}

func (p *pod) start(c *container) {
	if wait := time.Until(c.notBefore); wait > 0 {
		if c.waiting == nil {
			c.waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off restarting failed container"}
		}
		p.pokeAfter(wait)
		return
	}
	task, err := p.launch(c)
	if err != nil {
		failure := startError{reason: "CreateContainerError"}
		errors.As(err, &failure)
		c.waiting = &corev1.ContainerStateWaiting{Reason: failure.reason, Message: err.Error()}
		c.notBefore = time.Now().Add(time.Second)
		p.pokeAfter(time.Second)
		return
	}
	c.task, c.waiting, c.since, c.id = task, nil, metav1.Now(), "sandbox://"+rand.Text()
	c.runs++
	go func() {
		<-task.Done()
		p.poke()
	}()
}
