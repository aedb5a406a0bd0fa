package plan

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/fuzztest"
)

// FuzzRead checks that a file gives named resources or an error that names it, however an editor saved it.
func FuzzRead(f *testing.F) {
	verdict := fuzztest.Seeds{
		Good: []string{`apiVersion: multicluster.agones.dev/v1
kind: GameServerAllocationPolicy
metadata: {name: eu, labels: &labels {a: b}, annotations: {<<: *labels}}
spec: {priority: 1, weight: 5, connectionInfo: {clusterName: eu, namespace: games, allocationEndpoints: [eu.example.com]}}`,
			`{apiVersion: billet.dev/v1, kind: FleetRollout, metadata: {name: a},
  spec: {fleetName: a, waves: [[eu], [us]], steps: [{share: 5%, matches: 1}], healthyAfter: 1m}}`},
		Bad: []string{"", "kind: List\nitems: &a [*a]\n---\n", "apiVersion: multicluster.agones.dev/v1\nkind: GameServerAllocationPolicy\n"},
	}.Add(f)
	read := func(text string) (*Files, error) {
		return Read(Input{Paths: []string{"-"}, Stdin: strings.NewReader(text), Namespace: "games"})
	}
	f.Fuzz(func(t *testing.T, text string) {
		files, err := read(text)
		verdict(t, text, err)
		for _, saved := range fuzztest.Resaved(text) {
			same, sameErr := read(saved)
			fuzztest.SameVerdict(t, err, sameErr, saved)
			if err == nil {
				require.Equal(t, files.Policies, same.Policies)
				require.Len(t, same.rollouts, len(files.rollouts))
			}
		}
		if err != nil {
			require.Regexp(t, `^(standard input:|no GameServerAllocationPolicy is in -)`, err.Error())
			return
		}
		require.NotZero(t, len(files.Policies)+len(files.rollouts))
		for _, policy := range files.Policies {
			require.NotEmpty(t, policy.Name)
			require.NotEmpty(t, policy.Namespace)
		}
	})
}
