package why

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

// logsAtOnce bounds the logs that are read from one cluster at a time.
const logsAtOnce = 8

// podLog is the log of one container, or of the one before it.
type podLog struct {
	pod     *corev1.Pod
	options corev1.PodLogOptions
}

// ReadClusters searches the logs of every allocator Pod. It returns what it could not read, which does not stop the rest.
func (s *Search) ReadClusters(ctx context.Context, clusters []*kubeclient.Cluster, system string) []error {
	failures := make([][]error, len(clusters))
	var reading sync.WaitGroup
	for i, cluster := range clusters {
		reading.Go(func() { failures[i] = s.readCluster(ctx, cluster, system) })
	}
	reading.Wait()
	return slices.DeleteFunc(slices.Concat(failures...), func(err error) bool { return err == nil })
}

func (s *Search) readCluster(ctx context.Context, cluster *kubeclient.Cluster, system string) []error {
	logs, err := allocatorLogs(ctx, cluster, system)
	if err != nil {
		return []error{err}
	}
	failures, slots := make([]error, len(logs)), make(chan struct{}, logsAtOnce)
	var reading sync.WaitGroup
	for i, log := range logs {
		slots <- struct{}{}
		reading.Go(func() {
			defer func() { <-slots }()
			name := log.pod.Name
			if log.options.Previous {
				name += " (before its restart)"
			}
			if !s.Since.IsZero() {
				log.options.SinceSeconds = ptr.To(int64(time.Since(s.Since)/time.Second) + 1)
			}
			read := func(text io.Reader) error { return s.Read(cluster.Context+"/"+name, text) }
			if err := cluster.ReadLog(ctx, log.pod, log.options, read); err != nil {
				failures[i] = cluster.Failed("reading the log of Pod "+name, err)
			}
		})
	}
	reading.Wait()
	return failures
}

func allocatorLogs(ctx context.Context, cluster *kubeclient.Cluster, system string) (logs []podLog, _ error) {
	components, err := cluster.Components(ctx, system)
	if err != nil {
		return nil, err
	}
	for _, allocator := range components.Running(kubeclient.Allocator) {
		pods, err := cluster.Pods(ctx, allocator)
		if err != nil {
			return nil, err
		}
		for i := range pods {
			logs = append(logs, logsOf(&pods[i], allocator.Container.Name)...)
		}
	}
	if len(logs) == 0 {
		return nil, fmt.Errorf("context %s: no allocator Pod has run in namespace %q; pass --system-namespace, or give a log with -f",
			cluster.Context, system)
	}
	return logs, nil
}

// logsOf leaves out a container that has not started. While one waits to restart, its last run counts as the previous.
func logsOf(pod *corev1.Pod, container string) (logs []podLog) {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name != container {
			continue
		}
		if status.LastTerminationState.Terminated != nil {
			logs = append(logs, podLog{pod, corev1.PodLogOptions{Container: container, Previous: true}})
		}
		if status.State.Running != nil || status.State.Terminated != nil {
			logs = append(logs, podLog{pod, corev1.PodLogOptions{Container: container}})
		}
	}
	return logs
}
