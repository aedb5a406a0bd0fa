package cli_test

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

//go:embed testdata/policies.yaml
var policies string

func TestPlanNeedsNoCluster(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	sh.write("policies/all.yaml", policies)
	sh.write("policies/kustomization.yaml", "resources: [all.yaml]")
	sh.write("policies/README.md", "not: [yaml")
	sh.write("policies/old/all.YML", policies)
	require.Equal(t, `Namespace default:
POLICY     CLUSTER    REGION     PRIORITY   WEIGHT   SHARE   NOTE
paris      paris      eu         1          60       60%     -
warsaw     warsaw     eu         1          40       40%     -
virginia   virginia   virginia   2          100      0%      standby

IF DOWN OR FULL   TRAFFIC GOES TO
paris             warsaw 100%
warsaw            paris 100%
paris, warsaw     virginia 100%

Warning: policies/old was not read; pass -R for subdirectories
`, sh.ok("plan -f policies/").stdout)

	sh.exits(1, "plan -f policies -R").
		says("policies/old/all.YML:5: metadata.name: policy default/paris is also defined at policies/all.yaml:2")
	sh.ok("plan -f policies --policy-selector !topology.kubernetes.io/region").
		says("60 0% not selected", "virginia nowhere: requests fail")
	sh.exits(3, "plan -f policies --policy-selector tier=none").says("NO CLUSTER GETS TRAFFIC")
	sh.write("typo.yaml", strings.Replace(policies, "weight: 40", "wieght: 40", 1))
	sh.exits(1, "plan -f policies/all.yaml typo.yaml").
		says(`typo.yaml:24: spec: unknown field "wieght"; did you mean "weight"?`).omits("SHARE")
}

func TestPlanAgainstACluster(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	in := " -n " + namespace
	require.NoError(t, eu.Apply(t.Context(), []byte(strings.ReplaceAll(policies, "metadata:\n", "metadata:\n  namespace: "+namespace+"\n"))))
	sh.write("all.yaml", policies)
	sh.ok("plan -f all.yaml --diff" + in).says("No change from context eu")

	sh.ok("drain warsaw" + in)
	sh.write("all.yaml", strings.NewReplacer("name: virginia", "name: ohio", "paris.example.com", "lyon.example.com").Replace(policies))
	sh.ok("plan -f all.yaml --context eu"+in).says(
		"paris 100% 60% endpoints paris.example.com:443 -> lyon.example.com:443",
		"warsaw 0% 40% weight 0 -> 40; UNDOES A DRAIN", "ohio 0% 0% new", "virginia 0% 0% not in the files")
	require.Zero(t, get[policy](t, eu.Cluster, namespace, "warsaw").Spec.Weight)
}
