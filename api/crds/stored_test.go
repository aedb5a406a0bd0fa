package crds_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/billet-project/billet/api/crds"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/fullschema"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const anythingGoes = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.%[3]s}
spec:
  group: %[3]s
  names: {kind: %[1]s, plural: %[2]s}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// Installing Billet must not freeze an object that Agones accepted and Billet would not.
func TestObjectsStoredUnderOtherRulesStayWritable(t *testing.T) {
	t.Parallel()
	var before bytes.Buffer
	fmt.Fprintf(&before, anythingGoes, "GameServer", "gameservers", "agones.dev")
	fmt.Fprintf(&before, anythingGoes, "Fleet", "fleets", "agones.dev")
	fmt.Fprintf(&before, anythingGoes, "FleetAutoscaler", "fleetautoscalers", "autoscaling.agones.dev")
	fmt.Fprintf(&before, anythingGoes, "GameServerAllocationPolicy", "gameserverallocationpolicies", "multicluster.agones.dev")
	cluster := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{Manifest: before.Bytes()})
	api := api{cluster.Dynamic, sandboxtest.Namespace(t, cluster)}
	stored := map[*unstructured.Unstructured]string{
		api.create(t, gameServer, `{spec: {lists: {a: {capacity: 5000}}}, status: {state: Ready}}`):    `status: {state: Allocated}`,
		api.create(t, fleet, `spec: {priorities: [{key: a}], template: {spec: {container: missing}}}`): `spec: {replicas: 3}`,
		api.create(t, autoscaler, withPolicy(`{type: Wasm, wasm: {function: scale, hash: abc}}`)):      `metadata: {labels: {a: b}}`,
		api.create(t, policy, `metadata: {annotations: {billet.dev/timeout: soon}}`):                   `spec: {weight: 0}`,
	}

	unusable := `spec: {template: ` + confirmWithin("soon") + `}`
	stored[api.create(t, fleet, `metadata: {name: unusable}`, unusable, confirmWithin("misplaced"))] = `spec: {replicas: 3}`
	stored[api.create(t, gameServer, `metadata: {name: unusable}`, confirmWithin("soon"))] = `status: {state: Allocated}`

	require.NoError(t, cluster.Apply(t.Context(), crds.Manifest()))
	for o, patch := range stored {
		sandboxtest.Eventually(t, "Billet's schema", func() error {
			if api.tryPatch(t, o, `spec: {unknown: 1}`) == nil {
				return fmt.Errorf("%s still takes anything", o.GetKind())
			}
			return nil
		})
		require.NoError(t, api.tryPatch(t, o, patch))
		if o.GetKind() != "GameServer" {
			require.NoError(t, api.tryPatch(t, o, `status: {observedGeneration: 1}`, "status"))
		}
	}

	t.Run("the whole Pod schema can be put on GameServers", func(t *testing.T) {
		crd, err := fullschema.GameServerCRD()
		require.NoError(t, err)
		require.NoError(t, cluster.Apply(t.Context(), crd))
		malformed := object(t, gameServer, `{metadata: {name: malformed}, spec: {template: {spec: {hostname: 1}}}}`,
			ownedBy("GameServerSet", "malformed")) // which no policy checks
		sandboxtest.Eventually(t, "the Pod schema", func() error {
			if _, err = api.of(malformed).Create(t.Context(), malformed, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err == nil {
				return fmt.Errorf("%s was accepted", malformed.GetName())
			}
			return nil
		})
		requireRefused(t, err, "spec.template.spec.hostname")
	})
}
