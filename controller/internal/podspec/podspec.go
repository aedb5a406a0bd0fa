// Package podspec turns a GameServer's spec into what runs: it applies the computed
// defaults, checks what no schema can, and builds the Pod. It does no I/O.
package podspec

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	strictjson "sigs.k8s.io/json"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
)

// Spec is a checked GameServer spec with its defaults applied.
type Spec struct {
	spec     *agonesv1.GameServerSpec
	pod      *corev1.PodTemplateSpec
	platform Platform
	// written is the sidecar's settings before their defaults.
	written agonesv1.SDKServer
}

// Read checks the spec and annotations of a GameServer or a template. An error starts with the field's path.
func Read(spec *agonesv1.GameServerSpec, annotations map[string]string, platform Platform) (Spec, error) {
	if address, dev := annotations[agonesv1.DevAddressAnnotation]; dev {
		s := Spec{spec: spec.DeepCopy(), pod: &corev1.PodTemplateSpec{}, platform: platform}
		applyDefaults(s.spec, s.pod)
		return s, checkDevelopment(address, s.spec.Ports)
	}
	s, err := decode(spec)
	if err == nil {
		err = cmp.Or(s.check(), platform.Check(s.spec, &s.pod.Spec))
	}
	if err != nil {
		return Spec{}, fmt.Errorf("spec.%w", err)
	}
	s.platform = platform
	return s, nil
}

// ReadTemplate is Read for a Fleet's or set's template.
func ReadTemplate(template *agonesv1.GameServerTemplate, platform Platform) (Spec, error) {
	s, err := Read(&template.Spec, template.Annotations, platform)
	if err != nil {
		return Spec{}, fmt.Errorf("spec.template.%w", err)
	}
	return s, nil
}

func decode(spec *agonesv1.GameServerSpec) (Spec, error) {
	if len(spec.Template.Raw) == 0 {
		return Spec{}, errors.New("template: a Pod template is required")
	}
	s := Spec{spec: spec.DeepCopy(), pod: &corev1.PodTemplateSpec{}, written: spec.SDKServer}
	unknown, err := strictjson.UnmarshalStrict(spec.Template.Raw, s.pod)
	if err != nil {
		return Spec{}, fmt.Errorf("template%s: %w; correct the value", faultyField(spec.Template.Raw), err)
	}
	if len(unknown) > 0 {
		return Spec{}, fmt.Errorf("template: %w; check its spelling, case and indentation", unknown[0])
	}
	applyDefaults(s.spec, s.pod)
	return s, nil
}

func applyDefaults(spec *agonesv1.GameServerSpec, pod *corev1.PodTemplateSpec) {
	if len(pod.Spec.Containers) == 1 {
		spec.Container = pod.Spec.Containers[0].Name
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.PortPolicy = cmp.Or(port.PortPolicy, agonesv1.PortDynamic)
		port.Protocol = cmp.Or(port.Protocol, agonesv1.ProtocolUDP)
		port.Range = cmp.Or(port.Range, hostports.DefaultRange)
		port.Container = cmp.Or(port.Container, spec.Container)
		if pod.Spec.HostNetwork && port.PortPolicy == agonesv1.PortDynamic {
			port.HostPort = port.ContainerPort // nothing is mapped on the Node's own network
		}
	}
	if health := &spec.Health; !health.Disabled {
		health.InitialDelaySeconds = cmp.Or(health.InitialDelaySeconds, 5)
		health.PeriodSeconds = cmp.Or(health.PeriodSeconds, 5)
		health.FailureThreshold = cmp.Or(health.FailureThreshold, 3)
	}
	spec.Scheduling = cmp.Or(spec.Scheduling, agonesv1.Packed)
	spec.SDKServer.LogLevel = cmp.Or(spec.SDKServer.LogLevel, "Info")
	spec.SDKServer.GRPCPort = cmp.Or(spec.SDKServer.GRPCPort, 9357)
	spec.SDKServer.HTTPPort = cmp.Or(spec.SDKServer.HTTPPort, 9358)
	if spec.Eviction == nil || spec.Eviction.Safe == "" {
		spec.Eviction = &agonesv1.Eviction{Safe: agonesv1.EvictNever}
	}
	spec.ImmutableReplicas = 1
}

func (s Spec) check() error {
	pod := &s.pod.Spec
	switch {
	case len(pod.Containers) == 0:
		return errors.New("template.spec.containers: at least one container is required")
	case !slices.ContainsFunc(pod.Containers, named(s.spec.Container)):
		return fmt.Errorf("container: %q is not one of template.spec.containers; name the game's container", s.spec.Container)
	case findContainer(pod, sidecarName) != nil:
		return fmt.Errorf("template.spec: the container name %q is the SDK sidecar's; choose another", sidecarName)
	}
	for i, port := range s.spec.Ports {
		if findContainer(pod, port.Container) == nil {
			return fmt.Errorf("ports[%d].container: the template has no container %q that keeps running", i, port.Container)
		}
		if port.ContainerPort == 0 && (port.PortPolicy == agonesv1.PortDynamic || port.PortPolicy == agonesv1.PortStatic) {
			return fmt.Errorf("ports[%d].containerPort: required for a %s port", i, port.PortPolicy)
		}
	}
	return nil
}

func checkDevelopment(address string, declared []agonesv1.Port) error {
	if _, err := netip.ParseAddr(address); err != nil {
		return fmt.Errorf("metadata.annotations[%s]: %q is not an IP address", agonesv1.DevAddressAnnotation, address)
	}
	for i, port := range declared {
		if port.PortPolicy != agonesv1.PortStatic || port.HostPort == 0 {
			return fmt.Errorf("spec.ports[%d]: a development server's port must be Static, with a hostPort", i)
		}
	}
	return nil
}

// Prepare gives a new server its defaults, finalizer, host ports and first status.
// The caller calls Platform.CancelPorts if it then fails to write the server.
func (s Spec) Prepare(server *agonesv1.GameServer) {
	s.spec.DeepCopyInto(&server.Spec)
	s.assignPorts(server)
	server.Spec.Ports = splitProtocols(server.Spec.Ports)
	if !slices.Contains(server.Finalizers, agonesv1.Finalizer) {
		server.Finalizers = append(server.Finalizers, agonesv1.Finalizer)
	}
	metav1.SetMetaDataAnnotation(&server.ObjectMeta, sdkVersionAnnotation, sdkVersion)
	initial := s.spec.DeepCopy()
	if server.Status.Counters == nil {
		server.Status.Counters = initial.Counters
	}
	if server.Status.Lists == nil {
		server.Status.Lists = initial.Lists
	}
	if server.Status.Players == nil && initial.Players != nil {
		server.Status.Players = &agonesv1.PlayersStatus{Capacity: initial.Players.InitialCapacity, IDs: []string{}}
	}
	server.Status.Eviction = &agonesv1.Eviction{Safe: s.eviction()}
	server.Status.ImmutableReplicas = 1
}

// NodeName returns the Node that the Pod template names, if any. Such a Pod goes there whatever the Node's cordon or taints.
func (s Spec) NodeName() string { return s.pod.Spec.NodeName }

func (s Spec) eviction() agonesv1.EvictionSafe {
	if s.pod.Annotations[autoscalerEvictAnnotation] == "true" {
		return agonesv1.EvictAlways
	}
	return s.spec.Eviction.Safe
}

// splitProtocols turns each TCPUDP host port into a TCP port in its place and a UDP port at the end.
func splitProtocols(declared []agonesv1.Port) []agonesv1.Port {
	for i, port := range declared {
		if port.Protocol != agonesv1.ProtocolTCPUDP || port.PortPolicy == agonesv1.PortNone {
			continue
		}
		declared[i].Name, declared[i].Protocol = port.Name+"-tcp", agonesv1.ProtocolTCP
		port.Name, port.Protocol = port.Name+"-udp", agonesv1.ProtocolUDP
		declared = append(declared, port)
	}
	return declared
}

func named(name string) func(corev1.Container) bool {
	return func(c corev1.Container) bool { return c.Name == name }
}

// findContainer looks among the containers that run for the Pod's whole life.
func findContainer(pod *corev1.PodSpec, name string) *corev1.Container {
	if i := slices.IndexFunc(pod.Containers, named(name)); i >= 0 {
		return &pod.Containers[i]
	}
	if i := slices.IndexFunc(pod.InitContainers, named(name)); i >= 0 {
		if policy := pod.InitContainers[i].RestartPolicy; policy != nil && *policy == corev1.ContainerRestartPolicyAlways {
			return &pod.InitContainers[i]
		}
	}
	return nil
}
