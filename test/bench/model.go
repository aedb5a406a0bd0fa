package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/proc"
)

const (
	nodeCount = 34
	fleetName = "arena"
)

const fleetManifest = `
apiVersion: agones.dev/v1
kind: Fleet
metadata: {namespace: %q, name: %q}
spec:
  replicas: 1
  template:
    metadata:
      labels: {version: 1.2.3, mode: duel}
    spec:
      ports: [{name: default, containerPort: 7654}]
      counters: {players: {capacity: 1000000000}}
      template:
        spec:
          containers:
            - name: game
              image: %q
              env: [{name: MAP, value: harbour}]
              resources:
                requests: {cpu: 20m, memory: 64Mi}
                limits: {cpu: 20m, memory: 64Mi}
`

// model is a Ready server and its Pod, as the real controller made them for a Fleet.
// Copying it fills a cluster in less than half the writes.
type model struct {
	server agonesv1.GameServer
	pod    corev1.Pod
}

func (l *lab) theModel() *model {
	if l.model != nil {
		return l.model
	}
	namespace := l.newNamespace("model")
	nodes := must(node.Start(l.ctx, l.cluster.Config, node.Options{Nodes: nodeCount, Namespace: namespace}))
	defer nodes.Close()
	output := filepath.Join(l.dir.Path, "controller.log")
	controller := must(proc.Start(proc.Spec{Path: l.billet, Log: output, Args: []string{
		"controller", "--kubeconfig=" + l.cluster.Kubeconfig, "--health-port=0", "--sidecar-image=" + sandbox.SidecarImage, "--min-port=7000",
		"--max-port=8000",
	}}))
	defer controller.Kill()
	check(l.cluster.Apply(l.ctx, fmt.Appendf(nil, fleetManifest, namespace, fleetName, node.SimulatedGame)))

	var m model
	check(sandbox.Await(l.ctx, "the Fleet's server", func(ctx context.Context) error {
		var servers agonesv1.GameServerList
		err := l.cluster.Client.List(ctx, &servers, client.InNamespace(namespace))
		if err != nil || len(servers.Items) == 0 || servers.Items[0].Status.State != agonesv1.StateReady {
			return errors.Join(err, errors.New("it is not Ready; the controller says:\n"+proc.Tail(output, 5)))
		}
		m.server = servers.Items[0]
		return l.cluster.Client.Get(ctx, client.ObjectKeyFromObject(&m.server), &m.pod)
	}))
	m.server.SetGroupVersionKind(agonesv1.GroupVersion.WithKind("GameServer"))
	l.model = &m
	log.Printf("   a Fleet's GameServer is %d bytes", len(encode(m.server)))
	return l.model
}

func serverName(number int) string { return fmt.Sprintf("%s-x7k2p-%05d", fleetName, number) }

func nodeName(number int) string { return fmt.Sprint("node-", 1+number%nodeCount) }

func rename(meta *metav1.ObjectMeta, namespace string, number int) {
	meta.Namespace, meta.Name, meta.UID, meta.ResourceVersion = namespace, serverName(number), "", ""
}

func (m *model) serverCopy(namespace string, number int) *agonesv1.GameServer {
	server := m.server.DeepCopy()
	rename(&server.ObjectMeta, namespace, number)
	server.Status.NodeName = nodeName(number)
	return server
}

func (m *model) podCopy(namespace string, number int) *corev1.Pod {
	pod := m.pod.DeepCopy()
	rename(&pod.ObjectMeta, namespace, number)
	pod.Labels[agonesv1.GameServerLabel], pod.OwnerReferences[0].Name, pod.Spec.NodeName = pod.Name, pod.Name, nodeName(number)
	return pod
}
