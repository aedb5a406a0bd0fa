package kubeclient

import (
	"context"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Pods lists a component's Pods.
func (c *Cluster) Pods(ctx context.Context, component Component) ([]corev1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(component.Spec.Selector)
	if err != nil {
		return nil, c.Failed("reading the selector of Deployment "+component.Name, err)
	}
	var list corev1.PodList
	if err := c.List(ctx, &list, client.InNamespace(component.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, c.Failed("listing Pods", err)
	}
	return list.Items, nil
}

// ReadLog gives a container's log to read. A long log may take any time, so the timeout applies only to a silence.
func (c *Cluster) ReadLog(ctx context.Context, pod *corev1.Pod, options corev1.PodLogOptions, read func(io.Reader) error) error {
	config := rest.CopyConfig(c.config)
	config.Timeout = 0
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	heard := func() {}
	if limit := c.config.Timeout; limit > 0 {
		silence := time.AfterFunc(limit, func() { cancel(fmt.Errorf("nothing came for %s; raise --request-timeout", limit)) })
		defer silence.Stop()
		heard = func() { silence.Reset(limit) }
	}
	stream, err := core.Pods(pod.Namespace).GetLogs(pod.Name, &options).Stream(ctx)
	if err == nil {
		defer stream.Close()
		err = read(watchedReader{stream, heard})
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

type watchedReader struct {
	io.Reader
	heard func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	defer r.heard()
	return r.Reader.Read(p)
}
