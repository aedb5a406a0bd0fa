//go:build chart

package chart

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The release that stands in for Agones has its names and nothing that runs. So this shows that the manual's
// commands keep every object that a running match depends on, and not how Agones's own processes behave.
func TestMigrationKeepsWhatMatchesDependOn(t *testing.T) {
	shell, _ := newCluster(t)
	shell.Run(t, `helm install agones ./agones -n agones-system --create-namespace --server-side=false
		kubectl wait crd/gameservers.agones.dev --for condition=Established
		kubectl create -f examples/gameserver.yaml`)
	const identities = `kubectl get -o jsonpath='{.items[*].metadata.uid}' ` +
		`crd/gameservers.agones.dev sa/agones-sdk rolebinding/agones-sdk-access
		kubectl get -o jsonpath='{.items[*].metadata.uid}' gameservers.agones.dev
		kubectl get -o jsonpath='{.items[*].metadata.uid}' -n agones-system svc/agones-allocator svc/agones-ping-udp-service secret/allocator-tls`
	before := shell.Run(t, identities)

	shell.Follow(t, "migrate.md", "beside")
	shell.Follow(t, "migrate.md", "switch")
	require.JSONEq(t, `{"app.kubernetes.io/name": "billet", "app.kubernetes.io/component": "allocator"}`,
		shell.Run(t, "kubectl get service agones-allocator -n agones-system -o jsonpath={.spec.selector}"))

	shell.Follow(t, "migrate.md", "controller")
	shell.Follow(t, "migrate.md", "tidy")
	require.Equal(t, before, shell.Run(t, identities))
	require.Equal(t, "billet", shell.Run(t, "helm list -q -n agones-system"))
	require.Equal(t, "billet-allocator billet-controller billet-ping",
		shell.Run(t, "kubectl get deploy -n agones-system -o jsonpath={.items[*].metadata.name}"))
	require.NotContains(t, shell.Run(t, "kubectl get mutatingwebhookconfiguration,validatingwebhookconfiguration,apiservice -o name"),
		"allocation.agones")
	require.Contains(t, shell.Run(t, "kubectl get crd gameservers.agones.dev -o jsonpath={.spec.versions[0].selectableFields}"),
		".status.state")
	shell.Run(t, "helm upgrade billet charts/billet -n agones-system --reset-then-reuse-values")
}
