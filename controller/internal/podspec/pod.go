package podspec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/internal/ending"
	"github.com/billet-project/billet/internal/liveness"
	"github.com/billet-project/billet/internal/version"
)

const (
	sdkVersionAnnotation      = "agones.dev/sdk-version"
	sdkVersion                = "1.60.0" // the release of Agones whose SDK the sidecar serves
	sidecarName               = liveness.SidecarName
	sidecarProbePort          = 8080
	autoscalerEvictAnnotation = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	karpenterAnnotation       = "karpenter.sh/do-not-disrupt"
	evictLabel                = "agones.dev/safe-to-evict"
	passthroughAnnotation     = "agones.dev/container-passthrough-port-assignment"
	tokenPath                 = "/var/run/secrets/kubernetes.io/serviceaccount"
	emptyVolume               = "empty"
)

// Sidecar describes the SDK server that runs beside each game.
type Sidecar struct {
	Image          string
	PullPolicy     corev1.PullPolicy
	Resources      corev1.ResourceRequirements
	RunAsUser      int64
	ServiceAccount string
	PullSecrets    []string
}

// Pod builds the Pod of the prepared server that this spec was read from.
func (s Spec) Pod(server *agonesv1.GameServer, sidecar Sidecar) *corev1.Pod {
	template := s.pod.DeepCopy()
	eviction := s.eviction()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            server.Name,
			Namespace:       server.Namespace,
			OwnerReferences: ctrlutil.OwnedBy(server, ctrlutil.ServerKind),
			Finalizers:      template.Finalizers,
			Labels: labels.Merge(
				labels.Merge(labels.Set{evictLabel: strconv.FormatBool(eviction != agonesv1.EvictNever)}, template.Labels),
				labels.Set{agonesv1.RoleLabel: agonesv1.RoleGameServer, agonesv1.GameServerLabel: server.Name}),
			Annotations: labels.Merge(
				labels.Merge(labels.Set{autoscalerEvictAnnotation: strconv.FormatBool(eviction == agonesv1.EvictAlways)}, template.Annotations),
				labels.Set{agonesv1.ContainerAnnotation: s.spec.Container, sdkVersionAnnotation: sdkVersion}),
		},
		Spec: template.Spec,
	}
	if _, own := pod.Annotations[karpenterAnnotation]; !own && pod.Annotations[autoscalerEvictAnnotation] != "true" {
		pod.Annotations[karpenterAnnotation] = "true"
	}
	spec := &pod.Spec
	spec.Hostname = cmp.Or(spec.Hostname, strings.ReplaceAll(server.Name, ".", "-"))
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyNever)
	s.addPorts(pod)
	eachContainer(spec, func(container *corev1.Container) {
		setEnv(container, "AGONES_SDK_GRPC_PORT", s.spec.SDKServer.GRPCPort)
		setEnv(container, "AGONES_SDK_HTTP_PORT", s.spec.SDKServer.HTTPPort)
	})
	game := findContainer(spec, s.spec.Container)
	if mayRestart(spec, game) {
		delete(pod.Annotations, liveness.VersionAnnotation)
	} else {
		pod.Annotations[liveness.VersionAnnotation] = version.String()
	}
	if health := s.spec.Health; !health.Disabled && game.LivenessProbe == nil {
		game.LivenessProbe = probe("/gshealthz", health)
	}
	if spec.ServiceAccountName == "" && spec.DeprecatedServiceAccount == "" {
		spec.ServiceAccountName = sidecar.ServiceAccount
		hideToken(spec, game)
	}
	addPullSecrets(spec, sidecar.PullSecrets)
	if s.spec.Scheduling == agonesv1.Packed {
		preferBusyNodes(spec)
	}
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, s.sidecar(server, sidecar))
	s.moveSidecar(server, spec)
	s.platform.AdaptPod(server, pod)
	return pod
}

// addPullSecrets leaves alone a Pod that names none, because only such a Pod is given its account's.
func addPullSecrets(pod *corev1.PodSpec, names []string) {
	for _, name := range names {
		if secret := (corev1.LocalObjectReference{Name: name}); len(pod.ImagePullSecrets) > 0 && !slices.Contains(pod.ImagePullSecrets, secret) {
			pod.ImagePullSecrets = append(pod.ImagePullSecrets, secret)
		}
	}
}

func mayRestart(pod *corev1.PodSpec, game *corev1.Container) bool {
	return ending.RestartPolicy(pod, game) != corev1.RestartPolicyNever || len(game.RestartPolicyRules) > 0
}

func (s Spec) sidecar(server *agonesv1.GameServer, sidecar Sidecar) corev1.Container {
	sdk := s.spec.SDKServer
	return corev1.Container{
		Name:            sidecarName,
		Image:           sidecar.Image,
		ImagePullPolicy: sidecar.PullPolicy,
		RestartPolicy:   new(corev1.ContainerRestartPolicyAlways),
		Args:            []string{fmt.Sprintf("--grpc-port=%d", sdk.GRPCPort), fmt.Sprintf("--http-port=%d", sdk.HTTPPort)},
		Env: []corev1.EnvVar{
			{Name: "GAMESERVER_NAME", Value: server.Name},
			{Name: "POD_NAMESPACE", Value: server.Namespace},
			{Name: "LOG_LEVEL", Value: string(sdk.LogLevel)},
		},
		Resources:     *sidecar.Resources.DeepCopy(),
		LivenessProbe: probe("/healthz", agonesv1.Health{InitialDelaySeconds: 3, PeriodSeconds: 3}),
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                &sidecar.RunAsUser,
			RunAsNonRoot:             new(true),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

func probe(path string, health agonesv1.Health) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(sidecarProbePort)}},
		InitialDelaySeconds: health.InitialDelaySeconds,
		PeriodSeconds:       health.PeriodSeconds,
		FailureThreshold:    health.FailureThreshold,
	}
}

func (s Spec) addPorts(pod *corev1.Pod) {
	passthrough := map[string][]int{}
	for _, port := range s.spec.Ports {
		container := findContainer(&pod.Spec, port.Container)
		if port.PortPolicy == agonesv1.PortPassthrough {
			passthrough[port.Container] = append(passthrough[port.Container], len(container.Ports))
		}
		container.Ports = append(container.Ports, containerPorts(port)...)
	}
	if len(passthrough) > 0 {
		text, _ := json.Marshal(passthrough) // names and numbers always encode
		pod.Annotations[passthroughAnnotation] = string(text)
	}
}

func containerPorts(port agonesv1.Port) []corev1.ContainerPort {
	if port.ContainerPort == 0 {
		return nil
	}
	entry := corev1.ContainerPort{ContainerPort: port.ContainerPort, Protocol: corev1.Protocol(port.Protocol)}
	if port.PortPolicy != agonesv1.PortNone {
		entry.HostPort = port.HostPort
	}
	if port.Protocol != agonesv1.ProtocolTCPUDP {
		return []corev1.ContainerPort{entry}
	}
	tcp, udp := entry, entry
	tcp.Protocol, udp.Protocol = corev1.ProtocolTCP, corev1.ProtocolUDP
	return []corev1.ContainerPort{tcp, udp}
}

// StatusPorts reports a prepared server's ports as its Pod was admitted, since some platforms rewrite them.
// A development server has no Pod, and reports what it declares.
func StatusPorts(spec *agonesv1.GameServerSpec, pod *corev1.Pod) []agonesv1.StatusPort {
	reported := make([]agonesv1.StatusPort, len(spec.Ports))
	// Ours were appended to each container's own, so their places are counted from the end.
	fromEnd := map[string]int{}
	for i, port := range slices.Backward(spec.Ports) {
		name := cmp.Or(port.Container, spec.Container)
		fromEnd[name] += len(containerPorts(port))
		number := port.ContainerPort
		if port.PortPolicy != agonesv1.PortNone {
			number = cmp.Or(port.HostPort, number)
			if admitted, found := admittedPort(pod, name, port, fromEnd[name]); found {
				number = cmp.Or(admitted.HostPort, admitted.ContainerPort)
			}
		}
		reported[i] = agonesv1.StatusPort{Name: port.Name, Port: number}
	}
	return reported
}

func admittedPort(pod *corev1.Pod, name string, port agonesv1.Port, fromEnd int) (corev1.ContainerPort, bool) {
	if pod == nil {
		return corev1.ContainerPort{}, false
	}
	container := findContainer(&pod.Spec, name)
	if container == nil {
		return corev1.ContainerPort{}, false
	}
	same := func(p corev1.ContainerPort) bool {
		return p.ContainerPort == port.ContainerPort && p.Protocol == corev1.Protocol(port.Protocol)
	}
	place := len(container.Ports) - fromEnd
	placed := place >= 0 && place < len(container.Ports)
	if !placed || !same(container.Ports[place]) {
		for _, candidate := range slices.Backward(container.Ports) {
			if same(candidate) {
				return candidate, true
			}
		}
	}
	if !placed {
		return corev1.ContainerPort{}, false
	}
	return container.Ports[place], true
}

func eachContainer(pod *corev1.PodSpec, visit func(*corev1.Container)) {
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			visit(&containers[i])
		}
	}
}

func setEnv(container *corev1.Container, name string, port int32) {
	others := slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == name })
	// First, so that the container's own variables can refer to it.
	container.Env = slices.Insert(others, 0, corev1.EnvVar{Name: name, Value: strconv.Itoa(int(port))})
}

// hideToken keeps the sidecar's credentials from the game, which faces the internet.
func hideToken(pod *corev1.PodSpec, game *corev1.Container) {
	if slices.ContainsFunc(game.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == tokenPath }) {
		return
	}
	name := emptyVolume
	for slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name }) {
		name += "-token"
	}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	game.VolumeMounts = append(game.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: tokenPath, ReadOnly: true})
}

func preferBusyNodes(pod *corev1.PodSpec) {
	pod.Affinity = cmp.Or(pod.Affinity, &corev1.Affinity{})
	pod.Affinity.PodAffinity = cmp.Or(pod.Affinity.PodAffinity, &corev1.PodAffinity{})
	preferred := &pod.Affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	*preferred = append(*preferred, corev1.WeightedPodAffinityTerm{
		Weight: 100,
		PodAffinityTerm: corev1.PodAffinityTerm{
			TopologyKey:   corev1.LabelHostname,
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{agonesv1.RoleLabel: agonesv1.RoleGameServer}},
		},
	})
}
