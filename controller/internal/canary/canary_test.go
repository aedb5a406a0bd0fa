package canary

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/matches"
)

// region is one cluster, in which v2 is to replace v1.
type region struct {
	rolloutv1.FleetRollout
	Facts
	servers int
}

func version(name string) Version {
	return Version{Name: name, Template: "digest-of-" + name, Set: &rolloutv1.Set{Name: "arena-" + name}, Servers: 2, Serving: true}
}

func newRegion() *region {
	r := &region{Facts: Facts{Now: time.Unix(1e9, 0), Release: version("v2"), LastGood: new(version("v1")), Replicas: 10, OldReplicas: 10}}
	r.Spec = rolloutv1.FleetRolloutSpec{FleetName: "arena", Steps: []rolloutv1.Step{{Share: "5 %", Matches: 20}, {Share: "50%", Matches: 100}}}
	return r
}

// next decides, and sums up the result.
func (r *region) next() string {
	r.Status, r.Now = Next(&r.FleetRollout, r.Facts), r.Now.Add(time.Second)
	return fmt.Sprint(r.Status.Phase, " ", r.Status.Share, " ", r.Status.Reason)
}

// play ends some matches of a version, decides, and lets their servers go.
func (r *region) play(v *Version, count int, outcome matches.Outcome) string {
	running := len(v.Matches)
	for range count {
		r.servers++
		v.Matches = append(v.Matches, matches.Match{Server: fmt.Sprint("s", r.servers), Start: r.Now, Outcome: outcome})
	}
	result := r.next()
	if outcome != "" {
		v.Matches = v.Matches[:running]
	}
	return result
}

func (r *region) do(action rolloutv1.Action) string {
	r.Status.Command = &rolloutv1.Command{Action: action, Template: r.Status.Template, Step: r.Status.Step}
	return r.next()
}

func (r *region) hear(clusters ...rolloutv1.Cluster) string {
	r.Spec.Waves = []rolloutv1.Wave{{"asia"}, {"eu", "us"}}
	r.Status.Federation = &rolloutv1.Federation{Cluster: "eu", Clusters: clusters}
	return r.next()
}

// finish promotes the release, and makes it the last good one.
func (r *region) finish(t *testing.T) {
	r.next()
	r.do(rolloutv1.PromoteFully)
	r.OldReplicas = 0
	require.Equal(t, "Complete 100% Complete", r.next())
	r.LastGood, r.OldReplicas = new(r.Release), 10
}

func TestGoodRelease(t *testing.T) {
	r := newRegion()
	r.Release.Serving = false
	assert.Equal(t, "Canary 5% Starting", r.next())
	r.Release.Serving = true
	assert.Equal(t, "Canary 5% Matches", r.play(&r.Release, 19, matches.Finished))
	assert.Equal(t, "Canary 5% Matches", r.play(&r.Release, 50, matches.Lost))
	assert.Equal(t, "Canary 50% Matches", r.play(&r.Release, 500, matches.Finished), "a step's matches do not count for the next")
	assert.Equal(t, "Canary 50% Matches", r.play(&r.Release, 1, matches.Crashed))
	assert.Equal(t, "Canary 50% Matches", r.play(&r.Release, 100, ""))
	r.Now = r.Now.Add(10 * time.Minute)
	assert.Equal(t, "Canary 100% Replacing", r.next())
	assert.Equal(t, "v1", r.Status.LastGood)
	r.OldReplicas = 0
	assert.Equal(t, "Complete 100% Complete", r.next())
	assert.Equal(t, "v2", r.Status.LastGood)
	assert.Nil(t, r.Status.ReleaseSet)
}

func TestWhatIsAReasonToRollBack(t *testing.T) {
	for name, tc := range map[string]struct {
		rate                                 string
		passed, failed, running, old, oldBad int
		want                                 string
	}{
		"two of two":                     {failed: 2, want: "Canary 5% Matches"},
		"three of three":                 {failed: 3, want: "RolledBack 0% MatchesFailed"},
		"three while hundreds run":       {failed: 3, running: 300, want: "Canary 5% Matches"},
		"too many, but maybe bad luck":   {passed: 20, failed: 3, want: "Canary 5% FailureRate"},
		"a third":                        {passed: 20, failed: 10, old: 100, want: "RolledBack 0% MatchesFailed"},
		"a third, like the old version":  {passed: 20, failed: 10, old: 70, oldBad: 30, want: "Canary 50% Matches"},
		"all, where the old has a third": {failed: 8, old: 70, oldBad: 30, want: "RolledBack 0% MatchesFailed"},
		"a third, and that is allowed":   {rate: "40%", passed: 20, failed: 10, want: "Canary 50% Matches"},
		"one, and none is allowed":       {rate: "0%", passed: 10, failed: 1, want: "RolledBack 0% MatchesFailed"},
	} {
		r := newRegion()
		r.Spec.MaxFailureRate = tc.rate
		r.LastGood.Ends = slices.Concat(make([]matches.End, tc.old), slices.Repeat([]matches.End{{Crashed: true}}, tc.oldBad))
		r.next()
		r.play(&r.Release, tc.running, "")
		for i := range tc.failed {
			r.Release.Matches = append(r.Release.Matches, matches.Match{Server: fmt.Sprint("bad", i), Start: r.Now, Outcome: matches.Crashed})
		}
		assert.Equal(t, tc.want, r.play(&r.Release, tc.passed, matches.Finished), name)
	}
}

func TestServersThatNeverGetReady(t *testing.T) {
	failedStarts := func(v *Version, count int) {
		for i := range count {
			v.Matches = append(v.Matches, matches.Match{Server: fmt.Sprint(v.Name, i), Outcome: matches.Crashed})
		}
	}
	for name, tc := range map[string]struct {
		change   func(*region)
		rollBack bool
	}{
		"still loading":             {func(r *region) { r.TriedFor = 9 * time.Minute }, false},
		"too late":                  {func(r *region) { r.TriedFor = 10 * time.Minute }, true},
		"they crash":                {func(r *region) { failedStarts(&r.Release, 3) }, true},
		"a few of many crash":       {func(r *region) { r.Release.Servers = 25; failedStarts(&r.Release, 3) }, false},
		"the old version's do too":  {func(r *region) { failedStarts(&r.Release, 3); failedStarts(r.LastGood, 9) }, false},
		"the template cannot run":   {func(r *region) { r.Invalid = errors.New("no such range") }, true},
		"a short healthyAfter":      {func(r *region) { r.Spec.HealthyAfter, r.TriedFor = "1s", 29*time.Second }, false},
		"readyWithin is that short": {func(r *region) { r.Spec.ReadyWithin, r.TriedFor = " 1s", time.Second }, true},
	} {
		r := newRegion()
		r.Release.Serving = false
		r.next()
		tc.change(r)
		r.next()
		assert.Equal(t, tc.rollBack, r.Status.Phase == rolloutv1.RolledBack, "%s: %s", name, r.Status.Message)
	}
}

func TestWaves(t *testing.T) {
	asia := func(p rolloutv1.Progress) rolloutv1.Cluster { return rolloutv1.Cluster{Name: "asia", Progress: p} }
	for want, cluster := range map[string]rolloutv1.Cluster{
		"asia has yet to report":       {Name: "us"},
		"asia is named by no policy":   {Name: "asia", Silence: rolloutv1.NoPolicy},
		"asia runs stock Agones":       {Name: "asia", Silence: rolloutv1.StockAgones},
		"asia runs a Billet that":      {Name: "asia", Silence: rolloutv1.Older},
		"asia has no FleetRollout":     {Name: "asia", Silence: rolloutv1.NoRollout},
		"billet rollout promote arena": {Name: "asia", Silence: rolloutv1.Unreachable, Progress: rolloutv1.Progress{LastGood: "v2"}},
		"asia is on release v1":        asia(rolloutv1.Progress{Phase: rolloutv1.Complete, Release: "v1", LastGood: "v1"}),
		"asia is in phase Canary":      asia(rolloutv1.Progress{Phase: rolloutv1.Canary, Release: "v2", LastGood: "v1"}),
		"asia rolled it back":          asia(rolloutv1.Progress{Phase: rolloutv1.RolledBack, Release: "v2", LastGood: "v1"}),
		"waiting for 20 more":          asia(rolloutv1.Progress{Phase: rolloutv1.Canary, Release: "v3", LastGood: "v2"}),
		"20 more":                      asia(rolloutv1.Progress{Phase: rolloutv1.Complete, Release: "x", LastGoodTemplate: "digest-of-v2"}),
	} {
		r := newRegion()
		r.hear(cluster)
		assert.Contains(t, r.Status.Message, want)
	}

	r := newRegion()
	r.Release.Name = "v1"
	assert.Equal(t, "Waiting 0% EarlierWave", r.hear(asia(rolloutv1.Progress{Phase: rolloutv1.Complete, Release: "v1", LastGood: "v1"})),
		"the template changed and its label did not")

	r = newRegion()
	r.hear()
	r.Release.Template = "edited"
	assert.Equal(t, "Waiting 0% EarlierWave", r.hear(asia(rolloutv1.Progress{LastGood: "v2"})), "the same, before it completed here")
	r = newRegion()
	assert.Equal(t, "Waiting 0% EarlierWave", r.hear(asia(rolloutv1.Progress{Release: "v2", Template: "b", LastGood: "v2"})),
		"asia is trying another template of that name")

	r = newRegion()
	assert.Equal(t, "Canary 5% Matches", r.hear(asia(rolloutv1.Progress{LastGood: "v2"})))
	assert.Equal(t, "Canary 5% Matches", r.hear(), "consent is not taken back by silence")

	r = newRegion()
	r.Spec.Waves, r.Status.Federation = []rolloutv1.Wave{{"asia"}}, &rolloutv1.Federation{Cluster: "mars"}
	assert.Equal(t, "Waiting 0% EarlierWave", r.next(), "a cluster in no wave goes last")
	r.LastGood = nil
	assert.Equal(t, "Complete 100% Complete", r.next(), "a first install")
}

func TestCommands(t *testing.T) {
	r := newRegion()
	r.hear()
	assert.Equal(t, "Canary 5% Matches", r.do(rolloutv1.Promote))
	r.Status.Command = &rolloutv1.Command{Action: rolloutv1.Promote, Template: r.Status.Template}
	assert.Equal(t, "Canary 5% Matches", r.next(), "a promotion of the step before")
	assert.Equal(t, "Paused 5% Paused", r.do(rolloutv1.Pause))
	assert.Equal(t, "Paused 5% Paused", r.play(&r.Release, 20, matches.Finished))
	assert.Equal(t, "Canary 50% Matches", r.do(rolloutv1.Resume))
	assert.Equal(t, "Paused 50% Paused", r.do(rolloutv1.Pause))
	assert.Equal(t, "RolledBack 0% MatchesFailed", r.play(&r.Release, 20, matches.Crashed), "a pause does not keep a bad build")
	assert.Equal(t, "RolledBack 0% MatchesFailed", r.do(rolloutv1.PromoteFully))
	assert.Equal(t, "Paused 0% Paused", r.do(rolloutv1.Retry))
	assert.Equal(t, "Canary 100% Replacing", r.do(rolloutv1.PromoteFully))
	assert.Equal(t, "RolledBack 0% Aborted", r.do(rolloutv1.Abort))

	r.Status.Command = &rolloutv1.Command{Action: rolloutv1.PromoteFully, Template: r.Status.Template}
	r.Release = version("v3")
	assert.Equal(t, "Waiting 0% EarlierWave", r.next(), "a command for the release before")
	r.Spec.UrgentRelease = "3"
	r.next()
	assert.Contains(t, r.Status.Message, "spec.urgentRelease names 3")
	r.Spec.UrgentRelease = "v3"
	assert.Equal(t, "Canary 100% Replacing", r.next())
}

func TestAFleetAtZeroCompletesNothingUntried(t *testing.T) {
	r := newRegion()
	r.Spec.UrgentRelease, r.Replicas, r.OldReplicas, r.Release.Serving = "v2", 0, 0, false
	r.next()
	assert.Equal(t, "Canary 100% AtZero", r.next())
	assert.Equal(t, "Complete 100% Complete", r.do(rolloutv1.Promote))
}

func TestAnOlderVersionGetsReadyDuringAFirstInstall(t *testing.T) {
	r := newRegion()
	r.LastGood, r.Release.Serving = nil, false
	assert.Equal(t, "Canary 100% Starting", r.next())
	r.LastGood = new(version("v1"))
	assert.Equal(t, "Canary 5% Starting", r.next())
}

func TestGoingBack(t *testing.T) {
	r := newRegion()
	r.hear()
	r.finish(t)
	r.Release = version("v3")
	assert.Equal(t, "Waiting 0% EarlierWave", r.next())
	r.Release = version("v2")
	assert.Equal(t, "Complete 100% Complete", r.next())

	r.Release = version("v3")
	r.finish(t)
	r.Crashing = "its matches crash"
	assert.Equal(t, "Complete 100% MatchesFailing", r.do(rolloutv1.Pause))
	r.Release, r.Crashing = version("v1"), ""
	assert.Equal(t, "Canary 100% Replacing", r.next(), "two releases back, and in spite of the pause")
	r.finish(t)
	r.Release = version("v2")
	assert.Equal(t, "Waiting 0% EarlierWave", r.next(), "what was gone back from")
}

// A status write may be lost, or be followed by a restart that sees the same servers again.
func TestEachMatchCountsOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRegion()
		r.Spec.MaxFailureRate, r.Spec.HealthyAfter, r.Spec.Steps[0].Matches = "99%", "5s", 1000
		r.next()
		began := 0
		t.Repeat(map[string]func(*rapid.T){
			"begin": func(*rapid.T) {
				began, r.Now = began+1, r.Now.Add(time.Millisecond)
				r.Release.Matches = append(r.Release.Matches, matches.Match{Server: fmt.Sprint(began), Start: r.Now})
			},
			"end": func(t *rapid.T) {
				if i := rapid.IntRange(0, 9).Draw(t, "match"); i < len(r.Release.Matches) && r.Release.Matches[i].Outcome == "" {
					r.Release.Matches[i].Outcome = rapid.SampledFrom([]matches.Outcome{matches.Finished, matches.Crashed}).Draw(t, "outcome")
				}
			},
			"delete": func(*rapid.T) {
				r.Release.Matches = slices.DeleteFunc(r.Release.Matches, func(m matches.Match) bool {
					return slices.Contains(r.Status.Evidence.Counted, m.Server)
				})
			},
			"decide":       func(*rapid.T) { r.next() },
			"lose a write": func(*rapid.T) { Next(&r.FleetRollout, r.Facts) },
		})
		r.Now = r.Now.Add(time.Minute)
		r.next()
		require.EqualValues(t, began, r.Status.Passed+r.Status.Failed)
	})
}

// The figures in docs/resources/fleetrollout.md come from here.
func TestHowOftenTheVerdictIsRight(t *testing.T) {
	const releases = 300
	random := rand.New(rand.NewPCG(1, 1))
	for _, tc := range []struct{ old, release, least, most float64 }{
		{0, 0.01, 0, 0.005}, {0.03, 0.03, 0, 0.01}, {0.3, 0.3, 0, 0.02}, {0.01, 0.2, 0.98, 1}, {0.01, 0.5, 1, 1}, {0.01, 1, 1, 1},
	} {
		var rolledBack, crashes int64
		for range releases {
			r := newRegion()
			r.OldReplicas = 0
			for range 100 {
				r.LastGood.Ends = append(r.LastGood.Ends, matches.End{Crashed: random.Float64() < tc.old})
			}
			for r.next(); r.Status.Phase == rolloutv1.Canary; {
				// The old version has 19 matches for each of the release's, and then one.
				for range map[int32]int{1: 19, 2: 1}[r.Status.Step] {
					if counts := &r.Status.Evidence.LastGood; random.Float64() < tc.old {
						counts.Failed++
					} else {
						counts.Passed++
					}
				}
				outcome := matches.Finished
				if random.Float64() < tc.release {
					outcome = matches.Crashed
				}
				r.play(&r.Release, 1, outcome)
			}
			if r.Status.Phase == rolloutv1.RolledBack {
				rolledBack, crashes = rolledBack+1, crashes+r.Status.Failed
			}
		}
		part := float64(rolledBack) / releases
		t.Logf("old %v, release %v: %d of %d rolled back, after %d crashes on average", tc.old, tc.release, rolledBack, releases,
			crashes/max(rolledBack, 1))
		assert.True(t, tc.least <= part && part <= tc.most, "%+v: %v", tc, part)
	}
}
