package cli_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/status"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// suggested is the command that follows a phrase.
func (r result) suggested(phrase string) string {
	r.t.Helper()
	found := regexp.MustCompile(regexp.QuoteMeta(phrase) + ` +billet (.*)`).FindStringSubmatch(r.stdout)
	require.NotNil(r.t, found, "it does not say %q", phrase)
	return found[1]
}

func TestStatusByFleet(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	command := "status -n " + namespace
	near, far, stock := newPolicy(namespace, "near", 1), newPolicy(namespace, "far", 0), newPolicy(namespace, "stock", 1)
	create(t, eu.Cluster, near, far, stock)
	write := func(farMatches int64, soldOut ...multiclusterv1.SoldOutFleet) {
		near.Status = multiclusterv1.PolicyStatus{
			Available: new(int32(4)), FleetsComplete: true, SoldOut: soldOut, ObservedGeneration: 1,
			Fleets: []multiclusterv1.FleetCount{{Name: "arena", Allocated: 7}, {Name: "lobby", Ready: 4, Allocated: 1}},
		}
		far.Status = multiclusterv1.PolicyStatus{
			Available: new(int32(0)), FleetsComplete: true, SoldOut: soldOut, ObservedGeneration: 1,
			Fleets: []multiclusterv1.FleetCount{{Name: "arena", Allocated: farMatches}},
		}
		report(t, eu.Cluster, near, metav1.ConditionTrue, "Local", "")
		report(t, eu.Cluster, far, metav1.ConditionTrue, "Drained", "")
		report(t, eu.Cluster, stock, metav1.ConditionTrue, "AgonesOnly", "")
	}

	write(2)
	sh.ok(command).says("Clusters: 1 Drained, 2 Ready.", "2 matches still run there", "Add --context for each other region").omits("old out")
	sh.ok(command+" --fleet", " Arena").says("near arena Full Local 0 7", "far arena Drained Drained 0 2",
		"stock arena Ready AgonesOnly unknown unknown", "2 matches of arena still run there")
	rows := decode[status.FleetReport](sh.ok(command + " --fleet lobby -o json")).Rows
	require.Equal(t, []*int64{new(int64(0)), new(int64(4)), nil}, []*int64{rows[0].Available, rows[1].Available, rows[2].Available})
	sh.exits(1, command+" --fleet arnea").says(`did you mean "arena"?`, "The Fleets are arena, lobby", "do not say: stock")
	sh.exits(2, command+" --fleet=").says("--fleet is empty")

	t.Log("Being sold out fails the whole status only once requests do")
	write(0, multiclusterv1.SoldOutFleet{Name: "arena"})
	seen := sh.ok(command).says("Sold out: arena.", "No match runs there any more").omits("REQUESTS FAIL")
	sh.exits(3, seen.suggested("By cluster:")).says("Fleet arena is sold out", "No match of arena runs there any more")
	write(0, multiclusterv1.SoldOutFleet{Name: "arena", Refusing: true})
	sh.exits(3, command).says("REQUESTS FAIL. Sold out: arena.")
	require.Equal(t, []status.SoldOut{{Namespace: namespace, Fleet: "arena", Refusing: true}},
		decode[status.Report](sh.exits(3, command+" -o json")).SoldOut)
	sh.ok(command + " --fleet lobby").omits("arena")
	sh.exits(3, "doctor -n "+namespace).says("Fleet "+namespace+"/arena is sold out", "billet status --fleet arena -n "+namespace)
}

func TestOtherContextsAreSuggestedOnlyIfTheOneInUseIsNamedAfterACluster(t *testing.T) {
	t.Parallel()
	_, eu, us := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	near, far := newPolicy(namespace, "eu", 1), newPolicy(namespace, "us", 0)
	create(t, eu.Cluster, near, far)
	report(t, eu.Cluster, near, metav1.ConditionTrue, "Local", "")
	report(t, eu.Cluster, far, metav1.ConditionTrue, "Drained", "")
	in := " -n " + namespace
	everywhere := "billet undrain us" + in + " --context eu --context us"
	sh.ok("status" + in).says(everywhere)
	sh.run("doctor" + in).says(everywhere)
	sh.ok("drain us --dry-run" + in).says("For us:")

	config, err := clientcmd.LoadFromFile(contexts(t, eu, us))
	require.NoError(t, err)
	config.Contexts["staging"] = config.Contexts["eu"]
	require.NoError(t, clientcmd.WriteToFile(*config, sh.path("both")))
	for _, verb := range []string{"status", "doctor", "drain us --dry-run"} {
		sh.run(verb+in+" --context staging --kubeconfig", sh.path("both")).says("--context for each").omits("--context us")
	}
}

func TestDrainSaysWhatItLeftAndHowToUndoIt(t *testing.T) {
	t.Parallel()
	_, eu, us := regions(t)
	sh, first := online(t), sameNamespace(t)
	second := first + "-2"
	for _, region := range []*sandbox.Region{eu, us} {
		require.NoError(t, region.CreateNamespace(t.Context(), second))
		annex := newPolicy(first, "oslo-2", 2)
		annex.Labels = map[string]string{multiclusterv1.RegionLabel: "oslo"}
		create(t, region.Cluster, newPolicy(first, "oslo", 1), annex, newPolicy(second, "oslo", 3),
			newPolicy(first, "eu", 1), newPolicy(first, "us", 1), newPolicy(second, "us", 1))
	}
	weights := func() (all []int64) {
		for _, region := range []*sandbox.Region{eu, us} {
			for _, name := range [][2]string{{first, "oslo"}, {first, "oslo-2"}, {second, "oslo"}} {
				all = append(all, get[policy](t, region.Cluster, name[0], name[1]).Spec.Weight)
			}
		}
		return all
	}

	one := sh.ok("drain oslo -n "+first).says("NOT DRAINED", first+"/oslo-2, for cluster oslo-2 in region oslo", second+"/oslo,",
		"billet status --watch -n "+first+" --context eu", "For us: billet drain oslo -n "+first+" --context us")
	require.Equal(t, []int64{0, 2, 3, 1, 2, 3}, weights())
	require.Equal(t, "drain oslo --region -A --context eu", one.suggested("To drain those too:"))

	t.Log("The undo of a wider drain covers each context, and leaves what was drained before")
	all := sh.ok("drain oslo --region -A --context eu,us").omits("NOT DRAINED")
	require.Equal(t, []int64{0, 0, 0, 0, 0, 0}, weights())
	undo := regexp.MustCompile(`To undo this: +billet (.*)`).FindAllStringSubmatch(all.stdout, -1)
	for _, line := range undo {
		sh.ok(line[1])
	}
	require.Equal(t, []int64{0, 2, 3, 1, 2, 3}, weights())
	sh.ok(one.suggested("To undo this:")).omits("STILL DRAINED")
	require.Equal(t, []int64{1, 2, 3, 1, 2, 3}, weights())

	t.Log("An undrain says what it left too")
	all = sh.ok("drain oslo --region -A --context eu,us")
	require.Equal(t, "undrain oslo --region -A --context eu --context us", all.suggested("To undo this:"))
	sh.ok(sh.ok("undrain oslo --context eu,us -n "+second).says("STILL DRAINED", first+"/oslo-2").suggested("To undrain those too:"))
	require.Equal(t, []int64{1, 2, 3, 1, 2, 3}, weights())

	sh.ok("drain oslo --dry-run -o json -n "+first).says(`"left"`, `"cover"`).omits(`"undo"`)
	sh.exits(1, "drain oslo-2 --region -n "+first).says("the regions are eu, oslo, us")
	sh.exits(1, "drain oslo --region --policy olso-2 -n "+first).says(`did you mean "oslo-2"?`)
	sh.exits(2, "drain oslo --policy=").says("--policy is empty")
}
