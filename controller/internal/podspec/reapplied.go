package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
)

// PortsOverwritten reports whether a prepared server's ports are again as its file has them. Every apply replaces the whole list.
func PortsOverwritten(ports []agonesv1.Port) bool {
	return slices.ContainsFunc(ports, func(port agonesv1.Port) bool {
		return hostports.NeedsNumber(port) || port.Protocol == agonesv1.ProtocolTCPUDP && port.PortPolicy != agonesv1.PortNone
	})
}

// PortsOn returns the spec's ports with the numbers that they have on the server's Pod, which no apply can change.
// A port that was added to the spec since gets no number.
func (s Spec) PortsOn(pod *corev1.Pod) []agonesv1.Port {
	ports := splitProtocols(slices.Clone(s.spec.Ports))
	unmatched := map[string][]corev1.ContainerPort{}
	for i := range ports {
		port := &ports[i]
		candidates, known := unmatched[port.Container]
		made, written := findContainer(&pod.Spec, port.Container), findContainer(&s.pod.Spec, port.Container)
		if !known && made != nil && written != nil { // the container's own ports come first
			candidates = slices.Clone(made.Ports[min(len(written.Ports), len(made.Ports)):])
		}
		if at := slices.IndexFunc(candidates, func(c corev1.ContainerPort) bool { return madeFrom(*port, c) }); at >= 0 {
			if hostports.NeedsNumber(*port) {
				port.HostPort, port.ContainerPort = candidates[at].HostPort, candidates[at].ContainerPort
			}
			candidates = slices.Delete(candidates, at, at+1)
		}
		unmatched[port.Container] = candidates
	}
	return ports
}

func madeFrom(port agonesv1.Port, made corev1.ContainerPort) bool {
	if port.PortPolicy == agonesv1.PortPassthrough && port.ContainerPort == 0 {
		port.ContainerPort = made.HostPort
	}
	return made.ContainerPort == port.ContainerPort && made.Protocol == corev1.Protocol(port.Protocol)
}
