//go:build chart

package chart

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/manual"
)

// needed prints the identity of each object that a running match depends on.
const needed = `kubectl get -o jsonpath='{.items[*].metadata.uid}' crd/gameservers.agones.dev gameservers.agones.dev/match \
	sa/agones-sdk clusterrole/agones-sdk rolebinding/agones-sdk-access pdb/agones-gameserver-safe-to-evict-false`

const confinement = "kubectl get validatingadmissionpolicy/billet-sidecars validatingadmissionpolicybinding/billet-sidecars"

// createMatch makes a server that the stand-in's webhooks admit.
const createMatch = `echo '{apiVersion: agones.dev/v1, kind: GameServer, metadata: {name: match, labels: {admitted: x}},
	spec: {template: {spec: {containers: [{name: game, image: game}]}}}}' | sed '1s/^/---\n/' | kubectl create -f -`

// besideAgones takes the manual's first step. The release that stands in for Agones has its objects and nothing that runs.
// So these tests show what the manual's commands do to those objects, and not how Agones's own processes behave.
func besideAgones(t *testing.T) (manual.Shell, *sandbox.Cluster) {
	shell, cluster := newCluster(t)
	shell.Run(t, `helm install agones ./agones -n agones-system --create-namespace --server-side=false
		kubectl wait crd/gameservers.agones.dev --for condition=Established
		`+createMatch)
	shell.Examples = strings.NewReplacer("billet migrate", sandboxtest.Build(t, "cmd/billet")+" migrate")
	shell.Follow(t, "migrate.md", "values")
	shell.Follow(t, "migrate.md", "beside")
	shell.Follow(t, "migrate.md", "switch")
	return shell, cluster
}

// selected names the Deployments whose Pods are behind Agones's load balancer.
func selected(t *testing.T, cluster *sandbox.Cluster) (names []string) {
	service, err := cluster.Core.CoreV1().Services("agones-system").Get(t.Context(), "agones-allocator", metav1.GetOptions{})
	require.NoError(t, err)
	deployments, err := cluster.Core.AppsV1().Deployments("agones-system").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, deployment := range deployments.Items {
		if *deployment.Spec.Replicas > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(deployment.Spec.Template.Labels)) {
			names = append(names, deployment.Name)
		}
	}
	return names
}

func TestMigrationKeepsWhatMatchesDependOn(t *testing.T) {
	t.Parallel()
	shell, cluster := besideAgones(t)
	const identities = needed + `
		kubectl get -o jsonpath='{.items[*].metadata.uid}' -n agones-system svc/agones-allocator svc/agones-ping-udp-service secret/allocator-tls`
	before := shell.Run(t, identities)
	require.Equal(t, []string{"billet-allocator"}, selected(t, cluster))

	t.Log("The chart refuses while Agones is live, though it holds no lease")
	const early = "helm upgrade billet charts/billet -n agones-system -f eu.yaml --take-ownership --force-conflicts"
	const stop = "kubectl scale deployment agones-controller -n agones-system --replicas 0"
	output, err := shell.Try(early)
	require.Error(t, err)
	require.Contains(t, output, stop)
	output, err = shell.Try(stop + "\n" + early)
	require.Error(t, err)
	require.NotContains(t, output, stop)
	require.Contains(t, output, "kubectl delete mutatingwebhookconfiguration agones-mutation-webhook")
	require.Contains(t, output, "kubectl delete validatingwebhookconfiguration agones-validation-webhook")
	shell.Run(t, early+" --set checkCluster=false --dry-run=server >/dev/null")

	t.Log("A rollback of the controller step takes nothing from the servers, and the step can be repeated")
	shell.Follow(t, "migrate.md", "controller")
	shell.Run(t, "helm rollback billet 1 -n agones-system\n"+confinement)
	require.Equal(t, before, shell.Run(t, identities))
	shell.Run(t, early)

	shell.Follow(t, "migrate.md", "tidy")
	require.Equal(t, before, shell.Run(t, identities))
	require.Equal(t, "billet", shell.Run(t, "helm list -q -n agones-system"))
	require.Equal(t, "billet-allocator billet-controller billet-ping",
		shell.Run(t, "kubectl get deploy -n agones-system -o jsonpath={.items[*].metadata.name}"))
	require.NotRegexp(t, "webhook|allocation.agones",
		shell.Run(t, "kubectl get mutatingwebhookconfiguration,validatingwebhookconfiguration,apiservice -o name"))
	require.NotContains(t, shell.Run(t, "kubectl get pdb,priorityclass,secret -n agones-system -o name"), "/agones-")
	require.Contains(t, shell.Run(t, "kubectl get crd gameservers.agones.dev -o jsonpath={.spec.versions[0].selectableFields}"),
		".status.state")

	t.Log("Moving to billet trust keeps the old callers until the last step")
	shell.Examples = strings.NewReplacer("billet trust", filepath.Clean(sandboxtest.Build(t, "cmd/billet"))+" trust",
		"--context eu", "--context "+shell.Run(t, "kubectl config current-context"))
	const flags = "kubectl get deploy billet-allocator -n agones-system -o jsonpath={.spec.template.spec.containers[0].args}"
	shell.Follow(t, "migrate.md", "trust-both")
	shell.Run(t, `kubectl get secret allocator-client-ca -n agones-system -o jsonpath='{.data.billet-ca\.crt}' | base64 -d >trusted
		kubectl get secret billet-identity -n agones-system -o jsonpath='{.data.ca\.crt}' | base64 -d | cmp - trusted
		test -s trusted`)
	require.NotEmpty(t, shell.Run(t, `kubectl get secret allocator-client-ca -n agones-system -o jsonpath='{.data.client-ca\.crt}'`))
	shell.Follow(t, "migrate.md", "trust-serve")
	require.Regexp(t, "--tls-secret=billet-identity.*--client-ca-secret=allocator-client-ca", shell.Run(t, flags))
	shell.Follow(t, "migrate.md", "trust-only")
	require.Contains(t, shell.Run(t, flags), "--tls-secret=billet-identity")
	require.NotContains(t, shell.Run(t, flags), "--client-ca-secret")
}

func TestGoingBackLeavesNoGap(t *testing.T) {
	t.Parallel()
	shell, cluster := besideAgones(t)
	before := shell.Run(t, needed)

	t.Log("An upgrade that fails half way has not marked what it could not take over")
	failing := shell
	failing.Examples = strings.NewReplacer("--force-conflicts", "|| helm rollback billet 1 -n agones-system")
	require.Contains(t, failing.Follow(t, "migrate.md", "controller"), "Rollback was a success")
	require.Equal(t, before, shell.Run(t, needed))
	shell.Follow(t, "migrate.md", "controller")

	shell.Follow(t, "migrate.md", "back-billet")
	require.Equal(t, []string{"billet-allocator"}, selected(t, cluster))
	shell.Follow(t, "migrate.md", "back-agones")
	require.Equal(t, []string{"billet-allocator"}, selected(t, cluster))
	require.Contains(t, shell.Run(t, "kubectl get service agones-allocator -n agones-system -o jsonpath={.spec.selector}"),
		"multicluster.agones.dev/role", "Helm merges the two selectors")
	shell.Follow(t, "migrate.md", "back-switch")
	require.Equal(t, []string{"agones-allocator", "billet-allocator"}, selected(t, cluster))
	shell.Follow(t, "migrate.md", "back-uninstall")
	require.Equal(t, []string{"agones-allocator"}, selected(t, cluster))

	require.Equal(t, before, shell.Run(t, needed))
	require.Equal(t, "1", shell.Run(t, "kubectl get deploy agones-controller -n agones-system -o jsonpath={.spec.replicas}"))
	require.Empty(t, shell.Run(t, "kubectl get crd gameservers.agones.dev -o jsonpath={.spec.versions[0].selectableFields}"))
	shell.Run(t, "kubectl get mutatingwebhookconfiguration/agones-mutation-webhook apiservice/v1.allocation.agones.dev")
}

// No command has marked these objects, as the migration's do.
func TestNoChangeOfAReleaseCutsOffServers(t *testing.T) {
	t.Parallel()
	shell, cluster := newCluster(t)
	shell.Run(t, "kubectl create -f cluster.yaml\n"+install+"--set mode=beside-agones\n"+install+`
		kubectl wait crd/gameservers.agones.dev --for condition=Established
		`+createMatch)
	before := shell.Run(t, needed)
	const elsewhere = install + "--set 'gameNamespaces={games}'"

	t.Log("As the first release left it")
	requireLookForAgones(t, shell)
	output, err := shell.Try("kubectl annotate rolebinding agones-sdk-access helm.sh/resource-policy-\n" + elsewhere)
	require.Error(t, err)
	require.Contains(t, output, "would take the SDK account from the servers in namespace default")

	for _, change := range []string{"helm rollback billet 1 -n billet-system", elsewhere, "helm uninstall billet -n billet-system"} {
		shell.Run(t, install+"\n"+change+"\n"+confinement)
		require.Equal(t, before, shell.Run(t, needed), change)
	}

	// A whole cluster's garbage collector reads every kind. Deleting one that nobody has read can wait five minutes for a resync.
	shell.Run(t, `kubectl get -A "$(kubectl get crds -l app.kubernetes.io/name=billet -o name | cut -d/ -f2 | paste -sd,)"`)
	shell.Examples = strings.NewReplacer(" --context asia", "", "namespace billet-system", "namespace billet-system --wait=false")
	shell.Follow(t, "install.md", "purge")
	require.Empty(t, shell.Run(t, "kubectl get -A -o name -l app.kubernetes.io/name=billet "+
		"crd,sa,pdb,rolebinding,clusterrole,validatingadmissionpolicy,validatingadmissionpolicybinding"))

	t.Log("The allocator may change only the APIService's caBundle")
	requireOnlyCABundle(t, shell, cluster)
}
