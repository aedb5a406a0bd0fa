package podspec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
)

const (
	// PortAssignmentAnnotation, on a Pod, asks GKE Autopilot for host ports and carries its answer.
	PortAssignmentAnnotation   = "autopilot.gke.io/host-port-assignment"
	primaryContainerAnnotation = "autopilot.gke.io/primary-container"
)

// portAssignment is the value of PortAssignmentAnnotation.
type portAssignment struct {
	Min int32 `json:"min"`
	Max int32 `json:"max"`
	// Assigned maps each placeholder to its host port.
	Assigned map[int32]int32 `json:"portsAssigned,omitempty"`
}

// Autopilot is the Platform of GKE Autopilot, which picks host ports itself. A Pod is created with
// placeholders, which Autopilot replaces as it admits the Pod.
type Autopilot struct{ Range hostports.Range }

// Check refuses what Autopilot cannot run.
func (a Autopilot) Check(spec *agonesv1.GameServerSpec, pod *corev1.PodSpec) error {
	if spec.Scheduling != agonesv1.Packed {
		return fmt.Errorf("scheduling: GKE Autopilot cannot run %s; use Packed, also in a Fleet's own spec.scheduling", spec.Scheduling)
	}
	if pod.HostNetwork {
		return errors.New("template.spec.hostNetwork: GKE Autopilot does not allow the host's network; remove it")
	}
	var dynamic int32
	for i, port := range spec.Ports {
		switch {
		case port.PortPolicy != agonesv1.PortDynamic && port.PortPolicy != agonesv1.PortNone:
			return fmt.Errorf("ports[%d].portPolicy: %s is not supported on GKE Autopilot, which picks host ports as it admits a Pod; "+
				"use Dynamic with a containerPort, and read the public port from the SDK", i, port.PortPolicy)
		case port.Range != hostports.DefaultRange:
			return fmt.Errorf("ports[%d].range: GKE Autopilot has only the range %q, not %q; remove it", i, hostports.DefaultRange, port.Range)
		case port.PortPolicy == agonesv1.PortDynamic && port.HostPort == 0:
			dynamic++
		}
	}
	if size := a.Range.Max - a.Range.Min + 1; dynamic > size {
		return fmt.Errorf("ports: range %q holds %d ports but one server needs %d; widen it", hostports.DefaultRange, size, dynamic)
	}
	return nil
}

// AssignPorts gives each Dynamic port its place in the list, from 1, as a placeholder.
func (Autopilot) AssignPorts(server *agonesv1.GameServer) {
	for i := range server.Spec.Ports {
		if port := &server.Spec.Ports[i]; port.PortPolicy == agonesv1.PortDynamic && port.HostPort == 0 {
			port.HostPort = int32(i + 1)
		}
	}
}

// CancelPorts has nothing to undo.
func (Autopilot) CancelPorts(*agonesv1.GameServer) {}

// AdaptPod asks for host ports, and sets what Agones sets there unless the template does.
func (a Autopilot) AdaptPod(server *agonesv1.GameServer, pod *corev1.Pod) {
	if slices.ContainsFunc(server.Spec.Ports, pickedByAutopilot) {
		text, _ := json.Marshal(portAssignment{Min: a.Range.Min, Max: a.Range.Max}) // numbers always encode
		pod.Annotations[PortAssignmentAnnotation] = string(text)
	}
	if _, own := pod.Annotations[primaryContainerAnnotation]; !own {
		pod.Annotations[primaryContainerAnnotation] = pod.Annotations[agonesv1.ContainerAnnotation]
	}
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	security.SeccompProfile = cmp.Or(security.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeUnconfined})
	pod.Spec.SecurityContext = security
}

// pickedByAutopilot includes Passthrough, which a server adopted from Agones may have.
func pickedByAutopilot(port agonesv1.Port) bool {
	return port.PortPolicy != agonesv1.PortNone && port.PortPolicy != agonesv1.PortStatic
}

// Ports returns the Pod's host ports if Autopilot says that it assigned them all. It starts from the Pod,
// because the spec may hold placeholders, assigned ports, or none after a user's apply.
func (Autopilot) Ports(spec *agonesv1.GameServerSpec, pod *corev1.Pod) ([]agonesv1.StatusPort, error) {
	var answer portAssignment
	unreadable := json.Unmarshal([]byte(pod.Annotations[PortAssignmentAnnotation]), &answer) != nil
	assigned := slices.Collect(maps.Values(answer.Assigned))
	ports := StatusPorts(spec, pod)
	for i := range ports {
		if !pickedByAutopilot(spec.Ports[i]) {
			continue
		}
		port := &ports[i]
		if !slices.Contains(assigned, port.Port) {
			port.Port = answer.Assigned[port.Port]
		}
		if unreadable || port.Port < max(answer.Min, 1) || port.Port > math.MaxUint16 {
			return nil, fmt.Errorf("the Pod's annotation %s assigns no host port to ports[%d]; "+
				"unless this cluster is GKE Autopilot, run the controller without --cloud-product", PortAssignmentAnnotation, i)
		}
	}
	return ports, nil
}

// RecordPorts replaces the placeholders in the spec, as Agones does.
func (Autopilot) RecordPorts(server *agonesv1.GameServer) {
	for i := range min(len(server.Spec.Ports), len(server.Status.Ports)) {
		if port := &server.Spec.Ports[i]; pickedByAutopilot(*port) {
			port.HostPort = server.Status.Ports[i].Port
		}
	}
}

// Addresses returns the Node's.
func (Autopilot) Addresses(_ *corev1.Pod, node *corev1.Node) []corev1.NodeAddress {
	return node.Status.Addresses
}

// holdsPlaceholder reports whether a Pod was made for Autopilot and admitted by a cluster that left its ports alone.
func holdsPlaceholder(spec *agonesv1.GameServerSpec, pod *corev1.Pod, ports []agonesv1.StatusPort) bool {
	if _, asked := pod.Annotations[PortAssignmentAnnotation]; !asked {
		return false
	}
	for i, port := range ports {
		if pickedByAutopilot(spec.Ports[i]) && int(port.Port) <= len(ports) {
			return true
		}
	}
	return false
}
