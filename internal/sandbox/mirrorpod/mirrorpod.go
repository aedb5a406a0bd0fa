// Package mirrorpod shows local processes in a cluster, as a kubelet shows its static Pods. The objects report each process's
// arguments, readiness and log. Editing them changes nothing.
package mirrorpod

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const reportEvery = 500 * time.Millisecond

// Process is one replica.
type Process struct {
	Args []string
	// Log is the path of its output.
	Log   string
	Ready func() bool
}

// Deployment is the replicas of one program.
type Deployment struct {
	Name, Container string
	Replicas        []Process
}

// Options configure Start.
type Options struct {
	// Node names a new Node for the Pods. It serves their logs on Port.
	Node string
	Port int
	// Account is the service account, in Namespace, that the processes use.
	Namespace, Account string
	Deployments        []Deployment
}

type mirror struct {
	Options
	core  kubernetes.Interface
	since metav1.Time
	// reported is the readiness that was last written, by Deployment.
	reported map[string][]bool
}

// Start creates the objects, and keeps their status true until stop is called. The context bounds only the start.
func Start(ctx context.Context, core kubernetes.Interface, options Options) (stop func(), err error) {
	m := &mirror{Options: options, core: core, since: metav1.Now(), reported: map[string][]bool{}}
	stopServing, err := m.serveLogs()
	if err != nil {
		return nil, err
	}
	if err = m.create(ctx); err == nil {
		err = m.report(ctx)
	}
	if err != nil {
		stopServing()
		return nil, fmt.Errorf("showing the processes as Pods: %w", err)
	}
	life, cancel := context.WithCancel(context.Background())
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for {
			select {
			case <-life.Done():
				return
			case <-time.After(reportEvery):
				_ = m.report(life) // the next turn tries again
			}
		}
	})
	return func() {
		cancel()
		reporting.Wait()
		stopServing()
	}, nil
}

func (d Deployment) podName(replica int) string { return fmt.Sprintf("%s-%d", d.Name, replica) }

func (m *mirror) create(ctx context.Context) error {
	if _, err := m.core.CoreV1().Nodes().Create(ctx, m.node(), metav1.CreateOptions{}); err != nil {
		return err
	}
	for _, d := range m.Deployments {
		labels := map[string]string{"app.kubernetes.io/name": d.Name}
		_, err := m.core.AppsV1().Deployments(m.Namespace).Create(ctx, &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: d.Name},
			Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(len(d.Replicas))), Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: m.podSpec(d, 0)},
			},
		}, metav1.CreateOptions{})
		for i := 0; err == nil && i < len(d.Replicas); i++ {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: d.podName(i), Labels: labels}, Spec: m.podSpec(d, i)}
			_, err = m.core.CoreV1().Pods(m.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mirror) podSpec(d Deployment, replica int) corev1.PodSpec {
	return corev1.PodSpec{
		NodeName: m.Node, ServiceAccountName: m.Account,
		Containers: []corev1.Container{{Name: d.Container, Image: "local-process", Args: d.Replicas[replica].Args}},
	}
}

func (m *mirror) report(ctx context.Context) error {
	for _, d := range m.Deployments {
		var ready []bool
		for _, process := range d.Replicas {
			ready = append(ready, process.Ready())
		}
		if slices.Equal(ready, m.reported[d.Name]) {
			continue
		}
		delete(m.reported, d.Name) // a failure below may leave some of it written
		if err := m.reportDeployment(ctx, d, ready); err != nil {
			return err
		}
		m.reported[d.Name] = ready
	}
	return nil
}

func (m *mirror) reportDeployment(ctx context.Context, d Deployment, ready []bool) error {
	total, up := int32(len(ready)), int32(0)
	for i := range ready {
		condition := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse}
		if ready[i] {
			condition.Status = corev1.ConditionTrue
			up++
		}
		pods := m.core.CoreV1().Pods(m.Namespace)
		pod, err := pods.Get(ctx, d.podName(i), metav1.GetOptions{})
		if err != nil {
			return err
		}
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{condition}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
			Name: d.Container, Ready: ready[i], State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: m.since}},
		}}
		if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	deployments := m.core.AppsV1().Deployments(m.Namespace)
	deployment, err := deployments.Get(ctx, d.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	deployment.Status = appsv1.DeploymentStatus{
		ObservedGeneration: deployment.Generation, Replicas: total, UpdatedReplicas: total,
		ReadyReplicas: up, AvailableReplicas: up, UnavailableReplicas: total - up,
	}
	_, err = deployments.UpdateStatus(ctx, deployment, metav1.UpdateOptions{})
	return err
}
