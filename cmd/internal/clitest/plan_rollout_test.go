package cli_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/cmd/internal/cli/plan"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func rolloutManifest(namespace, name, spec string) string {
	const manifest = "apiVersion: billet.dev/v1\nkind: FleetRollout\nmetadata: {namespace: %s, name: %s}\nspec: {%s}\n"
	return fmt.Sprintf(manifest, namespace, name, spec)
}

func TestPlanReadsRollouts(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	sh.write("files/policies.yaml", policies)
	give := func(waves string) {
		sh.write("files/rollout.yaml", rolloutManifest("default", "careful", "fleetName: arena, waves: "+waves))
	}
	give("[[warsaw]]")
	sh.ok("plan -f files").says("paris warsaw 100%", "FleetRollout default/careful, for Fleet arena: Wave 1: warsaw "+
		"In no wave, so last: paris, virginia Share of new matches: 5% until 20 pass, then 50% until 100 pass, then all").omits("Warning")
	require.Equal(t, []string{"paris", "virginia"}, decode[plan.Report](sh.ok("plan -f files -o json")).Rollouts[0].Last)

	give("[[paris], [Warsaw]]")
	sh.exits(1, "plan -f files").says("rollout.yaml:4: spec.waves[1][0]: no policy", `did you mean "warsaw"?`)
	sh.ok("plan -f files/rollout.yaml").says("Wave 2: Warsaw", "were not checked")

	t.Log("A cluster needs no policy that names itself")
	give("[[tokyo], [paris]]")
	sh.exits(1, "plan -f files").says("--cluster-name")
	sh.ok("plan -f files --cluster-name tokyo").says("so last: virginia, warsaw")
	sh.write("files/own.yaml", "{apiVersion: multicluster.agones.dev/v1, kind: GameServerAllocationPolicy, "+
		"metadata: {name: here}, spec: {priority: 1, weight: 1}}")
	sh.ok("plan -f files").says("so last: virginia, warsaw", `"tokyo", so it was taken for this cluster`)
	give("[[tokyo], [osaka]]")
	sh.exits(1, "plan -f files").says(`names cluster "osaka"`)

	give("[[paris]]")
	sh.write("files/second.yaml", rolloutManifest("default", "second", "fleetName: arena"))
	sh.exits(1, "plan -f files").says("second.yaml:4: spec.fleetName: Fleet default/arena has another FleetRollout at files/rollout.yaml:1")
	sh.write("files/second.yaml", rolloutManifest("default", "careful", "fleetName: lobby"))
	sh.exits(1, "plan -f files").says("FleetRollout default/careful is also defined")
	sh.write("files/second.yaml", strings.Replace(rolloutManifest("default", "b", "fleetName: b"), "billet.dev", "agones.dev", 1))
	sh.exits(1, "plan -f files").says("a rollout is FleetRollout of billet.dev/v1")
	sh.write("files/second.yaml", rolloutManifest("default", "b", "fleetName: b, steps: [{share: 5%, matchs: 3}]"))
	sh.exits(1, "plan -f files").says(`did you mean "matches"?`)
}

// Plan has the CRD's CEL rules in Go, so this keeps the two alike.
func TestPlanRefusesTheRolloutsThatTheAPIServerDoes(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	namespace, specs := sandboxtest.Namespace(t, eu.Cluster), []string{"", "fleetName: Arena", "fleetName: a.b-c", "fleetName: a-"}
	durations := []string{`""`, `"10"`, "10", "0s", "1s", "0.9s", "1500ms", "10M", "1d", "168h", "168h1s", `" 1h30m "`, "-1h", "null"}
	for field, values := range map[string][]string{
		"healthyAfter": durations, "readyWithin": durations,
		"maxFailureRate": {`""`, "0%", "99.9%", "100%", `"0.05"`, "5", `" 5 % "`, `"5,5%"`},
		"urgentRelease":  {`""`, "1.4.3-hot_2", `"1.2 "`, "1.2", strings.Repeat("a", 64)},
		"waves": {
			"[]", "[a, b]", "[[]]", "[null]", "[[null]]", `[[""]]`, "[[a, a]]", "[[a], [b, a]]", `[["a, b"]]`, `[["a "]]`, "[[a, A], [b]]", "[[no]]",
			"[[a], [b], [c], [d], [e], [f], [g], [h], [i], [j], [k]]",
		},
		"steps": {
			"[]", "[null]", "[{share: 5%}]", "[{matches: 1}]", "[{share: 5%, matches: 0}]", "[{share: 5%, matches: 1000001}]",
			"[{share: 5, matches: 1}]", "[{share: 0.009%, matches: 1}]", "[{share: 0.01%, matches: 1}]", "[{share: 100.1%, matches: 1}]",
			`[{share: "", matches: 1}]`, `[{share: " 9 % ", matches: 1}, {share: 9%, matches: 1}, {share: 100%, matches: 1000000}]`,
			"[{share: 10%, matches: 1}, {share: 9%, matches: 1}]",
		},
	} {
		for _, value := range values {
			specs = append(specs, "fleetName: a, "+field+": "+value)
		}
	}
	refused := 0
	for i, spec := range specs {
		manifest := rolloutManifest(namespace, fmt.Sprint("r", i), spec)
		_, ours := plan.Read(plan.Input{Paths: []string{"-"}, Stdin: strings.NewReader(manifest)})
		var object unstructured.Unstructured
		require.NoError(t, yaml.Unmarshal([]byte(manifest), &object))
		theirs := eu.Client.Create(t.Context(), &object, client.DryRunAll)
		require.Equal(t, theirs == nil, ours == nil, "%s\nthe API server: %v\nplan: %v", spec, theirs, ours)
		if ours != nil {
			require.ErrorContains(t, ours, "standard input:4: spec")
			refused++
		}
	}
	require.NotZero(t, refused)
	require.Less(t, refused, len(specs))
}
