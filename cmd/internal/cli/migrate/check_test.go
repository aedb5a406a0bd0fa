package migrate

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/cmd/internal/cli/doctor"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

func chartFile(t *testing.T, name string) Values {
	t.Helper()
	text, err := os.ReadFile("../../../../charts/billet/" + name)
	require.NoError(t, err)
	values, err := Parse(text)
	require.NoError(t, err)
	return values
}

func TestDefaultsAreTheCharts(t *testing.T) {
	values := chartFile(t, "values.yaml")
	ports, _, err := unstructured.NestedMap(values, "allocator", "ports")
	require.NoError(t, err)
	require.Len(t, ports, len(otherPorts)+1)
	for name, port := range otherPorts {
		require.EqualValues(t, ports[name], port, name)
	}
	chart, err := ReadSettings(values)
	require.NoError(t, err)
	assumed, err := ReadSettings(nil)
	require.NoError(t, err)
	require.Equal(t, chart.Allocator, assumed.Allocator)
	require.Equal(t, chart.GameNamespaces, assumed.GameNamespaces)
	require.Equal(t, chart.TLS.Mode, assumed.TLS.Mode)
	require.Equal(t, chart.GameServers.AccountName, assumed.GameServers.AccountName)
	require.Equal(t, chart.controller().PortRanges, assumed.controller().PortRanges)
	require.Equal(t, chartFile(t, "Chart.yaml")["kubeVersion"], ">="+oldestKubernetes.String()+".0-0")
}

func TestOnlyAnOldKubernetesIsAProblem(t *testing.T) {
	for running, problems := range map[string]int{"v1.33.9-gke.100": 1, "v1.34.0-eks-1": 0, "v1.36.2+k3s1": 0} {
		e := &exam{check: &doctor.Check{}}
		e.checkVersion(running)
		require.Len(t, e.check.Findings, problems, running)
	}
}

// The check runs no CEL, so this holds its own rules to the CRD's.
func TestAutoscalersAreJudgedAsTheAPIServerWould(t *testing.T) {
	cluster := sandboxtest.Cluster(t)
	const buffer = "{type: Buffer, buffer: {bufferSize: 2, maxReplicas: 5}}"
	scheduled := func(policy string) string { return "{type: Schedule, schedule: {policy: " + policy + "}}" }
	during := func(period string) string {
		return "{type: Schedule, schedule: {policy: " + buffer + ", " + period + "}}"
	}
	policies := []string{
		during("activePeriod: {startCron: '@every 1h'}"), during("activePeriod: {startCron: '0 9 * * MON', duration: 1h}"),
		during("activePeriod: {duration: +1h}"), during("activePeriod: {timezone: Mars/Olympus}"),
		during("between: {start: '2020-01-01T00:00:00Z', end: '2021-01-01T00:00:00Z'}"),
		scheduled(scheduled(buffer)), "{type: Chain, chain: [{type: Chain}]}",
	}
	for _, policy := range []string{
		buffer, "{type: Buffer}", "{type: Wasm, wasm: {from: {url: {}}}}", "{type: Wasm, wasm: {from: {url: {url: 'https://a.example.com'}}}}",
		"{type: Buffer, buffer: {bufferSize: 3, minReplicas: 1, maxReplicas: 5}}",
		"{type: Buffer, buffer: {bufferSize: 9, maxReplicas: 5}}",
		"{type: Buffer, buffer: {bufferSize: 2, minReplicas: 6, maxReplicas: 5}}",
		"{type: Buffer, buffer: {bufferSize: 10%, maxReplicas: 5}}",
		"{type: Buffer, buffer: {bufferSize: 10%, minReplicas: 1, maxReplicas: 5}}",
		"{type: Counter, counter: {key: rooms, bufferSize: 10%, maxCapacity: 5}}",
		"{type: List, list: {key: players, bufferSize: 2, maxCapacity: 5}}",
		"{type: Webhook, webhook: {url: 'https://scaler.example.com'}}",
		"{type: Webhook, webhook: {url: scaler}}", "{type: Webhook, webhook: {}}",
		"{type: Webhook, webhook: {url: 'https://scaler.example.com', service: {name: scaler, namespace: default}}}",
	} {
		policies = append(policies, policy, scheduled(policy), "{type: Chain, chain: ["+scheduled(policy)+"]}")
	}
	for _, policy := range policies {
		var object unstructured.Unstructured
		require.NoError(t, yaml.Unmarshal([]byte(`{apiVersion: autoscaling.agones.dev/v1, kind: FleetAutoscaler,
			metadata: {name: a, namespace: default}, spec: {fleetName: game, policy: `+policy+"}}"), &object))
		e := &exam{check: &doctor.Check{}, lists: map[resourceKind]listing{fleets: {}, autoscalers: {items: []unstructured.Unstructured{object}}}}
		e.checkAutoscalers(t.Context())
		refusal := cluster.Client.Create(t.Context(), &object, client.DryRunAll)
		assert.Equal(t, refusal != nil, len(e.check.Findings) > 0, "%s\n%v\n%v", policy, refusal, e.check.Findings)
	}
}
