package crds_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// What Agones's Go types marshal to when nearly nothing is set.
const (
	agonesServer = `metadata: {creationTimestamp: null}, spec: {
		health: {}, sdkServer: {logLevel: ""}, scheduling: "", eviction: {safe: ""},
		template: {metadata: {creationTimestamp: null}, spec: {containers: [{name: game, image: billet-udp-game, resources: {}}]}}}`
	agonesTotals = `replicas: 0, readyReplicas: 0, reservedReplicas: 0, allocatedReplicas: 0, players: null`
)

func TestAgonesGoClientCanCreateAndUpdate(t *testing.T) {
	t.Parallel()
	for kind, tc := range map[string]struct{ base, sent string }{
		"GameServer": {gameServer, `{` + agonesServer + `, status: {state: "", ports: null, address: "", addresses: null, nodeName: "",
			reservedUntil: null, players: null, lists: {players: {capacity: 0, values: null}}}}`},
		"Fleet": {fleet, `{spec: {replicas: 0, strategy: {}, scheduling: "", priorities: [{type: List, key: a, order: ""}],
			template: {` + agonesServer + `}}, status: {` + agonesTotals + `, allocations: 0}}`},
		"GameServerSet": {set, `{spec: {replicas: 0, template: {` + agonesServer + `}}, status: {` + agonesTotals + `, shutdownReplicas: 0}}`},
		"FleetAutoscaler": {autoscaler, `{spec: {sync: {type: "", fixedInterval: {seconds: 0}}, policy: {type: Chain, chain: [
			{id: "", type: Webhook, webhook: {service: {name: a, namespace: ""}, caBundle: null}},
			{id: b, type: Schedule, schedule: {between: {start: null, end: null}, activePeriod: {timezone: "", startCron: "", duration: ""},
				policy: {type: Buffer, buffer: {bufferSize: 1, minReplicas: 0, maxReplicas: 1}}}}]}},
			status: {currentReplicas: 0, desiredReplicas: 0, lastScaleTime: null, ableToScale: false,
				scalingLimited: false, lastAppliedPolicy: ""}}`},
		"Policy": {policy, `{spec: {priority: 0, weight: 0, connectionInfo: {clusterName: "", secretName: "", namespace: "", serverCa: null}}}`},
	} {
		t.Run(kind, func(t *testing.T) {
			api := newAPI(t)
			require.NoError(t, api.tryCreate(t, tc.base, tc.sent))

			first := `{}`
			if tc.base == autoscaler {
				first = withPolicy(goodBuffer)
			}
			stored := api.create(t, tc.base, first)
			update := object(t, tc.base, tc.sent)
			update.SetResourceVersion(stored.GetResourceVersion())
			updated, err := api.of(update).Update(t.Context(), update, metav1.UpdateOptions{FieldValidation: "Strict"})
			require.NoError(t, err)
			if tc.base != gameServer {
				update.SetResourceVersion(updated.GetResourceVersion())
				_, err = api.of(update).UpdateStatus(t.Context(), update, metav1.UpdateOptions{FieldValidation: "Strict"})
				require.NoError(t, err)
			}
		})
	}
}

// Clients in other languages declare these as required.
func TestAStatusAlwaysHasItsAddressFields(t *testing.T) {
	t.Parallel()
	status := newAPI(t).create(t, gameServer).Object["status"]
	require.Subset(t, status, map[string]any{"address": "", "addresses": []any{}, "nodeName": ""})
}
