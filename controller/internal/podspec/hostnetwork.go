package podspec

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
)

// assignPorts gives a new server its host ports. On the Node's own network the sidecar needs some too, or a second one there
// could not listen: one for probes, and one for each SDK port that the user left unset.
func (s Spec) assignPorts(server *agonesv1.GameServer) {
	delete(server.Annotations, hostports.SidecarAnnotation) // it may have been copied from another server
	if !s.pod.Spec.HostNetwork {
		s.platform.AssignPorts(server)
		return
	}
	wanted := []*int32{new(int32)}
	if s.written.GRPCPort == 0 {
		wanted = append(wanted, &server.Spec.SDKServer.GRPCPort)
	}
	if s.written.HTTPPort == 0 {
		wanted = append(wanted, &server.Spec.SDKServer.HTTPPort)
	}
	own := len(server.Spec.Ports)
	extra := agonesv1.Port{PortPolicy: agonesv1.PortPassthrough, Range: hostports.DefaultRange, Protocol: agonesv1.ProtocolTCP}
	server.Spec.Ports = append(server.Spec.Ports, slices.Repeat([]agonesv1.Port{extra}, len(wanted))...)
	if s.platform.Check(&server.Spec, &s.pod.Spec) != nil { // a range this small is meant for one server on each Node
		server.Spec.Ports = server.Spec.Ports[:own]
	}
	toDraw := len(server.Spec.Ports)
	for _, number := range s.listenedOn() {
		server.Spec.Ports = append(server.Spec.Ports, agonesv1.Port{PortPolicy: agonesv1.PortStatic, HostPort: number})
	}
	s.platform.AssignPorts(server)
	var drawn []int32
	for i, port := range server.Spec.Ports[own:toDraw] {
		*wanted[i], drawn = port.HostPort, append(drawn, port.HostPort)
	}
	server.Spec.Ports = server.Spec.Ports[:own]
	hostports.SetSidecarPorts(server, drawn)
}

// listenedOn lists the ports that the game declares by number. On the Node's network they are the Node's, and must not be drawn.
func (s Spec) listenedOn() (numbers []int32) {
	for _, port := range s.spec.Ports {
		if port.PortPolicy == agonesv1.PortNone {
			numbers = append(numbers, port.ContainerPort)
		}
	}
	eachContainer(&s.pod.Spec, func(container *corev1.Container) {
		for _, port := range container.Ports {
			numbers = append(numbers, port.ContainerPort)
		}
	})
	return numbers
}

// moveSidecar has the sidecar answer probes on the port that was drawn for it, and tells the scheduler of all that it listens on.
func (s Spec) moveSidecar(server *agonesv1.GameServer, pod *corev1.PodSpec) {
	drawn := hostports.SidecarPorts(server)
	if !pod.HostNetwork || len(drawn) == 0 {
		return
	}
	sidecar, probePort := findContainer(pod, sidecarName), drawn[0]
	sidecar.Args = append(sidecar.Args, fmt.Sprintf("--health-port=%d", probePort))
	for _, port := range []int32{probePort, s.spec.SDKServer.GRPCPort, s.spec.SDKServer.HTTPPort} {
		sidecar.Ports = append(sidecar.Ports, corev1.ContainerPort{ContainerPort: port, HostPort: port, Protocol: corev1.ProtocolTCP})
	}
	sidecar.LivenessProbe.HTTPGet.Port = intstr.FromInt32(probePort)
	eachContainer(pod, func(c *corev1.Container) {
		for _, p := range []*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe} {
			if p != nil && p.HTTPGet != nil && p.HTTPGet.Path == "/gshealthz" && p.HTTPGet.Port.IntVal == sidecarProbePort {
				p.HTTPGet.Port = intstr.FromInt32(probePort)
			}
		}
	})
}

// KeepPortsOf gives a server that was prepared a second time, as after kubectl replace, the ports of the Pod that it has.
func (s Spec) KeepPortsOf(pod *corev1.Pod, server *agonesv1.GameServer) {
	server.Spec.Ports = s.PortsOn(pod)
	if sidecar := findContainer(&pod.Spec, sidecarName); sidecar != nil && len(sidecar.Ports) == 3 {
		probes, grpc, http := sidecar.Ports[0].HostPort, sidecar.Ports[1].HostPort, sidecar.Ports[2].HostPort
		server.Spec.SDKServer.GRPCPort, server.Spec.SDKServer.HTTPPort = grpc, http
		hostports.SetSidecarPorts(server, []int32{probes, grpc, http})
	}
}
