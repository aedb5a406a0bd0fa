package agreement

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMismatches(t *testing.T) {
	lead := func(cluster, answer string, edits ...func(*Lead)) Lead {
		l := Lead{Policy: cluster, Cluster: cluster, Namespace: "games", Address: "lb:443", Answer: answer}
		for _, edit := range edits {
			edit(&l)
		}
		return l
	}
	local := func(l *Lead) { l.Address = "" }
	canary := func(l *Lead) { l.Namespace = "canary" }
	having := func(text string) func(*Lead) { return func(l *Lead) { l.Policies = region(l.Answer, text).Policies } }
	type verdicts map[string]string
	const alias = "if they are one cluster"

	for name, tc := range map[string]struct {
		leads []Lead
		want  verdicts
	}{
		"all is well":                  {[]Lead{lead("eu", "eu", local), lead("us", "us"), lead("stock", "")}, nil},
		"another region's endpoint":    {[]Lead{lead("us", "asia"), lead("asia", "asia")}, verdicts{"us": "cluster of policy asia"}},
		"and that policy is down":      {[]Lead{lead("us", "asia"), lead("asia", "")}, verdicts{"us": "cluster of policy asia"}},
		"swapped":                      {[]Lead{lead("us", "eu"), lead("eu", "us")}, verdicts{"us": "policy eu", "eu": "policy us"}},
		"a remote with no endpoints":   {[]Lead{lead("eu", "eu", local), lead("us", "eu", local)}, verdicts{"us": "has no endpoints"}},
		"two names that are not its":   {[]Lead{lead("us", "a"), lead("eu", "a")}, verdicts{"us": "eu leads there", "eu": "us leads there"}},
		"one endpoint of two":          {[]Lead{lead("us", "us"), lead("us", "asia")}, verdicts{"us": "other endpoints"}},
		"the peer knows both":          {[]Lead{lead("us", "asia", having("asia 1 1, us 1 1"))}, verdicts{"us": "own policies"}},
		"another name":                 {[]Lead{lead("europe", "eu"), lead("europe", "eu"), lead("us", "us")}, verdicts{"europe": alias}},
		"which the peer uses too":      {[]Lead{lead("europe", "eu", having("europe 1 1, us 1 1"))}, verdicts{"europe": alias}},
		"a name for another namespace": {[]Lead{lead("eu", "eu"), lead("eu-canary", "eu", canary)}, verdicts{"eu-canary": alias}},
		"another name for this one":    {[]Lead{lead("local", "eu", local), lead("us", "us")}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			got := Mismatches(tc.leads)
			require.Len(t, got, len(tc.want))
			for policy, words := range tc.want {
				require.Contains(t, got[policy].Message, words)
				require.Equal(t, words != alias, got[policy].Wrong)
				require.Equal(t, 1, strings.Count(got[policy].Message, "; "), "a cause and a cure")
				require.NotContains(t, got[policy].Message, "%!")
			}
		})
	}
}
