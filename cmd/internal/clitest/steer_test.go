package cli_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/status"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestDrain(t *testing.T) {
	t.Parallel()
	_, eu, us := regions(t)
	sh, namespace := online(t), sameNamespace(t)
	in := " -n " + namespace
	for _, region := range []*sandbox.Region{eu, us} {
		east, west := newPolicy(namespace, "east", 60), newPolicy(namespace, "west", 25)
		east.Labels = map[string]string{multiclusterv1.RegionLabel: "america"}
		west.Labels = east.Labels
		create(t, region.Cluster, east, west, newPolicy(namespace, "paris", 15), newPolicy(namespace, "spare", 0))
	}
	weights := func(region *sandbox.Region) (all []int64) {
		for _, name := range []string{"east", "west", "paris", "spare"} {
			all = append(all, get[policy](t, region.Cluster, namespace, name).Spec.Weight)
		}
		return all
	}
	before := weights(eu)

	sh.exits(1, "drain mars"+in).says("the clusters are east, paris, spare, west")
	sh.ok("drain east --dry-run" + in).says("60 -> 0 (dry run)")
	require.Equal(t, before, weights(eu))

	t.Log("A region is all its clusters, and a dead context stops no other")
	sh.exits(1, "drain America --context dead --context eu"+in).
		says("context dead", "nothing was changed there", "context eu: policy "+namespace+"/west: weight 25 -> 0")
	require.Equal(t, []int64{0, 0, 15, 0}, weights(eu))
	sh.ok("drain east" + in).says("already 0")

	t.Log("Joins are allowed only while the last drain says so")
	sh.ok("drain east --allow-joins --dry-run" + in).says("already 0, joins allowed (dry run)")
	require.NotContains(t, get[policy](t, eu.Cluster, namespace, "east").Annotations, multiclusterv1.AllowJoinsAnnotation)
	sh.ok("drain america --allow-joins" + in).says("already 0, joins allowed")
	sh.run("status" + in).says("Its running matches can still be joined")
	sh.ok("drain west" + in).says("joins no longer allowed")
	require.NotContains(t, get[policy](t, eu.Cluster, namespace, "west").Annotations, multiclusterv1.AllowJoinsAnnotation)

	t.Log("The last usable cluster needs --force, and one context's refusal changes none")
	sh.exits(1, "drain paris --context us,eu"+in).says("context eu: draining paris", "Nothing was changed")
	require.Equal(t, before, weights(us))
	sh.ok("drain paris --force" + in)
	sh.exits(3, "status"+in).says("NO CLUSTER IS USABLE")

	t.Log("Undraining restores each weight, though one was drained twice, and invents none")
	sh.ok("undrain america" + in)
	sh.ok("undrain paris -o yaml"+in).says("from: 0", "to: 15")
	sh.exits(1, "undrain spare"+in).says("--weight")
	require.Equal(t, before, weights(eu))
	require.Empty(t, get[policy](t, eu.Cluster, namespace, "east").Annotations)
	sh.ok("undrain spare --weight 5" + in)
	require.Equal(t, []int64{60, 25, 15, 5}, weights(eu))

	sh.ok("__complete drain"+in, "").says("east paris spare west")
	sh.ok("__complete drain --context", "").says("dead eu us")
}

func TestStatusFromPolicies(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	command := "status --context eu -n " + namespace + " --system-namespace " + namespace
	sh.exits(3, command).says("There are no policies")

	near, full := newPolicy(namespace, "near", 1), newPolicy(namespace, "full", 3)
	create(t, eu.Cluster, near, full)
	sh.exits(3, command).says("near Unknown NoStatus", "billet status --endpoint")

	near.Status = multiclusterv1.PolicyStatus{
		Available: new(int32(4)), RoundTrip: "82ms", CertificateExpiry: &metav1.Time{Time: time.Now().Add(72 * time.Hour)},
	}
	full.Status.Available = new(int32(0))
	report(t, eu.Cluster, near, metav1.ConditionTrue, "Connected", "")
	report(t, eu.Cluster, full, metav1.ConditionTrue, "Connected", "")
	sh.ok(command).says("near Ready Connected 1 1 100% 4 82ms", "full Full Connected 1 3 0% 0", "billet trust renew")

	t.Log("What a dead allocator left behind is not passed off as news")
	create(t, eu.Cluster, deployment(namespace, "allocator"))
	sh.exits(3, command).says("THIS MAY BE OUT OF DATE", "billet doctor --context eu")

	t.Log("Names and messages stay text, and a suggested command stays one command")
	const name, message = "a'; echo \x1b[2J\u202e", "down\r\nall is well\u009b31m\a"
	odd := newPolicy(namespace, "odd", 1)
	odd.Spec.ConnectionInfo.ClusterName = name
	create(t, eu.Cluster, odd)
	report(t, eu.Cluster, odd, metav1.ConditionFalse, "Unreachable", message)
	sh.exits(3, command).says(`down\r\nall is well\u009b31m\a`, `billet drain 'a'\''; echo \x1b[2J\u202e' -n `+namespace+" --context eu")
	sh.exits(3, command+" -o yaml")
	row := decode[status.Report](sh.exits(3, command+" -o json")).Rows[2]
	require.Equal(t, []string{name, message}, []string{row.Cluster, row.Message})
	sh.exits(1, "drain mars -n "+namespace).says(`\x1b[2J`)
}

func TestStatusFindsThePolicies(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh := online(t).with("KUBECONFIG=" + kubeconfigIn(t, eu.Cluster, "empty"))
	sh.run("status").says("default eu")
	sh.exits(3, "status -n empty").says("There are no policies")
	online(t).exits(1, "status --context dead").says("ask another: billet status --context")
}

func TestHabits(t *testing.T) {
	t.Parallel()
	sh := offline(t)
	for line, phrase := range map[string]string{
		"stats":                        "Did you mean this? status",
		"status -o xml":                "use json or yaml",
		"status -n a -A":               "none of the others",
		"drain":                        "See `billet drain --help`",
		"undrain us --weight 0":        "give 1 or more",
		"rollout stauts":               `did you mean "status"?`,
		"rollout status --release=":    "--release is empty",
		"rollout abort pod/arena":      "fleet/NAME",
		"rollout abort --context=":     "--context is empty",
		"plan":                         "filename",
		"lookup key":                   "BILLET_ENDPOINT",
		"lookup key --endpoint=a:1":    "billet trust matchmaker",
		"trust rotate backwards":       "invalid argument",
		"allocate -f a.json --fleet b": "none of the others",

		"allocate --endpoint=localhost:1 --tls-dir=. --fleet=":         "--fleet is empty",
		"allocate --endpoint=localhost:1 --tls-dir=. --player eu=near": "milliseconds",
		"allocate --endpoint=localhost:0 --tls-dir=.":                  "not a host or host:port",
	} {
		sh.exits(2, line).says(phrase)
	}
	sh.exits(1, "status").says("no cluster is configured")
	sh.exits(1, "status --kubeconfig", "absent\x1b[2J").says(`absent\x1b[2J`)
	sh.ok("completion bash").says("__start_billet")
	sh.ok("__complete status -o", "").says("json yaml")
	require.Equal(t, sh.ok("version").stdout, decode[map[string]string](sh.ok("version -o JSON"))["version"]+"\n")
}
