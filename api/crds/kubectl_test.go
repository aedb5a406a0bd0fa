package crds_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestWhatKubectlGetShows(t *testing.T) {
	t.Parallel()
	api := newAPI(t)
	api.create(t, gameServer, `status: {state: Ready, nodeName: a, address: 192.0.2.7, ports: [{port: 7001}]}`)
	api.create(t, gameServer, `{metadata: {name: busy}, status: {state: Allocated, nodeName: a}}`)
	api.create(t, fleet, `spec: {replicas: 3}`)
	stored := api.create(t, policy, `spec: {weight: 75, connectionInfo: {clusterName: eu, namespace: a}}`)
	stored.Object["status"] = object(t, `{available: 4, roundTrip: 82ms,
		conditions: [{type: Ready, status: "True", reason: Connected, message: "", lastTransitionTime: "2030-01-01T00:00:00Z"}]}`).Object
	_, err := api.of(stored).UpdateStatus(t.Context(), stored, metav1.UpdateOptions{})
	require.NoError(t, err)

	for _, tc := range []struct{ group, resource, selector, want string }{
		{"agones.dev", "gameservers", "status.state=Ready,status.nodeName=a",
			`{Name: x, State: Ready, Address: 192.0.2.7, Port: "7001", Node: a}`},
		{"agones.dev", "fleets", "", `{Name: x, Scheduling: Packed, Desired: 3}`},
		{"multicluster.agones.dev", "gameserverallocationpolicies", "",
			`{Name: x, Cluster: eu, Priority: 1, Weight: 75, Ready: "True", Available: 4, Round trip: 82ms, Reason: Connected}`},
	} {
		body, err := sandboxtest.Cluster(t).Core.Discovery().RESTClient().Get().
			AbsPath("apis", tc.group, "v1", "namespaces", api.namespace, tc.resource).Param("fieldSelector", tc.selector).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(t.Context())
		require.NoError(t, err)
		var table metav1.Table
		require.NoError(t, json.Unmarshal(body, &table))
		require.Len(t, table.Rows, 1)
		shown := map[string]any{}
		for i, column := range table.ColumnDefinitions {
			if cell := table.Rows[0].Cells[i]; cell != nil && column.Name != "Age" {
				shown[column.Name] = cell
			}
		}
		got, err := json.Marshal(shown)
		require.NoError(t, err)
		require.YAMLEq(t, tc.want, string(got))
	}
}
