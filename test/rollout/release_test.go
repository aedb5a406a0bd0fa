package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// Only a match that ends counts, and a slow machine is not taken for a release that cannot start.
const patient = `healthyAfter: 1h, `

func (w world) goodRelease(t *testing.T) {
	fleets := w.install(t, "good", 5, patient+`waves: [[eu], [us]], steps: [{share: 25%, matches: 1}, {share: 50%, matches: 1}]`,
		"eu", "us", "asia")
	eu, us, asia := fleets[0], fleets[1], fleets[2]
	var lasting []match
	for _, f := range fleets {
		lasting = append(lasting, f.start())
	}

	// The last wave gets the manifest first.
	asia.apply(good("v2"))
	asia.awaitWaiting("v2", "eu is on release v1", "us is on release v1")
	applyAll(good("v2"), us, eu)
	us.awaitWaiting("v2", "eu is in phase Canary")
	asia.awaitView("eu 1 Canary v2", "us 2 Waiting v2", "asia 3 Waiting v2")

	eu.command(rolloutv1.Pause)
	require.Equal(t, "25%", eu.await("v2", rolloutv1.Paused).Share)
	const measured = 24
	served := map[string]int{}
	for range measured {
		eu.awaitReady("v2", 1)
		served[eu.play()]++
	}
	t.Logf("at a share of 25%%, the release had %d of %d matches", served["v2"], measured)
	assert.InDelta(t, measured/4, served["v2"], 1)
	eu.command(rolloutv1.Resume)

	for i, f := range fleets {
		f.await("v2", rolloutv1.Canary)
		f.playUntilComplete(func() {
			for _, later := range fleets[i+1:] {
				if later.everCreated("v2") > 0 {
					require.Equal(t, rolloutv1.Complete, f.rollout().Status.Phase, "%s began before %s completed", later.region.Name, f.region.Name)
				}
			}
			f.play()
		})
		done := f.await("v2", rolloutv1.Complete)
		assert.GreaterOrEqual(t, done.Passed, int64(2), "a match passed in each step")
		assert.Zero(t, done.Failed)
	}
	for i, f := range fleets {
		f.awaitOnly("v2")
		lasting[i].say("still playing")
		f.locked(func() { assert.Positive(t, f.fewestReady, "%s ran out of Ready servers", f.region.Name) })
	}

	// Going back waits for no wave and no match.
	asia.apply(good("v1"))
	asia.await("v1", rolloutv1.Complete)
}

func (f *fleet) awaitWaiting(version string, because ...string) status {
	f.t.Helper()
	return f.awaitStatus(fmt.Sprintf("%s to wait because %q", version, because), func(s status) bool {
		for _, cause := range because {
			if !strings.Contains(s.Message, cause) {
				return false
			}
		}
		return s.Release == version && s.Phase == rolloutv1.Waiting
	})
}

// awaitView waits until the region's Status call shows these clusters, each with its wave, its phase or silence, and its release.
func (f *fleet) awaitView(want ...string) {
	f.t.Helper()
	sandboxtest.Eventually(f.t, fmt.Sprintf("Status to show %q", want), func() error {
		reply, err := f.entries[0].Status(f.t.Context(), &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		require.NoError(f.t, err)
		var got []string
		for _, rollout := range reply.GetRollouts() {
			for _, c := range rollout.GetClusters() {
				if p := c.GetProgress(); rollout.GetFleet() == f.name && c.GetCluster() != stockCluster {
					got = append(got, fmt.Sprintf("%s %d %s%s %s", c.GetCluster(), c.GetWave(), c.GetSilence(), p.GetPhase(), p.GetRelease()))
				}
			}
		}
		if !assert.ObjectsAreEqual(want, got) {
			return fmt.Errorf("it shows %q", got)
		}
		return nil
	})
}

func (w world) crashingRelease(t *testing.T) {
	fleets := w.install(t, "crashing", 3, patient+`waves: [[eu], [us]], steps: [{share: 25%, matches: 10}]`, "eu", "us", "asia")
	eu := fleets[0]
	applyAll(crashing("v2"), fleets...)
	eu.await("v2", rolloutv1.Canary)

	// Three crashes in three matches are the least that bad luck cannot explain.
	var played, crashed int
	var evidence time.Time
	for ; crashed < 3; played++ {
		require.Less(t, played, 100)
		eu.awaitReady("v2", 1)
		m := eu.start()
		m.say("EXIT")
		if m.version == "v2" {
			crashed, evidence = crashed+1, time.Now()
			eu.awaitStatus("the crash to count", func(s status) bool { return s.Failed == int64(crashed) })
		}
	}
	stopped := eu.await("v2", rolloutv1.RolledBack)
	t.Logf("rolled back %s after the third crash, having had %d of %d matches", time.Since(evidence).Round(time.Millisecond), crashed, played)
	assert.Equal(t, "MatchesFailed", stopped.Reason)
	assert.LessOrEqual(t, crashed, played/4+1, "its share, and at most one match on credit")
	eu.awaitOnly("v1")

	tried := eu.everCreated("v2")
	applyAll(crashing("v2"), fleets...)
	for range 4 {
		assert.Equal(t, "v1", eu.play())
	}
	assert.Equal(t, stopped.Progress, eu.rollout().Status.Progress, "the same manifests again")
	assert.Equal(t, tried, eu.everCreated("v2"))
	requireNeverBegun("v2", fleets[1:]...)

	eu.apply(good("v3"))
	assert.Zero(t, eu.await("v3", rolloutv1.Canary).Failed)
}

// requireNeverBegun checks the regions that come after eu has rolled a release back.
func requireNeverBegun(version string, fleets ...*fleet) {
	for _, f := range fleets {
		f.awaitWaiting(version, "eu rolled it back")
		assert.Equal(f.t, "v1", f.play())
		assert.Zero(f.t, f.everCreated(version), f.region.Name)
	}
}

func (w world) neverReadyRelease(t *testing.T) {
	fleets := w.install(t, "stuck", 2, `waves: [[eu]], readyWithin: 3s`, "eu", "us")
	eu := fleets[0]
	applyAll(stuck("v2"), fleets...)
	assert.Equal(t, "v1", eu.play())
	assert.Equal(t, "NeverReady", eu.await("v2", rolloutv1.RolledBack).Reason)
	eu.awaitOnly("v1")
	assert.Positive(t, eu.everCreated("v2"))
	requireNeverBegun("v2", fleets[1:]...)
}

func (w world) newerRelease(t *testing.T) {
	fleets := w.install(t, "newer", 2, patient+`waves: [[us]], steps: [{share: 1%, matches: 1}, {share: 2%, matches: 5}]`, "us", "asia")
	us, asia := fleets[0], fleets[1]
	applyAll(good("v2"), fleets...)
	us.await("v2", rolloutv1.Canary)
	us.send(us.selecting("v2")).say("EXIT")
	underWay := us.awaitStatus("the second step", func(s status) bool { return s.Step == 2 })

	applyAll(good("v2"), fleets...)
	lasting := us.send(us.selecting("v2"))
	again := us.rollout().Status
	assert.Equal(t, []any{underWay.Step, underWay.Passed, underWay.ReleaseSet}, []any{again.Step, again.Passed, again.ReleaseSet})

	applyAll(good("v3"), fleets...)
	newer := us.await("v3", rolloutv1.Canary)
	assert.Equal(t, []any{int32(1), int64(0), "v1"}, []any{newer.Step, newer.Passed, newer.LastGood})
	assert.Equal(t, "v3", us.send(us.selecting("v3")).version)
	asia.awaitWaiting("v3", "us is in phase Canary")

	// The later wave goes back first, and waits for nobody.
	for _, f := range []*fleet{asia, us} {
		f.replicas = 3
		f.apply(good("v1"))
		f.await("v1", rolloutv1.Complete)
		f.awaitOnly("v1")
	}
	lasting.say("still playing")
	assert.Zero(t, asia.everCreated("v2")+asia.everCreated("v3"))
}

// busyFleet takes all but one of the release's Ready servers, so that it always has some starting.
func (w world) busyFleet(t *testing.T) {
	asia := w.install(t, "busy", 6, patient+`urgentRelease: v2`, "asia")[0]
	asia.apply(build{"v2", `{name: LOAD_TIME, value: 1s}`})
	asia.await("v2", rolloutv1.Canary)
	asia.playUntilComplete(func() {
		asia.awaitReady("v2", 2)
		asia.send(asia.selecting("v2")).say("EXIT")
	})
}
