package podspec

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
)

func standard() Platform {
	return Standard{hostports.NewPool(hostports.Ranges{"default": {Min: 7000, Max: 7009}})}
}

const oneContainer = `template: {spec: {containers: [{name: game, image: game}]}}`

func template(t *testing.T, spec string) *agonesv1.GameServerTemplate {
	parsed := &agonesv1.GameServerTemplate{}
	require.NoError(t, yaml.Unmarshal([]byte("{"+spec+"}"), &parsed.Spec))
	return parsed
}

// build does what a set and then the GameServer's reconciler do.
func build(t *testing.T, spec string) (*agonesv1.GameServer, *corev1.Pod) {
	checked, err := ReadTemplate(template(t, spec), standard())
	require.NoError(t, err)
	server := &agonesv1.GameServer{}
	server.Name, server.Namespace = "eu.one", "games"
	checked.Prepare(server)
	checked, err = Read(&server.Spec, nil, standard())
	require.NoError(t, err)
	return server, checked.Pod(server, Sidecar{Image: "sidecar", RunAsUser: 1000, ServiceAccount: "agones-sdk"})
}

func TestRefusalsNameTheField(t *testing.T) {
	const badMemory = "template.spec.containers[0].resources.limits.memory: quantities must"
	container := func(fields string) string { return `template: {spec: {containers: [{name: game, ` + fields + `}]}}` }
	for spec, want := range map[string]string{
		``:                                       "template: a Pod template is required",
		`template: {spec: {}}`:                   "template.spec.containers: at least one",
		`template: {spec: {containers: oops}}`:   "template.spec.containers: json: cannot unmarshal string",
		`template: {spec: {containers: {a: b}}}`: "template.spec.containers: json: cannot unmarshal object",
		container(`resources: {limits: {cpu: 1, memory: lots}}`):                     badMemory,
		container(`ports: [{containerPort: 1}, {containerPort: x}]`):                 "template.spec.containers[0].ports[1].containerPort:",
		container(`Image: game`):                                                     `template: unknown field "spec.containers[0].Image"`,
		`template: {spec: {containers: [{name: a}, {name: b}]}}`:                     `container: "" is not one of`,
		`template: {spec: {containers: [{name: agones-gameserver-sidecar}]}}`:        "template.spec: the container name",
		`ports: [{containerPort: 1, container: other}], ` + oneContainer:             "ports[0].container:",
		`ports: [{name: a}], ` + oneContainer:                                        "ports[0].containerPort: required",
		`ports: [{containerPort: 1}, {containerPort: 2, range: x}], ` + oneContainer: "ports[1].range:",
	} {
		_, err := ReadTemplate(template(t, spec), standard())
		assert.ErrorContains(t, err, "spec.template.spec."+want, spec)
	}
}

func TestDefaultPod(t *testing.T) {
	server, pod := build(t, `ports: [{containerPort: 7654}], template: {spec: {
		initContainers: [{name: setup}],
		containers: [{name: game, env: [{name: AGONES_SDK_GRPC_PORT, value: "1"}, {name: MAP, value: dust}]}]}}`)
	assert.Equal(t, []string{agonesv1.Finalizer}, server.Finalizers)
	assert.Equal(t, "game", server.Spec.Container)
	assert.Equal(t, "gameserver", pod.Labels[agonesv1.RoleLabel])
	assert.Equal(t, "eu.one", pod.Labels[agonesv1.GameServerLabel])
	assert.Equal(t, "eu-one", pod.Spec.Hostname)
	assert.Equal(t, corev1.RestartPolicyNever, pod.Spec.RestartPolicy)
	assert.Equal(t, "agones-sdk", pod.Spec.ServiceAccountName)
	assert.Len(t, pod.Spec.Affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution, 1)

	sdkPorts := []corev1.EnvVar{{Name: "AGONES_SDK_HTTP_PORT", Value: "9358"}, {Name: "AGONES_SDK_GRPC_PORT", Value: "9357"}}
	sidecar, setup, game := pod.Spec.InitContainers[0], pod.Spec.InitContainers[1], pod.Spec.Containers[0]
	assert.Equal(t, []string{"--grpc-port=9357", "--http-port=9358"}, sidecar.Args)
	assert.Empty(t, sidecar.VolumeMounts)
	assert.Equal(t, sdkPorts, setup.Env)
	assert.Equal(t, append(sdkPorts, corev1.EnvVar{Name: "MAP", Value: "dust"}), game.Env)
	assert.Equal(t, []corev1.ContainerPort{{ContainerPort: 7654, HostPort: 7000, Protocol: "UDP"}}, game.Ports)
	assert.Equal(t, []corev1.VolumeMount{{Name: "empty", MountPath: tokenPath, ReadOnly: true}}, game.VolumeMounts)
	assert.Equal(t, probe("/gshealthz", agonesv1.Health{InitialDelaySeconds: 5, PeriodSeconds: 5, FailureThreshold: 3}), game.LivenessProbe)
}

func TestTemplateKeepsItsOwnChoices(t *testing.T) {
	_, pod := build(t, `scheduling: Distributed, template: {spec: {hostname: mine, restartPolicy: Always, serviceAccountName: mine,
		containers: [{name: game, livenessProbe: {exec: {command: [ok]}}}]}}`)
	assert.Equal(t, "mine", pod.Spec.Hostname)
	assert.Equal(t, corev1.RestartPolicyAlways, pod.Spec.RestartPolicy)
	assert.Equal(t, "mine", pod.Spec.ServiceAccountName)
	assert.Empty(t, pod.Spec.Volumes)
	assert.Nil(t, pod.Spec.Affinity)
	assert.Nil(t, pod.Spec.Containers[0].LivenessProbe.HTTPGet)

	_, pod = build(t, `health: {disabled: true}, template: {spec: {volumes: [{name: empty}], containers: [{name: game}]}}`)
	assert.Nil(t, pod.Spec.Containers[0].LivenessProbe)
	assert.Equal(t, "empty-token", pod.Spec.Volumes[1].Name)
}

func TestEviction(t *testing.T) {
	with := func(metadata string) string {
		return `template: {metadata: ` + metadata + `, spec: {containers: [{name: game}]}}`
	}
	for spec, want := range map[string][3]string{ // status, annotation, label
		oneContainer: {"Never", "false", "false"},
		`eviction: {safe: OnUpgrade}, ` + oneContainer:                     {"OnUpgrade", "false", "true"},
		`eviction: {safe: Always}, ` + oneContainer:                        {"Always", "true", "true"},
		with(`{annotations: {` + autoscalerEvictAnnotation + `: "true"}}`): {"Always", "true", "true"},
		with(`{labels: {` + evictLabel + `: "true"}}`):                     {"Never", "false", "true"},
	} {
		server, pod := build(t, spec)
		got := [3]string{string(server.Status.Eviction.Safe), pod.Annotations[autoscalerEvictAnnotation], pod.Labels[evictLabel]}
		assert.Equal(t, want, got, spec)
	}
}

func TestKarpenterIsToldAsTheClusterAutoscalerIs(t *testing.T) {
	annotated := func(key, value string) string {
		return `template: {metadata: {annotations: {` + key + `: "` + value + `"}}, spec: {containers: [{name: game}]}}`
	}
	const always = `eviction: {safe: Always}, `
	for spec, want := range map[string]string{
		oneContainer: "true",
		`eviction: {safe: OnUpgrade}, ` + oneContainer:         "true",
		always + oneContainer:                                  "",
		annotated(autoscalerEvictAnnotation, "true"):           "",
		always + annotated(autoscalerEvictAnnotation, "false"): "true",
		annotated(karpenterAnnotation, "false"):                "false",
		always + annotated(karpenterAnnotation, "true"):        "true",
	} {
		_, pod := build(t, spec)
		assert.Equal(t, want, pod.Annotations["karpenter.sh/do-not-disrupt"], spec)
	}
}

func TestPortsAreReportedAsAdmitted(t *testing.T) {
	for name, tc := range map[string]struct {
		admit func(game *corev1.Container)
		want  [4]int32
	}{
		"unchanged":           {func(*corev1.Container) {}, [4]int32{7000, 7001, 7002, 4000}},
		"host port rewritten": {func(c *corev1.Container) { c.Ports[1].HostPort = 31000 }, [4]int32{31000, 7001, 7002, 4000}},
		"passthrough rewritten": {
			func(c *corev1.Container) { c.Ports[2].HostPort, c.Ports[2].ContainerPort = 32000, 32000 }, [4]int32{7000, 32000, 7002, 4000},
		},
		"host port removed": {func(c *corev1.Container) { c.Ports[1].HostPort = 0 }, [4]int32{7654, 7001, 7002, 4000}},
		"another port added": {
			func(c *corev1.Container) { c.Ports = append(c.Ports, corev1.ContainerPort{ContainerPort: 15090}) }, [4]int32{7000, 7001, 7002, 4000},
		},
		"all ports removed": {func(c *corev1.Container) { c.Ports = nil }, [4]int32{7000, 7001, 7002, 4000}},
	} {
		t.Run(name, func(t *testing.T) {
			server, pod := build(t, `ports: [{containerPort: 7654}, {portPolicy: Passthrough},
			  {containerPort: 7654, container: proxy}, {portPolicy: None, containerPort: 4000, hostPort: 9}],
				template: {spec: {initContainers: [{name: proxy, restartPolicy: Always}], containers: [{name: game, ports: [{containerPort: 9090}]}]}}`)
			assert.JSONEq(t, `{"game":[2]}`, pod.Annotations[passthroughAnnotation])
			tc.admit(&pod.Spec.Containers[0])
			var got [4]int32
			for i, port := range StatusPorts(&server.Spec, pod) {
				got[i] = port.Port
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestSameTemplate(t *testing.T) {
	const ports = `ports: [{containerPort: 1}], `
	pod := func(fields string) string {
		return `template: {spec: {containers: [{name: game, ports: [{containerPort: 2}], ` + fields + `}]}}`
	}
	base := ports + pod(`resources: {limits: {cpu: 500m}}`)
	for other, same := range map[string]bool{
		base: true,
		ports + pod(`resources: {limits: {cpu: 0.5}, requests: {}}, env: []`): true,
		`container: game, scheduling: Packed, immutableReplicas: 1, eviction: {}, counters: {},
		  health: {periodSeconds: 5}, sdkServer: {logLevel: Info},
		 ports: [{containerPort: 1, portPolicy: Dynamic, protocol: UDP, range: default}],
		 template: {metadata: {creationTimestamp: null},
		  spec: {containers: [{name: game, ports: [{containerPort: 2, protocol: TCP}], resources: {limits: {cpu: 500m}}}]}}`: true,
		ports + pod(`resources: {limits: {cpu: 501m}}`):          false,
		ports + pod(`resources: {limits: {cpu: 500m}}, typo: 1`): false,
		`health: {disabled: true}, ` + base:                      false,
		`counters: {rooms: {}}, ` + base:                         false,
	} {
		assert.Equal(t, same, SameTemplate(template(t, base), template(t, other)), other)
		assert.True(t, SameTemplate(template(t, other), template(t, other)), other)
	}
	labelled := template(t, base)
	labelled.Labels = map[string]string{"version": "2"}
	assert.False(t, SameTemplate(template(t, base), labelled))
}

func TestSidecarOnTheHostsNetworkAvoidsTheGamesOwnPorts(t *testing.T) {
	const spec = `ports: [{portPolicy: None, containerPort: %d}],
		template: {spec: {hostNetwork: true, containers: [{name: game, ports: [{containerPort: %d}]}]}}`
	first, _ := build(t, fmt.Sprintf(spec, 1, 2))
	drawn := hostports.SidecarPorts(first)
	require.Len(t, drawn, 3)
	second, _ := build(t, fmt.Sprintf(spec, drawn[0], drawn[1]))
	assert.NotContains(t, hostports.SidecarPorts(second), drawn[0])
	assert.NotContains(t, hostports.SidecarPorts(second), drawn[1])
	assert.Len(t, second.Spec.Ports, 1)
}
