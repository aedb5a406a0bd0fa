package allocator_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

var allocations = schema.GroupVersionResource{Group: "allocation.agones.dev", Version: "v1", Resource: "gameserverallocations"}

func testAggregatedAPI(t *testing.T, s testCluster) {
	namespace, other := s.oneServer(t), s.oneServer(t)
	require.NoError(t, s.Apply(t.Context(), fmt.Appendf(nil, `
apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata: {name: here, namespace: %s, labels: {tier: main}}
spec: {priority: 1, weight: 1, connectionInfo: {clusterName: eu, namespace: %[1]s}}
`, namespace)))
	a := s.startReady(t, nil)
	require.NoError(t, s.Apply(t.Context(), fmt.Appendf(nil, `
apiVersion: v1
kind: Service
metadata: {name: billet, namespace: default}
spec: {type: ExternalName, externalName: 127.0.0.1}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.allocation.agones.dev}
spec:
  group: allocation.agones.dev
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 15
  caBundle: %s
  service: {name: billet, namespace: default, port: %d}
`, base64.StdEncoding.EncodeToString(s.ca.CertPEM()), a.aggregatedPort)))
	sandboxtest.Eventually(t, "discovery", func() error {
		_, lists, _ := s.Core.Discovery().ServerGroupsAndResources() // as kubectl asks
		for _, list := range lists {
			resources := list.APIResources
			if list.GroupVersion == allocations.GroupVersion().String() && len(resources) == 1 && resources[0].ShortNames[0] == "gsa" {
				_, err := s.Core.Discovery().ServerResourcesForGroupVersion(list.GroupVersion)
				return err
			}
		}
		return fmt.Errorf("%s is not listed", allocations)
	})

	client := s.Dynamic.Resource(allocations).Namespace(namespace)
	object := func(fields string) *unstructured.Unstructured {
		u := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte("apiVersion: allocation.agones.dev/v1\nkind: GameServerAllocation\n"+fields), u))
		return u
	}
	create := func(fields string, dryRun ...string) (*unstructured.Unstructured, error) {
		return client.Create(t.Context(), object(fields), metav1.CreateOptions{DryRun: dryRun})
	}
	statusOf := func(fields string, dryRun ...string) map[string]any {
		created, err := create(fields, dryRun...)
		require.NoError(t, err)
		return created.Object["status"].(map[string]any)
	}
	through := func(operator string) string {
		return `
metadata: {annotations: {billet.dev/idempotency-key: match-` + operator + `}}
spec:
  scheduling: ""
  required: {}
  multiClusterSetting: {enabled: true, policySelector: {matchExpressions: [{key: tier, operator: ` + operator + `, values: [main]}]}}
  selectors: [{gameServerState: Ready, matchExpressions: [{key: mode, operator: Exists}], counters: {players: {minAvailable: 2}}}]
  counters: {players: {action: Increment, amount: 2}}`
	}

	assert.Empty(t, statusOf(through("In"), metav1.DryRunAll)["gameServerName"])
	_, err := create(through("NotIn"))
	require.ErrorContains(t, err, "matches the policy selector")
	_, err = create("spec: {selectors: [{matchLables: {}}]}")
	require.True(t, apierrors.IsInvalid(err), "%v", err)
	require.ErrorContains(t, err, `GameServerAllocation.allocation.agones.dev "" is invalid: `)
	require.ErrorContains(t, err, `spec.selectors[0]: unknown field "matchLables"`)
	_, err = create("spec: {preferred: [{counters: {players: {minCount: -1}}}]}")
	require.ErrorContains(t, err, `spec.preferred[0].counters["players"].minCount`)
	_, err = create("spec: {namespace: " + other + "}")
	require.True(t, apierrors.IsInvalid(err), "RBAC covered only the URL's namespace: %v", err)
	_, err = client.List(t.Context(), metav1.ListOptions{})
	require.True(t, apierrors.IsMethodNotSupported(err), "%v", err)

	nobody := rest.CopyConfig(s.Config)
	nobody.Impersonate.UserName = "nobody"
	asNobody := dynamic.NewForConfigOrDie(nobody).Resource(allocations).Namespace(namespace)
	_, err = asNobody.Create(t.Context(), object(""), metav1.CreateOptions{})
	require.True(t, apierrors.IsForbidden(err), "%v", err)
	direct := "https://" + ports.Addr(a.aggregatedPort) + "/apis/allocation.agones.dev/v1/namespaces/" + namespace + "/gameserverallocations"
	_, _, err = fetch(s.client(t, issue(t, s.ca, "front-proxy", certs.Matchmaker)), http.MethodPost, direct, "{}")
	require.Error(t, err, "the federation's CA does not open this port")
	code, _, err := fetch(s.client(t, issue(t, s.proxyCA, "someone", certs.Matchmaker)), http.MethodPost, direct, "{}")
	require.NoError(t, err)
	assert.Equal(t, http.StatusUnauthorized, code)

	// None of that took the only server.
	for range 2 {
		status := statusOf(through("In"))
		assert.Equal(t, "Allocated", status["state"])
		assert.Equal(t, "arena-0", status["gameServerName"])
		assert.Equal(t, []any{map[string]any{"name": "default", "port": int64(7000)}}, status["ports"])
		assert.Equal(t, map[string]any{"players": map[string]any{"count": int64(2), "capacity": int64(100000)}}, status["counters"])
	}
	assert.Equal(t, map[string]any{"state": "UnAllocated", "gameServerName": "", "source": ""}, statusOf(""))
	sandboxtest.Eventually(t, "the log has each allocation", func() error {
		if served := strings.Count(a.logged(), `"server":"arena-0"`); served != 2 {
			return fmt.Errorf("it has %d", served)
		}
		return nil
	})
	assert.Regexp(t, `"api":"kubernetes","caller":"[^"]+","namespace":"`+namespace+`","key_digest"`, a.logged())
	assert.NotContains(t, a.logged(), `"caller":"front-proxy"`, "the caller is the API server's user")
}
