package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/cmd/internal/cli/plan"
)

// manifests writes a line of YAML for each policy, from its name, cluster, priority, weight, endpoint, namespace and label. A dash is none.
func manifests(policies ...string) string {
	var text strings.Builder
	for _, p := range policies {
		w := append(strings.Fields(p), "-", "-")
		or := func(word, format string) string {
			if word == "-" {
				return ""
			}
			return fmt.Sprintf(format, word)
		}
		fmt.Fprintf(&text, "- {apiVersion: multicluster.agones.dev/v1, kind: GameServerAllocationPolicy, metadata: {name: %s%s}, "+
			"spec: {priority: %s, weight: %s, connectionInfo: {namespace: 'games%s'%s%s}}}\n", w[0], or(w[6], ", labels: {%s: x}"),
			w[2], w[3], or(w[5], "-%s"), or(w[1], ", clusterName: %q"), or(w[4], ", allocationEndpoints: [%q]"))
	}
	return text.String()
}

func TestPoliciesThatAreSoundOnlyAlone(t *testing.T) {
	const eu, us = "eu eu 1 100 eu.example.com", "us us 1 100 us.example.com"
	const shared = `:2: spec.connectionInfo.allocationEndpoints: cluster "us" has the endpoint eu.example.com:443, and so has "eu"`
	for name, tc := range map[string]struct {
		policies               []string
		self, mistake, warning string
	}{
		"two clusters":          {policies: []string{eu, us}},
		"one endpoint":          {policies: []string{eu, "us us 1 100 eu.example.com"}, mistake: shared},
		"in another spelling":   {policies: []string{eu, "us us 2 0 EU.Example.com.:0443"}, mistake: shared},
		"one IPv6 address":      {policies: []string{"a a 1 1 2001:DB8:0::1", "b b 1 1 [2001:db8::1]:443"}, mistake: "[2001:db8::1]:443"},
		"another port":          {policies: []string{eu, "us us 1 100 eu.example.com:8443"}},
		"another namespace":     {policies: []string{eu, "eu2 eu2 1 1 eu.example.com canary"}, warning: "two namespaces of one cluster"},
		"one without endpoints": {policies: []string{eu, "us us 1 100 -"}, warning: `:2: cluster "us" has no endpoints`},
		"which is the reader":   {policies: []string{eu, "us us 1 100 -"}, self: "us"},
		"which is remote":       {policies: []string{"asia asia 1 1 -", eu}, self: "eu", mistake: `cluster "asia" has no endpoints`},
		"which may be either":   {policies: []string{"local local 1 1 -", us}, self: "eu", warning: `would stay in "eu"`},
		"two without endpoints": {policies: []string{"eu eu 1 1 -", "us us 1 1 -"}, mistake: `cluster "us" has no endpoints`},
		"a lone cluster":        {policies: []string{"eu eu 1 1 -"}},
		"a name left as copied": {policies: []string{eu, "paris eu 1 100 paris.example.com", us}, mistake: "50% of requests instead of 66.7%"},
		"on a standby":          {policies: []string{eu, "paris eu 2 100 paris.example.com"}, mistake: "this one is never asked;"},
		"with its own region":   {policies: []string{eu, "b eu 2 1 b.example.com - topology.kubernetes.io/region"}, mistake: "never asked"},
		"no names at all":       {policies: []string{"a - 1 1 a.example.com", "b - 1 1 b.example.com"}, mistake: "clusterName (none)"},
		"a drained twin":        {policies: []string{"a eu 1 0 eu.example.com", eu, us}, mistake: "33.3% of requests instead of 50%"},
		"a harmless twin":       {policies: []string{eu, "again eu 2 100 eu.example.com", us}, warning: "never asked"},
		"twins for a selector":  {policies: []string{eu, "ranked eu 1 20 eu.example.com - ranked", us}, warning: "policySelector"},
	} {
		t.Run(name, func(t *testing.T) {
			files, err := plan.Read(plan.Input{
				Paths: []string{"-"}, Stdin: strings.NewReader(manifests(tc.policies...)), Namespace: "default", ClusterName: tc.self,
			})
			if tc.mistake != "" {
				require.ErrorContains(t, err, tc.mistake)
				return
			}
			require.NoError(t, err)
			if tc.warning == "" {
				require.Empty(t, files.Warnings)
				return
			}
			require.Len(t, files.Warnings, 1)
			require.Contains(t, files.Warnings[0], tc.warning)
		})
	}
}
