//go:build chart

package chart

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/manual"
)

func TestLabelsReachTheAllocator(t *testing.T) {
	t.Parallel()
	shell := newShell(t)
	const allocator = template + "-s templates/allocator.yaml -s templates/allocator-rbac.yaml "
	labelled := shell.Run(t, allocator+variants["labelled"])
	require.Contains(t, labelled, "--namespaces=default\n")
	require.Contains(t, labelled, "--namespace-selector=games=true\n")
	require.Contains(t, labelled, "resources: [namespaces], verbs: [list, watch]")
	require.NotRegexp(t, `namespace-selector|\[namespaces\]`, shell.Run(t, allocator))
}

// requireLookForAgones needs an installed release, and leaves it as it was.
func requireLookForAgones(t *testing.T, shell manual.Shell) {
	const upgrade = install + "--dry-run=server >/dev/null"
	shell.Run(t, `kubectl create namespace agones-system
		kubectl create deployment agones-controller -n agones-system --image agones
		kubectl patch deployment billet-controller -n billet-system --subresource status --type merge \
			-p '{"status": {"replicas": 1, "readyReplicas": 1}}'
		`+upgrade)
	output, err := shell.Try("kubectl set env deployment billet-controller -n billet-system REPORT_UNSERVED-\n" + upgrade)
	require.Error(t, err, "the first release's controller does not look for itself")
	require.Contains(t, output, "kubectl scale deployment agones-controller -n agones-system")
	shell.Run(t, "kubectl delete deployment agones-controller -n agones-system")
}

// requireOnlyCABundle needs a cluster with no release, and leaves an APIService that nothing serves.
func requireOnlyCABundle(t *testing.T, shell manual.Shell, cluster *sandbox.Cluster) {
	const only = "--set aggregatedAPI.enabled=true -s templates/allocator-rbac.yaml -s templates/aggregated-api.yaml"
	for _, object := range decode(t, shell.Run(t, template+only)) {
		if object.GetNamespace() == "" {
			require.NoError(t, cluster.Client.Create(t.Context(), &object))
		}
	}
	const patch = "kubectl patch apiservice v1.allocation.agones.dev --type merge "
	const asAllocator = patch + "--as system:serviceaccount:billet-system:billet-allocator "
	for _, change := range []string{
		`{"spec": {"service": {"name": "other"}}}`, `{"spec": {"insecureSkipTLSVerify": true}}`, `{"metadata": {"annotations": null}}`,
	} {
		sandboxtest.Eventually(t, change, func() error {
			if output, _ := shell.Try(asAllocator + "--dry-run=server -p '" + change + "'"); !strings.Contains(output, "only spec.caBundle") {
				return fmt.Errorf("the policy did not refuse it: %s", output)
			}
			return nil
		})
	}
	shell.Run(t, asAllocator+`-p '{"spec": {"caBundle": "YQ=="}}'`+"\n"+patch+`-p '{"spec": {"versionPriority": 16}}'`)
}
