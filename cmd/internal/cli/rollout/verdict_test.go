package rollout

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// versionOf reads "v2" or "v2@digest". The digest defaults to the name.
func versionOf(text string) version {
	name, template, _ := strings.Cut(text, "@")
	return version{name, cmp.Or(template, name)}
}

// look builds a report as eu's API server would give it. Clusters are "NAME RELEASE PHASE [LASTGOOD]" or "NAME SILENCE",
// and "fleet RELEASE" is eu's Fleet. The waves are asia, then eu; any other cluster is in none.
func look(text string) Report {
	s := stored{rollout: &rolloutv1.FleetRollout{}}
	s.rollout.Spec.Waves = []rolloutv1.Wave{{"asia"}, {"eu"}}
	status := &s.rollout.Status
	status.Federation = &rolloutv1.Federation{Cluster: "eu"}
	for part := range strings.SplitSeq(text, ",") {
		words := strings.Fields(part)
		cluster := rolloutv1.Cluster{Name: words[0]}
		if len(words) > 2 {
			now, good := versionOf(words[1]), versionOf(append(words, "v1")[3])
			if cluster.Phase = rolloutv1.Phase(words[2]); cluster.Phase == rolloutv1.Complete {
				good = now
			}
			cluster.Release, cluster.Template, cluster.LastGood, cluster.LastGoodTemplate = now.name, now.template, good.name, good.template
		} else if len(words) == 2 {
			cluster.Silence = rolloutv1.Silence(words[1])
		}
		switch words[0] {
		case "fleet":
			s.applied = versionOf(words[1])
		case "edited":
			s.rollout.Generation++
		case "retrying":
			status.Command = &rolloutv1.Command{Action: rolloutv1.Retry}
		case "no-allocator":
			status.Federation = nil
		case "no-waves":
			s.rollout.Spec.Waves = nil
		case "eu":
			status.Progress, status.ObservedTemplate = cluster.Progress, cluster.Template
		default:
			status.Federation.Clusters = append(status.Federation.Clusters, cluster)
		}
	}
	return s.report("test", true)
}

func TestVerdicts(t *testing.T) {
	const done = "eu v2 Complete, asia v2 Complete"
	// Every look but the last must leave the release pending.
	for name, tc := range map[string]struct {
		release string
		looks   []string
		want    Outcome
		says    string
	}{
		"complete everywhere": {"", []string{done}, Complete, "v2 is complete"},
		"wave by wave":        {"", []string{"eu v2 Waiting, asia v2 Canary", "eu v2 Paused, asia v2 Complete", done}, Complete, ""},
		"rolled back far off": {"", []string{"eu v2 Waiting, asia v2 RolledBack, us Unreachable"}, RolledBack, "in asia"},
		"rolled back here":    {"", []string{"eu v2 RolledBack, asia v1 Complete"}, RolledBack, "in eu"},

		"the status is older than the Fleet": {"", []string{"fleet v2, eu v1 Complete, asia v1 Complete", done}, Complete, "v2"},
		"an old rollback here":               {"", []string{"fleet v3, eu v2 RolledBack, asia v2 RolledBack"}, Pending, "yet to read release v3"},
		"an old rollback elsewhere":          {"", []string{"eu v3 Waiting, asia v2 RolledBack"}, Pending, "asia (it has release v2)"},
		"the status is older than the spec":  {"", []string{"edited, " + done}, Pending, "yet to read the FleetRollout"},
		"a retry is on its way":              {"", []string{"retrying, eu v2 RolledBack, asia v2 Complete", done}, Complete, ""},
		"a revert has yet to reach asia":     {"", []string{"eu v1 Complete, asia v2 Canary"}, Pending, "asia (it has release v2)"},

		"one label, different digests": {"", []string{"eu v2@a Complete, asia v2@b Complete"}, Complete, ""},
		"and a rollback":               {"", []string{"eu v2@a Waiting, asia v2@b RolledBack"}, RolledBack, ""},
		"a label used again": {"", []string{
			"fleet v1@new, eu v1 Complete, asia v1 Complete", "eu v1@new Complete, asia v1 Complete", "eu v1@new Complete, asia v1@new Complete",
		}, Complete, ""},
		"a label used again, with different digests": {"", []string{
			"eu v1@a Canary, asia v1@old Complete", "eu v1@a Complete, asia v1@old Complete",
			"eu v1@a Complete, asia v1@b Canary", "eu v1@a Complete, asia v1@b Complete",
		}, Complete, ""},
		"a fix under the failed label": {"", []string{"fleet v2@fix, eu v2 Waiting, asia v2 RolledBack"}, Pending, "another template"},

		"a named release": {"v2", []string{"eu v1 Complete, asia v1 Complete", "eu v1 Complete, asia v2 Complete", done}, Complete, ""},
		"and its failure": {"v2", []string{"eu v1 Complete, asia v2 RolledBack"}, RolledBack, ""},

		"replaced here":            {"", []string{"eu v2 Canary, asia v2 Complete", "eu v3 Complete, asia v3 Complete"}, Replaced, "by v3"},
		"replaced in the Fleet":    {"", []string{"eu v2 Canary, asia v2 Complete", "fleet v3, " + done}, Replaced, "by v3"},
		"replaced elsewhere":       {"v2", []string{"eu v1 Complete, asia v2 Canary", "eu v1 Complete, asia v3 Canary"}, Replaced, "in asia"},
		"reverted":                 {"", []string{"eu v2 Canary, asia v2 Complete", "eu v1 Complete, asia v1 Complete"}, Replaced, "by v1"},
		"replaced under its label": {"", []string{"eu v2@a Canary, asia v2 Complete", done}, Replaced, "another template"},

		"silence is no replacement": {"", []string{"eu v2 Waiting, asia v2 Canary", "eu v2 Waiting, asia Unreachable", done}, Complete, ""},
		"silent in a wave":          {"", []string{"eu v2 Complete, asia StockAgones"}, Pending, "asia (StockAgones)"},
		"silent in the last wave":   {"", []string{"eu NoRollout, asia v2 Complete"}, Pending, "eu ("},
		"no part to take":           {"", []string{done + ", a StockAgones, b Older, c NoRollout"}, Complete, ""},
		"unreachable in no wave":    {"", []string{done + ", us Unreachable"}, Pending, "us (Unreachable)"},
		"at work in no wave":        {"", []string{done + ", us v2 Canary"}, Pending, "us (Canary)"},
		"a wave not yet reported":   {"", []string{"eu v2 Complete"}, Pending, "asia (Unreported)"},
		"no allocator has reported": {"", []string{"no-allocator, no-waves, eu v2 Complete"}, Pending, "allocator"},

		"no release here":          {"", []string{"eu, asia v2 RolledBack, us v1 Complete"}, RolledBack, "v2"},
		"and none that stands out": {"", []string{"eu, asia v2 Complete, us v1 Complete"}, Pending, "--release"},
	} {
		t.Run(name, func(t *testing.T) {
			judge, verdict := Judge{Release: tc.release}, Verdict{Outcome: Pending}
			for _, text := range tc.looks {
				require.Equal(t, Pending, verdict.Outcome, "before %q: %s", text, verdict.Message)
				verdict = judge.Observe(look(text))
			}
			require.Equal(t, tc.want, verdict.Outcome, verdict.Message)
			require.Contains(t, verdict.Message, tc.says)
		})
	}
}

func TestNames(t *testing.T) {
	known := []entry{{fleet: "arena", name: "careful"}, {"arena", "second", "careful"}, {fleet: "lobby", name: "duel"}, {fleet: "duel"}}
	for given, want := range map[string]string{
		"arena": "arena", "\tCareful\n": "arena", "fleet/duel": "duel", "fro/duel": "lobby", "fleetrollout.billet.dev/careful": "arena",
	} {
		name, err := ParseName(given)
		require.NoError(t, err)
		i, err := name.find(known, "games")
		require.NoError(t, err, given)
		require.Equal(t, want, known[i].fleet)
		require.Empty(t, known[i].displacedBy)
	}
	for given, want := range map[string]string{
		"arnea": `did you mean "arena"?`, "duel": "fleet/lobby or fleet/duel", "second": "careful governs Fleet arena",
		"fleet/careful": "use one of arena, duel, lobby", "pod/arena": "write NAME", "fleet/": "no name", "": "no name",
	} {
		name, err := ParseName(given)
		if err == nil {
			_, err = name.find(known, "games")
		}
		require.ErrorContains(t, err, want, given)
	}
	i, err := Name{}.find(known[:2], "games")
	require.NoError(t, err)
	require.Zero(t, i)
}
