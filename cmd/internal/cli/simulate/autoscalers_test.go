package simulate

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func manifest(name, policy string) string {
	return fmt.Sprintf("apiVersion: autoscaling.agones.dev/v1\nkind: FleetAutoscaler\nmetadata: {name: %q}\n"+
		"spec:\n  fleetName: arena\n  policy: %s\n", name, policy)
}

func buffer(size, most int) string {
	return fmt.Sprintf("{type: Buffer, buffer: {bufferSize: %d, maxReplicas: %d}}", size, most)
}

func autoscalers(t testing.TB, manifests ...string) []Autoscaler {
	t.Helper()
	all, err := ReadAutoscalers([]string{"-"}, strings.NewReader(strings.Join(manifests, "---\n")))
	require.NoError(t, err)
	return all
}

func TestAutoscalersAreFoundAmongOtherObjects(t *testing.T) {
	var names []string
	for _, a := range autoscalers(t, "apiVersion: agones.dev/v1\nkind: Fleet\nspec: {anything: 1}\n", manifest("a", buffer(1, 5)), `
apiVersion: v1
kind: List
metadata: {resourceVersion: ""}
items:
- apiVersion: autoscaling.agones.dev/v1
  kind: FleetAutoscaler
  metadata: {name: b, namespace: games, creationTimestamp: "2026-01-01T00:00:00Z", generation: 2, resourceVersion: "7", managedFields: [{}]}
  spec:
    fleetName: arena
    policy: {type: Demand, demand: {maxReplicas: 5}}
    sync: {type: FixedInterval, fixedInterval: {seconds: 30}}
  status: {currentReplicas: 3, ofANewerRelease: true}
`, manifest("a", buffer(2, 5))) {
		names = append(names, a.Name)
	}
	require.Equal(t, []string{"a (standard input:5)", "b", "a (standard input:26)"}, names)
}

func TestBadAutoscalersAreRefused(t *testing.T) {
	good := manifest("a", buffer(2, 5))
	with := func(old, replacement string) string { return strings.Replace(good, old, replacement, 1) }
	nested := func(policy string) string {
		return manifest("a", "{type: Chain, chain: ["+buffer(1, 5)+", {type: Schedule, schedule: {policy: "+policy+"}}]}")
	}
	for _, tc := range [][2]string{
		{with("maxReplicas", "maxReplica"), `input:6: spec.policy.buffer: unknown field "maxReplica"; did you mean "maxReplicas"?`},
		{with(", maxReplicas: 5", ""), "input:6: spec.policy.buffer.maxReplicas: is required"},
		{with("type: Buffer", "type: buffer"), `did you mean "Buffer"?`},
		{with("5", "five"), "where a whole number belongs"},
		{with("2", `"2"`), "is neither a count nor a percentage"},
		{with("name:", "naame:"), `input:3: metadata: unknown field "metadata.naame"`},
		{with(`{name: "a"}`, "{}"), "metadata.name: is required"},
		{with("FleetAutoscaler", "FleetAutoScaler"), "an autoscaler is FleetAutoscaler of autoscaling.agones.dev/v1"},
		{with("kind", "Kind"), "needs apiVersion and kind"},
		{"apiVersion: v1\nkind: List\nitem: []", `did you mean "items"?`},
		{"apiVersion: agones.dev/v1\nkind: Fleet", "no FleetAutoscaler is in"},
		{manifest("a", "{type: Demand, demand: {maxReplicas: 5, missRate: 90%}}"), "input:6: spec.policy.demand.missRate:"},
		{manifest("a", "{type: Counter, counter: {key: a, bufferSize: 1, maxCapacity: 5}}"), "Counter cannot be simulated"},
		{nested("{type: List, list: {key: a, bufferSize: 1, maxCapacity: 5}}"), "chain[1].schedule.policy.type: List cannot be simulated"},
		{nested(`{type: Webhook, webhook: {url: "http://127.0.0.1"}}`), "Webhook cannot be simulated"},
		{nested(`{type: Wasm, wasm: {from: {url: {url: "http://127.0.0.1"}}}}`), "Wasm cannot be simulated"},
		{strings.Repeat(good+"---\n", maxAutoscalers+1), "more than 256 autoscalers"},
	} {
		_, err := ReadAutoscalers([]string{"-"}, strings.NewReader(tc[0]))
		require.ErrorContains(t, err, tc[1])
	}
}
