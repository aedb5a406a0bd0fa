package agreement

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/policy"
)

// region reads policies such as "eu 1 100 joins, us 2 0": a cluster, its priority, its weight, and options.
func region(name, text string) Region {
	var list []*multiclusterv1.GameServerAllocationPolicy
	byName := map[string]*multiclusterv1.GameServerAllocationPolicy{}
	for i, line := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		words := strings.Fields(line)
		priority, _ := strconv.Atoi(words[1])
		weight, _ := strconv.Atoi(words[2])
		p := &multiclusterv1.GameServerAllocationPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(name, i), Namespace: "games", Annotations: map[string]string{}},
			Spec: multiclusterv1.PolicySpec{Priority: int32(priority), Weight: int64(weight), ConnectionInfo: multiclusterv1.ConnectionInfo{
				ClusterName: words[0], AllocationEndpoints: []string{"from-" + name + ".example.com"}, SecretName: name,
			}},
		}
		for _, option := range words[3:] {
			switch key, value, _ := strings.Cut(option, "="); key {
			case "local":
				p.Spec.ConnectionInfo.AllocationEndpoints = nil
			case "joins":
				p.Annotations[multiclusterv1.AllowJoinsAnnotation] = "true"
			case "drained":
				p.Annotations[multiclusterv1.DrainedWeightAnnotation] = "9"
			case "exempt":
				p.Annotations[multiclusterv1.CompareAnnotation] = " False "
			case "region":
				p.Labels = map[string]string{multiclusterv1.RegionLabel: value}
			case "namespace":
				p.Spec.ConnectionInfo.Namespace = value
			}
		}
		list, byName[p.Name] = append(list, p), p
	}
	return Region{Name: name, Policies: Describe(policy.NewTable(list, name), byName)}
}

func TestCompare(t *testing.T) {
	const mesh = "eu 1 100, us 1 100, asia 1 100"
	for name, tc := range map[string]struct{ eu, us, want string }{
		"names, endpoints and Secrets may differ": {mesh, mesh, ""},
		"a drain everywhere":                      {"eu 1 9, us 1 9, asia 1 0", "eu 1 9, us 1 9, asia 2 0", ""},
		"a drain that missed the peer":            {"eu 1 100, us 1 100, asia 1 0 drained", mesh, "PROBLEM asia weight 0 100"},
		"a region that is never sent to":          {"eu 1 100, us 1 100, asia 1 0", mesh, "asia weight 0 100"},
		"a drain undone by an edit":               {"eu 1 9, us 1 9 drained", "eu 1 9, us 1 0", "us weight 9 0"},
		"a drain behind an unused duplicate":      {"eu 1 9, us 0 0, us 1 0 drained", "eu 1 9, us 1 9", "PROBLEM us weight 0 9"},
		"a drain that missed this region":         {mesh, "eu 1 100, us 1 100, asia 1 0 drained", "PROBLEM asia weight 100 0"},
		"a drained region that was not told":      {"eu 1 9, us 1 0 drained", "eu 1 9, us 1 9", "PROBLEM us weight 0 9"},
		"problems come first":                     {"eu 1 100, us 1 0 drained, asia 1 5", mesh, "PROBLEM us weight 0 100, asia weight 5 100"},
		"a policy that only listens":              {"eu 1 100, us 1 100, asia 1 0 drained exempt", mesh, ""},
		"joins allowed in one":                    {"eu 1 9, us 1 0 joins", "eu 1 9, us 1 0", "us allow-joins true false"},
		"each prefers itself":                     {"eu 1 9, us 2 9, asia 2 9", "eu 2 9, us 1 9, asia 2 9", ""},
		"only one prefers itself":                 {"eu 1 9, us 2 9", "eu 1 9, us 1 9", "us priority 2 1"},
		"a third ranks differently":               {"eu 1 9, us 2 9, asia 3 9", "eu 2 9, us 1 9, asia 2 9", "asia priority 3 2"},
		"region labels":                           {"eu 1 9 region=west, us 1 9 region=US", "eu 1 9, us 1 9", "eu region west eu"},
		"a cluster that one lacks":                {mesh, "eu 1 100, us 1 100, au 1 1", "asia policy present absent, au policy absent present"},
		"drained in one, absent in the other":     {"eu 1 9, us 1 9, asia 1 0", "eu 1 9, us 1 9", ""},
		"a spoke that knows only itself":          {mesh, "us 5 1", ""},
		"a spoke that its hub has drained":        {"eu 1 9, us 1 0 drained", "us 1 9", "us weight 0 9"},
		"each calls itself local":                 {"local 1 9 local, us 1 9", "local 1 0 local drained, eu 1 9", "PROBLEM us weight 9 0"},
		"an unused duplicate":                     {"eu 1 9, us 0 0, us 1 9, us 2 5", "eu 1 9, us 1 9", ""},
		"two namespaces of one cluster":           {"eu 1 9, us 1 9, us 1 0 namespace=canary", "eu 1 9, us 1 9", ""},
	} {
		t.Run(name, func(t *testing.T) {
			comparison := Compare(region("eu", tc.eu), region("us", tc.us))
			var got []string
			for _, d := range comparison.GetDifferences() {
				line := strings.Join([]string{d.GetCluster(), d.GetField(), d.GetHere(), d.GetThere()}, " ")
				if d.GetProblem() {
					line = "PROBLEM " + line
				}
				got = append(got, line)
			}
			require.Equal(t, tc.want, strings.Join(got, ", "))
			require.Equal(t, strings.HasPrefix(tc.want, "PROBLEM"), comparison.GetProblem())
			require.Equal(t, tc.want == "", comparison.GetReason() == "Same")
		})
	}
}

func TestSilenceIsNoDifference(t *testing.T) {
	here := region("eu", "eu 1 9, us 1 0, asia 1 9")
	require.Nil(t, Compare(here, Region{Name: "us"}), "an older peer")
	require.Nil(t, Compare(here, region("us", "")), "a peer with no policies")

	partial := region("us", "eu 1 9, us 1 0")
	partial.Policies.Incomplete = true
	require.Empty(t, Compare(here, partial).GetDifferences(), "asia may be among those left out")

	nameless := region("eu", "local 1 9 local, us 1 9")
	nameless.Name = ""
	require.Empty(t, Compare(nameless, region("us", "eu 1 9, us 1 9")).GetDifferences(), "eu may be this region")
}

func TestBothRegionsSeeTheSameDifferences(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(name string) Region {
			text := name + " 1 " + rapid.SampledFrom([]string{"0", "9"}).Draw(t, "own weight")
			line := rapid.StringMatching(`(eu|us|asia) [12] [059]( joins| drained| exempt| region=x)?`)
			return region(name, text+","+strings.Join(rapid.SliceOfN(line, 0, 4).Draw(t, name), ","))
		}
		eu, us := draw("eu"), draw("us")
		require.Empty(t, Compare(eu, eu).GetDifferences())
		ours, theirs := Compare(eu, us).GetDifferences(), Compare(us, eu).GetDifferences()
		require.Len(t, theirs, len(ours))
		for i, d := range ours {
			require.Equal(t, []any{d.GetCluster(), d.GetField(), d.GetHere(), d.GetThere(), d.GetProblem()},
				[]any{theirs[i].GetCluster(), theirs[i].GetField(), theirs[i].GetThere(), theirs[i].GetHere(), theirs[i].GetProblem()})
		}
	})
}

func TestAPeerCannotFloodOrGarbleAMessage(t *testing.T) {
	said := &peerv1.Policies{Policies: []*peerv1.Policy{{Cluster: "eu", Namespace: "games", Weight: 9, Region: "\x1b[2J\u202e\n"}}}
	for i := range 5000 {
		said.Policies = append(said.Policies, &peerv1.Policy{Cluster: fmt.Sprint("x", i, "\r%s", strings.Repeat("é", 500)), Weight: 1})
	}
	bounded := Bound(said)
	require.Len(t, bounded.GetPolicies(), maxDescribed)
	require.True(t, bounded.GetIncomplete())

	comparison := Compare(region("eu", "eu 0 9, us 1 9"), Region{Name: "us", Policies: bounded})
	require.Len(t, comparison.GetDifferences(), maxDifferences)
	require.EqualValues(t, maxDescribed-maxDifferences, comparison.GetOmittedDifferences())
	message := comparison.GetMessage()
	require.Contains(t, message, "has region eu here and ?[2J?? in us")
	require.Less(t, len(message), 4000)
	require.True(t, utf8.ValidString(message))
	require.False(t, strings.ContainsFunc(message, func(r rune) bool { return !unicode.IsPrint(r) }))
}

func TestNamespacesAreNamedOnlyIfTheyDiffer(t *testing.T) {
	here, there := region("eu", "eu 1 9, us 1 75"), region("us", "eu 1 9, us 1 0 drained")
	here.Namespace, there.Namespace = "games", "games"
	require.Contains(t, Compare(here, there).GetMessage(), `cluster "us" has weight 75 here and 0 in us; run`)
	here.Namespace = "ranked"
	message := Compare(here, there).GetMessage()
	require.Contains(t, message, `cluster "us" has weight 75 in namespace ranked here and 0 in namespace games of us; run`)
	require.Contains(t, message, "both namespaces")
}
