package podspec

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
)

// Platform is what differs between kinds of cluster in how a server gets its ports, its Pod and its address.
// Its methods are called concurrently and must not block. The Pods and Nodes that they read may come from
// the controller's cache, which keeps few fields.
type Platform interface {
	// Check refuses a defaulted spec that cannot run here. An error starts with the field's path within the spec.
	Check(spec *agonesv1.GameServerSpec, pod *corev1.PodSpec) error
	// AssignPorts fills in the host ports that a new server lacks. They may be placeholders.
	AssignPorts(server *agonesv1.GameServer)
	// CancelPorts undoes AssignPorts for a server that could not be written.
	CancelPorts(server *agonesv1.GameServer)
	// AdaptPod makes the last changes to a server's Pod before it is created.
	AdaptPod(server *agonesv1.GameServer, pod *corev1.Pod)
	// Ports returns the ports that players connect to, once the Pod has a Node, or says why they are not known. None is a placeholder.
	Ports(spec *agonesv1.GameServerSpec, pod *corev1.Pod) ([]agonesv1.StatusPort, error)
	// RecordPorts brings a server's spec into line with the ports just put in its status.
	RecordPorts(server *agonesv1.GameServer)
	// Addresses returns the addresses that players connect to, or none if they are not known now. A Node's annotation overrides them.
	Addresses(pod *corev1.Pod, node *corev1.Node) []corev1.NodeAddress
}

// Standard is the Platform of a cluster with ordinary Nodes: the controller picks host ports, and players connect to the Node.
type Standard struct{ Pool *hostports.Pool }

// Check refuses ports that the pool's ranges cannot hold.
func (s Standard) Check(spec *agonesv1.GameServerSpec, _ *corev1.PodSpec) error {
	return s.Pool.Check(spec.Ports)
}

// AssignPorts draws from the pool.
func (s Standard) AssignPorts(server *agonesv1.GameServer) { s.Pool.Assign(server) }

// CancelPorts returns the ports to the pool.
func (s Standard) CancelPorts(server *agonesv1.GameServer) { s.Pool.Cancel(server) }

// AdaptPod changes nothing.
func (Standard) AdaptPod(*agonesv1.GameServer, *corev1.Pod) {}

// Ports returns the Pod's host ports.
func (Standard) Ports(spec *agonesv1.GameServerSpec, pod *corev1.Pod) ([]agonesv1.StatusPort, error) {
	ports := StatusPorts(spec, pod)
	if holdsPlaceholder(spec, pod, ports) {
		return nil, errors.New("its Pod was made for GKE Autopilot, and has placeholders for host ports; delete the server")
	}
	return ports, nil
}

// RecordPorts changes nothing, since the spec has them already.
func (Standard) RecordPorts(*agonesv1.GameServer) {}

// Addresses returns the Node's.
func (Standard) Addresses(_ *corev1.Pod, node *corev1.Node) []corev1.NodeAddress {
	return node.Status.Addresses
}
