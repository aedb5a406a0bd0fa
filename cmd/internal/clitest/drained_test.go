package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestStatusNamesWhatStillSendsMatchesToADrainedCluster(t *testing.T) {
	t.Parallel()
	_, eu, us := regions(t)
	sh, namespace, other := online(t), sandboxtest.Namespace(t, eu.Cluster), sandboxtest.Namespace(t, eu.Cluster)
	command := "status -n " + namespace
	home, lima := newPolicy(namespace, "home", 1), newPolicy(namespace, "lima", 0)
	create(t, eu.Cluster, home, lima)
	lima.Status = multiclusterv1.PolicyStatus{FleetsComplete: true, ObservedGeneration: 1}
	report(t, eu.Cluster, home, metav1.ConditionTrue, "Local", "")
	report(t, eu.Cluster, lima, metav1.ConditionTrue, "Drained", "")
	sh.ok(command).says("lima is drained, and gets no new matches from this region.", "No match runs there any more").omits("partly")

	t.Log("A second policy, here and in another namespace")
	vip, ranked := newPolicy(namespace, "vip", 1), newPolicy(other, "lima", 1)
	vip.Spec.ConnectionInfo.ClusterName = "lima"
	create(t, eu.Cluster, vip, ranked, newPolicy(other, "home", 1))
	report(t, eu.Cluster, vip, metav1.ConditionTrue, "Connected", "")
	seen := sh.ok(command).says("1 partly drained", "lima is only partly drained", "policy "+namespace+"/vip", "policy "+other+"/lima").
		omits("gets no new matches").omits("any more")

	t.Log("An account that sees one namespace says so")
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "reader"}
	create(t, eu.Cluster,
		&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"list"}}}},
		&rbacv1.RoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "reader"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: namespace}},
		})
	config, err := clientcmd.LoadFromFile(contexts(t, eu, us))
	require.NoError(t, err)
	config.AuthInfos["eu"].Impersonate = namespace
	require.NoError(t, clientcmd.WriteToFile(*config, sh.path("reader")))
	sh.ok(seen.suggested("To drain it in every namespace:"))
	sh.ok(command).omits("partly")
	sh.with("KUBECONFIG="+sh.path("reader")).until(0, command,
		"no new matches from this region's namespace "+namespace, "Other namespaces may send it matches too")
}

func TestAnIncompleteDrainAcrossNamespacesHasItsCommands(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	near, far := newPolicy(namespace, "eu", 1), newPolicy(namespace, "us", 75)
	create(t, eu.Cluster, near, far)
	report(t, eu.Cluster, near, metav1.ConditionTrue, "Local", "")
	report(t, eu.Cluster, far, metav1.ConditionTrue, "Connected", "")
	far.Status.Conditions = append(far.Status.Conditions, metav1.Condition{
		Type: "PoliciesAgree", Status: metav1.ConditionFalse, Reason: "DrainDiffers", ObservedGeneration: 1, LastTransitionTime: metav1.Now(),
		Message: `cluster "us" has weight 75 in namespace ` + namespace + " here and 0 in namespace casual of us; run billet drain",
	})
	require.NoError(t, eu.Client.Status().Update(t.Context(), far))
	for _, verb := range []string{"status", "doctor"} {
		sh.exits(3, verb+" -n "+namespace).
			says("billet drain us -n "+namespace+" --context eu --context us", "billet undrain us -n casual --context eu --context us")
	}
}

func TestAMisspeltNamespaceIsNamed(t *testing.T) {
	t.Parallel()
	sh := online(t)
	for line, code := range map[string]int{"status": 3, "status --fleet game": 1, "doctor": 1} {
		sh.exits(code, line+" -n defaullt").says(`context eu has no namespace "defaullt"`, `did you mean "default"?`).omits("trust policies")
	}
}

func TestDrainingTheOnlyClusterWithAFleet(t *testing.T) {
	t.Parallel()
	_, eu, _ := regions(t)
	sh, namespace := online(t), sandboxtest.Namespace(t, eu.Cluster)
	in := " -n " + namespace
	create(t, eu.Cluster, newPolicy(namespace, "home", 1), newPolicy(namespace, "quito", 1))
	write := func(name, reason, soldOut string, fleets ...multiclusterv1.FleetCount) {
		p := get[policy](t, eu.Cluster, namespace, name)
		p.Status = multiclusterv1.PolicyStatus{FleetsComplete: true, ObservedGeneration: p.Generation, Fleets: fleets}
		if soldOut != "" {
			p.Status.SoldOut = []multiclusterv1.SoldOutFleet{{Name: soldOut}}
		}
		report(t, eu.Cluster, p, metav1.ConditionTrue, reason, "")
	}
	arena, lobby := multiclusterv1.FleetCount{Name: "arena", Ready: 2}, multiclusterv1.FleetCount{Name: "lobby"}
	write("home", "Local", "", lobby)
	write("quito", "Connected", "", arena, lobby)
	for _, line := range []string{"drain quito --dry-run", "drain quito"} {
		sh.ok(line + in).says("WARNING: no other usable cluster has Fleet " + namespace + "/arena").omits("lobby")
	}
	write("quito", "Drained", "arena", arena, lobby)
	sh.exits(3, "status --fleet arena"+in).
		says("home arena Absent", "quito has 2 Ready servers of it, but is drained", "No usable cluster has this Fleet").omits("replicas")

	t.Log("A Fleet that is starting servers needs no more")
	require.NoError(t, eu.Apply(t.Context(), sandbox.FleetManifest(namespace, "lobby", "none", 2)))
	fleet := get[agonesv1.Fleet](t, eu.Cluster, namespace, "lobby")
	fleet.Status.Replicas = 2
	require.NoError(t, eu.Client.Status().Update(t.Context(), fleet))
	write("home", "Local", "lobby", lobby)
	sh.exits(3, "status --fleet lobby"+in).says("home lobby Full", "It is starting 2 servers").omits("replicas")
}
