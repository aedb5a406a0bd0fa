package gameserver

import (
	"errors"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/podspec"
)

// managed is a platform that picks ports itself and notes them on the Pod, which has an address of its own.
type managed struct{}

func (managed) Check(spec *agonesv1.GameServerSpec, _ *corev1.PodSpec) error {
	if spec.Scheduling == agonesv1.Distributed {
		return errors.New("scheduling: only Packed runs here")
	}
	return nil
}

func (managed) AssignPorts(server *agonesv1.GameServer) {
	for i := range server.Spec.Ports {
		server.Spec.Ports[i].HostPort = int32(i + 1)
	}
}

func (managed) CancelPorts(*agonesv1.GameServer) {}

func (managed) AdaptPod(server *agonesv1.GameServer, pod *corev1.Pod) {
	pod.Annotations["primary-container"] = server.Spec.Container
}

func (managed) Ports(spec *agonesv1.GameServerSpec, pod *corev1.Pod) (assigned []agonesv1.StatusPort, _ error) {
	for _, port := range spec.Ports {
		if number, err := strconv.ParseInt(pod.Annotations["port-"+strconv.Itoa(int(port.HostPort))], 10, 32); err == nil {
			assigned = append(assigned, agonesv1.StatusPort{Name: port.Name, Port: int32(number)})
		}
	}
	return assigned, nil
}

func (managed) RecordPorts(*agonesv1.GameServer) {}

func (managed) Addresses(pod *corev1.Pod, _ *corev1.Node) []corev1.NodeAddress {
	return []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: pod.Annotations["address"]}}
}

func TestAManagedPlatformDecidesPortsPodAndAddress(t *testing.T) {
	server := &agonesv1.GameServer{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(`spec: {ports: [{name: play, containerPort: 7654, protocol: TCPUDP}],
		  template: {spec: {containers: [{name: game}]}}}`), server))
	spec, err := podspec.Read(&server.Spec, nil, managed{})
	require.NoError(t, err)
	spec.Prepare(server)
	spec, err = podspec.Read(&server.Spec, nil, managed{})
	require.NoError(t, err)
	pod := spec.Pod(server, podspec.Sidecar{})
	assert.Equal(t, "game", pod.Annotations["primary-container"])
	assert.Equal(t, []corev1.ContainerPort{
		{ContainerPort: 7654, HostPort: 1, Protocol: corev1.ProtocolTCP},
		{ContainerPort: 7654, HostPort: 1, Protocol: corev1.ProtocolUDP},
	}, pod.Spec.Containers[0].Ports)

	server.Status.State = agonesv1.StateRequestReady
	pod.Spec.NodeName, pod.Annotations["port-1"], pod.Annotations["address"] = "virtual", "7412", "192.0.2.50"
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "virtual"}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "192.0.2.1"}}
	known := facts{server: server, pod: pod, node: node, platform: managed{}}
	server.Status = judge(known, grace).status
	assert.Equal(t, "192.0.2.50", server.Status.Address)
	assert.Equal(t, []agonesv1.StatusPort{{Name: "play-tcp", Port: 7412}, {Name: "play-udp", Port: 7412}}, server.Status.Ports)
	assert.Equal(t, agonesv1.StateReady, judge(known, grace).status.State, "an address that the Node lacks does not end the server")

	server.Spec.Scheduling = agonesv1.Distributed
	_, err = podspec.Read(&server.Spec, nil, managed{})
	assert.EqualError(t, err, "spec.scheduling: only Packed runs here")
}
