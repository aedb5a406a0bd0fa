package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

// examAfter looks at objects of which all that happened, happened this long ago.
func examAfter(age time.Duration) *exam {
	return &exam{Options: Options{StuckAfter: 5 * time.Minute}, cluster: &kubeclient.Cluster{}, now: time.Time{}.Add(age)}
}

// requireFinding takes "severity|part of what|part of the cure", or "" for none.
func requireFinding(t *testing.T, c Check, want string) {
	t.Helper()
	if want == "" {
		require.Empty(t, c.Findings)
		return
	}
	parts := strings.Split(want, "|")
	require.Len(t, c.Findings, 1)
	require.EqualValues(t, parts[0], c.Findings[0].Severity)
	require.Contains(t, c.Findings[0].What, parts[1])
	require.Contains(t, c.Findings[0].Cure, parts[2])
}

func TestFleetsInARelease(t *testing.T) {
	for name, tc := range map[string]struct {
		conditions string
		phase      rolloutv1.Phase
		age        time.Duration
		want       string
	}{
		"crashing":                  {"MatchesFailing=True", "", 0, "problem|keep crashing|go back"},
		"an ordinary roll":          {"ServingLastGood=True", "", time.Minute, ""},
		"a roll that never starts":  {"ServingLastGood=True", "", time.Hour, "warning|still serves|revert"},
		"a long canary":             {"ServingLastGood=True", rolloutv1.Canary, time.Hour, ""},
		"a new version in trouble":  {"ServingLastGood=True Ready=False", rolloutv1.Canary, time.Hour, "warning|new one is not Ready|revert"},
		"Rollouts tells of this":    {"ServingLastGood=True Ready=False", rolloutv1.RolledBack, time.Hour, ""},
		"both versions are in need": {"ServingLastGood=False Ready=False", rolloutv1.Canary, time.Hour, "problem|is not Ready|Servers"},
	} {
		t.Run(name, func(t *testing.T) {
			var fleet agonesv1.Fleet
			for condition := range strings.FieldsSeq(tc.conditions) {
				kind, status, _ := strings.Cut(condition, "=")
				fleet.Status.Conditions = append(fleet.Status.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionStatus(status)})
			}
			var c Check
			examAfter(tc.age).checkFleet(&c, &fleet, tc.phase)
			requireFinding(t, c, tc.want)
		})
	}
}

func TestRollouts(t *testing.T) {
	silent := func(name string, why rolloutv1.Silence) *rolloutv1.Federation {
		return &rolloutv1.Federation{Cluster: "eu", Clusters: []rolloutv1.Cluster{{Name: name, Silence: why}}}
	}
	for name, tc := range map[string]struct {
		phase      rolloutv1.Phase
		reason     string
		federation *rolloutv1.Federation
		age        time.Duration
		want       string
	}{
		"a canary":             {rolloutv1.Canary, "", silent("asia", rolloutv1.Unreachable), time.Hour, ""},
		"an ordinary wait":     {rolloutv1.Waiting, "", silent("asia", ""), time.Hour, ""},
		"a later wave":         {rolloutv1.Waiting, "", silent("us", rolloutv1.Unreachable), time.Hour, ""},
		"a manifest under way": {rolloutv1.Waiting, "", silent("asia", rolloutv1.NoRollout), time.Minute, ""},
		"one that never came":  {rolloutv1.Waiting, "", silent("asia", rolloutv1.NoRollout), time.Hour, "problem|asia|apply the Fleet"},
		"no policy":            {rolloutv1.Waiting, "", silent("asia", rolloutv1.NoPolicy), 0, "problem|asia|rollout promote fleet/arena"},
		"a misspelt last wave": {rolloutv1.Complete, "", silent("us", rolloutv1.NoPolicy), 0, "warning|no policy names|correct its name"},
		"no allocator":         {rolloutv1.Waiting, "", nil, time.Hour, "problem|no allocator|clusterName"},
		"rolled back":          {rolloutv1.RolledBack, "MatchesFailed", nil, 0, "problem|MatchesFailed|rollout retry fleet/arena"},
		"aborted":              {rolloutv1.RolledBack, "Aborted", nil, 0, "warning|Aborted|retry"},
		"no Fleet":             {"", "FleetNotFound", nil, 0, "warning|governs nothing|create Fleet arena"},
		"just created":         {"", "", nil, time.Second, ""},
		"never read":           {"", "", nil, time.Hour, "problem|no controller|upgrade"},
	} {
		t.Run(name, func(t *testing.T) {
			r := &rolloutv1.FleetRollout{Spec: rolloutv1.FleetRolloutSpec{FleetName: "arena", Waves: []rolloutv1.Wave{{"asia"}, {"eu"}, {"us"}}}}
			r.Status.Phase, r.Status.Reason, r.Status.Federation = tc.phase, tc.reason, tc.federation
			var c Check
			examAfter(tc.age).checkRollout(&c, r, r)
			requireFinding(t, c, tc.want)
		})
	}
}
