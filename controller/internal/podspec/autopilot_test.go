package podspec

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/hostports"
)

const gameTemplate = `template: {spec: {containers: [{name: game}]}}`

var autopilot = Autopilot{Range: hostports.Range{Min: 7000, Max: 7001}}

func onAutopilot(t *testing.T, fields string) (*agonesv1.GameServer, *corev1.Pod, error) {
	server := &agonesv1.GameServer{}
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+fields+"}"), &server.Spec))
	spec, err := Read(&server.Spec, nil, autopilot)
	if err != nil {
		return nil, nil, err
	}
	spec.Prepare(server)
	spec, err = Read(&server.Spec, nil, autopilot)
	require.NoError(t, err)
	return server, spec.Pod(server, Sidecar{}), nil
}

func TestAutopilotRefuses(t *testing.T) {
	for fields, want := range map[string]string{
		`scheduling: Distributed`:                                             "spec.scheduling: GKE Autopilot cannot run Distributed",
		`ports: [{portPolicy: Static, containerPort: 1, hostPort: 1}]`:        "spec.ports[0].portPolicy: Static is not supported",
		`ports: [{containerPort: 1}, {portPolicy: Passthrough}]`:              "spec.ports[1].portPolicy: Passthrough is not supported",
		`ports: [{containerPort: 1, range: voice}]`:                           "spec.ports[0].range: GKE Autopilot has only",
		`ports: [{containerPort: 1}, {containerPort: 2}, {containerPort: 3}]`: "holds 2 ports but one server needs 3",
	} {
		_, _, err := onAutopilot(t, fields+", "+gameTemplate)
		require.ErrorContains(t, err, want)
	}
	_, _, err := onAutopilot(t, `template: {spec: {hostNetwork: true, containers: [{name: game}]}}`)
	assert.ErrorContains(t, err, "spec.template.spec.hostNetwork")
}

func TestAutopilotLeavesWhatTheTemplateSets(t *testing.T) {
	_, pod, err := onAutopilot(t, `ports: [{portPolicy: None, containerPort: 1}], template: {
	  metadata: {annotations: {autopilot.gke.io/primary-container: other}},
	  spec: {securityContext: {seccompProfile: {type: RuntimeDefault}}, containers: [{name: game}]}}`)
	require.NoError(t, err)
	assert.Equal(t, "other", pod.Annotations[primaryContainerAnnotation])
	assert.Equal(t, corev1.SeccompProfileTypeRuntimeDefault, pod.Spec.SecurityContext.SeccompProfile.Type)
	assert.NotContains(t, pod.Annotations, PortAssignmentAnnotation, "it needs no host port")
}

func TestAutopilotReportsAllItsPortsOrNone(t *testing.T) {
	server, pod, err := onAutopilot(t, `ports: [{name: a, containerPort: 10}, {name: b, containerPort: 20}], `+gameTemplate)
	require.NoError(t, err)
	for _, answer := range []string{
		``, `{`, `{"min":7000,"max":7001}`, `{"min":7000,"portsAssigned":{"1":7001}}`, `{"min":7000,"portsAssigned":{"1":1,"2":2}}`,
		`{"portsAssigned":{"1":7001,"2":0}}`, `{"portsAssigned":{"1":7001,"2":70000}}`, `{"portsAssigned":{"1":7001,"2":"7000"}}`,
	} {
		pod.Annotations[PortAssignmentAnnotation] = answer
		ports, err := autopilot.Ports(&server.Spec, pod)
		require.ErrorContains(t, err, "assigns no host port", answer)
		assert.Empty(t, ports)
	}

	pod.Annotations[PortAssignmentAnnotation] = `{"min":7000,"max":7001,"portsAssigned":{"1":7001,"2":7000}}`
	admitted := pod.Spec.Containers[0].Ports
	admitted[0].HostPort, admitted[1].HostPort = 7001, 7000
	for name, change := range map[string]func(*agonesv1.Port){
		"placeholder":          func(*agonesv1.Port) {},
		"written back":         func(p *agonesv1.Port) { p.HostPort = 7001 },
		"applied again":        func(p *agonesv1.Port) { p.HostPort = 0 },
		"Agones's Passthrough": func(p *agonesv1.Port) { p.PortPolicy, p.ContainerPort = agonesv1.PortPassthrough, 1 },
	} {
		spec := server.Spec.DeepCopy()
		change(&spec.Ports[0])
		ports, err := autopilot.Ports(spec, pod)
		require.NoError(t, err, name)
		assert.Equal(t, []agonesv1.StatusPort{{Name: "a", Port: 7001}, {Name: "b", Port: 7000}}, ports, name)
	}
}
