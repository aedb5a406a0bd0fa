package plan

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzRead(f *testing.F) {
	f.Add(`apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata: {name: eu, labels: &labels {a: b}, annotations: {<<: *labels}}
spec: {priority: 1, weight: 5, connectionInfo: {clusterName: eu, namespace: games, allocationEndpoints: [eu.example.com]}}`)
	f.Add(`{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: {name: a},
  spec: {fleetName: a, waves: [[eu], [us]], steps: [{share: 5%, matches: 1}], healthyAfter: 1m}}`)
	f.Add("kind: List\nitems: &a [*a]\n---\n")
	f.Fuzz(func(t *testing.T, text string) {
		if files, err := Read(Input{Paths: []string{"-"}, Stdin: strings.NewReader(text), Namespace: "games"}); err == nil {
			require.NotZero(t, len(files.Policies)+len(files.rollouts))
			for _, policy := range files.Policies {
				require.NotEmpty(t, policy.Name)
				require.NotEmpty(t, policy.Namespace)
			}
		}
	})
}
