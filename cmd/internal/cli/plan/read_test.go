package plan_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/plan"
)

const sample = `apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata:
  name: eu
spec:
  priority: 1
  weight: 100
  connectionInfo:
    clusterName: eu
    allocationEndpoints: [eu.example.com]
    namespace: games
`

func read(text string) (*plan.Files, error) {
	return plan.Read(plan.Input{Paths: []string{"-"}, Stdin: strings.NewReader(text), Namespace: "default"})
}

func edited(from, to string) string { return strings.Replace(sample, from, to, 1) }

func TestEveryWayOfSavingGivesTheSamePolicy(t *testing.T) {
	want := &multiclusterv1.GameServerAllocationPolicy{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(sample), want))
	want.Namespace = "default"
	asJSON, err := yaml.YAMLToJSON([]byte(sample))
	require.NoError(t, err)
	powerShell, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+strings.ReplaceAll(sample, "\n", "\r\n"))))
	require.NoError(t, err)
	item := "- " + strings.ReplaceAll(sample, "\n", "\n  ")

	for name, text := range map[string]string{
		"comments and empty documents": "# é\n---\n---\n" + edited("100", "100 # all") + "---\n# end\n",
		"a byte-order mark and CRLF":   "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16":                       string(powerShell),
		"JSON":                         string(asJSON),
		"JSON with tabs and \\/":       strings.NewReplacer(",", ",\n\t", "{", "{\n\t", "/", `\/`).Replace(string(asJSON)),
		"a JSON array":                 "[" + string(asJSON) + "]",
		"a List":                       "apiVersion: v1\nkind: List\nitems:\n" + item,
		"a bare list":                  item,
		"beside another kind":          "apiVersion: v1\nkind: Secret\n---\n" + sample,
		"from kubectl get":             edited("spec:", "  creationTimestamp: 2030-01-01T00:00:00Z\nspec:") + "status: {available: 3}\n",
		"an alias":                     strings.NewReplacer("  name: eu", "  name: &n eu", "clusterName: eu", "clusterName: *n").Replace(sample),
		"a merge that is overridden":   edited("  priority: 1", "  <<: {priority: 1, weight: 5}"),
		"a whole number as a decimal":  edited("100", "100.0"),
	} {
		t.Run(name, func(t *testing.T) {
			files, err := read(text)
			require.NoError(t, err)
			require.Equal(t, []*multiclusterv1.GameServerAllocationPolicy{want}, files.Policies)
		})
	}
}

func TestMistakesHaveTheirLine(t *testing.T) {
	var many strings.Builder
	for i := range 1001 {
		many.WriteString(edited("name: eu", fmt.Sprint("name: eu", i)) + "---\n")
	}
	for want, text := range map[string]string{
		`:9: spec.connectionInfo: unknown field "clustername"; did you mean "clusterName"?`: edited("clusterName", "clustername"),
		`:9: spec.connectionInfo.clusterName: Kubernetes reads no as a number or a boolean`: edited("clusterName: eu", "clusterName: no"),

		`:5: metadata: unknown field "lables"`:                         edited("spec:", "  lables: {}\nspec:"),
		`:5: metadata.labels[v]: Kubernetes reads 1.10`:                edited("spec:", "  labels: {v: 1.10}\nspec:"),
		`:5: annotation billet.dev/timeout is "750"`:                   edited("spec:", "  annotations: {billet.dev/timeout: '750'}\nspec:"),
		`:5: annotation billet.dev/compare is "never"`:                 edited("spec:", "  annotations: {billet.dev/compare: never}\nspec:"),
		`:4: metadata.name: Invalid value`:                             edited("name: eu", "name: EU"),
		`:6: spec.weight: is required`:                                 edited("weight: 100", "weight:"),
		`:7: spec.weight is negative`:                                  edited("100", "-1"),
		`:7: spec.weight: found "100" where a whole number belongs`:    edited("100", `"100"`),
		`:7: spec.weight: found "60%"`:                                 edited("100", "60%"),
		`:7: spec.weight: YAML can read 010 as octal`:                  edited("100", "010"),
		`:7: spec.weight: 0.5 has a decimal point`:                     edited("100", "0.5"),
		`:7: spec.weight: 1.000 has a decimal point`:                   edited("100", "1.000"),
		`:6: spec.priority: 3000000000 is too large`:                   edited("priority: 1", "priority: 3000000000"),
		`:9: spec.connectionInfo.namespace: is required`:               edited("    namespace: games\n", ""),
		`:10: spec.connectionInfo.allocationEndpoints[0] is "https://`: edited("[eu.example.com]", "['https://eu.example.com']"),
		`:10: spec.connectionInfo.allocationEndpoints: is empty`:       edited("[eu.example.com]", "[]"),
		`:10: spec.connectionInfo.allocationEndpoints: found "eu.`:     edited("[eu.example.com]", "eu.example.com"),
		`:12: spec.connectionInfo.serverCa: is not base64`:             sample + "    serverCa: -----BEGIN\n",
		`:12: spec.connectionInfo.serverCa: is not PEM`:                sample + "    serverCa: aGVsbG8=\n",
		`:3: a stray byte-order mark`:                                  "\ufeff# one\n---\n\ufeff" + sample,
		`:5: metadata: unknown field "billet.dev/timeout"`:             edited("spec:", "  billet.dev/timeout:\n    a: b\nspec:"),
		`:12: apiVersion is given twice, first on line 1`:              sample + sample,
		`:16: metadata.name: policy default/eu is also defined`:        sample + "---\n" + sample,
		`:1: "GameserverAllocationPolicy" of`:                          edited("GameServer", "Gameserver"),
		`of "agones.dev/v1" is unknown`:                                edited("multicluster.", ""),
		`:1: an object needs apiVersion and kind`:                      edited("kind", "Kind"),
		`indent with spaces, not tabs`:                                 edited("  name", "\tname"),
		`line 1 has a Markdown fence`:                                  "```yaml\n" + sample + "```\n",
		`line 2 has a no-break space`:                                  edited("kind: ", "kind:\u00a0"),
		`line 2 has a comment`:                                         "{\n// eu\n\"a\": {\"b\": 1}}",
		`no GameServerAllocationPolicy is in -`:                        "# nothing\n",
		`more than 1000 policies`:                                      many.String(),
		`nested more than`:                                             "&a [*a]",
		`merges are nested`:                                            "&a {<<: *a}",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := read(text)
			require.ErrorContains(t, err, want)
		})
	}
}

func TestSharesAddUpInEveryOutage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text strings.Builder
		usable := map[string]bool{}
		for i := range rapid.IntRange(1, 6).Draw(t, "policies") {
			cluster, weight := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "cluster"), rapid.IntRange(0, 3).Draw(t, "weight")
			if weight > 0 {
				usable[cluster] = true
			}
			text.WriteString(strings.NewReplacer("  name: eu", fmt.Sprintf("  name: p%d\n  labels: {id: p%[1]d}", i),
				"clusterName: eu", "clusterName: "+cluster, "eu.example", cluster+".example",
				"100", fmt.Sprint(weight), "priority: 1", fmt.Sprint("priority: ", rapid.IntRange(0, 2).Draw(t, "priority"))).Replace(sample) + "---\n")
		}
		files, err := read(text.String())
		require.NoError(t, err)
		report := files.Report(labels.Everything())
		require.Equal(t, len(usable) == 0, report.Stranded())
		for _, outage := range report.Namespaces[0].Outages {
			var total float64
			for _, share := range outage.Shares {
				require.True(t, usable[share.Cluster])
				require.NotContains(t, outage.Down, share.Cluster)
				total += share.Share
			}
			require.InDelta(t, min(len(usable)-len(outage.Down), 1), total, 1e-9)
		}
	})
}
