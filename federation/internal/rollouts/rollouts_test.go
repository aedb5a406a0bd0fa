package rollouts

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

func saying(progress *billetv1.RolloutProgress) report {
	return report{byFleet: map[string]*peerv1.Rollout{"game": {Progress: progress}}}
}

func game(stored ...rolloutv1.Cluster) *rolloutv1.FleetRollout {
	return &rolloutv1.FleetRollout{
		Spec:   rolloutv1.FleetRolloutSpec{FleetName: "game"},
		Status: rolloutv1.FleetRolloutStatus{Federation: &rolloutv1.Federation{Clusters: stored}},
	}
}

func TestPeersCannotMakeTheStatusHuge(t *testing.T) {
	huge, h := strings.Repeat("<\x1b\u202eé", 10_000), &hearing{reports: map[string][]report{}}
	for i := range 2 * maxClusters {
		h.reports[fmt.Sprintf("%0253d", i)] = []report{saying(&billetv1.RolloutProgress{
			Phase: huge, Release: huge, Template: huge, LastGood: huge, LastGoodTemplate: huge, Share: huge, Reason: huge, Message: huge, Step: -1,
		})}
	}
	rollout := game()
	rollout.Spec.Waves = []rolloutv1.Wave{{"last by name"}}
	federation := h.federation(rollout)
	text, err := json.Marshal(federation)
	require.NoError(t, err)
	assert.Less(t, len(text), 750_000)
	assert.NotRegexp(t, `\\u001b|\x{202e}|\\ufffd|"step"`, string(text))
	assert.Equal(t, rolloutv1.NoPolicy, find(federation, "last by name").Silence, "a wave's clusters are never left out")
}

func TestPoliciesOfOneClusterMustAgreeThatItHasCompleted(t *testing.T) {
	done := saying(&billetv1.RolloutProgress{Phase: "Complete", LastGood: "v2", LastGoodTemplate: "2"})
	behind := saying(&billetv1.RolloutProgress{Phase: "Canary", LastGood: "v1", LastGoodTemplate: "1"})
	h := &hearing{reports: map[string][]report{"agreed": {done, done}, "split": {done, behind}}}
	assert.Equal(t, []rolloutv1.Cluster{
		{Name: "agreed", Progress: rolloutv1.Progress{Phase: rolloutv1.Complete, LastGood: "v2", LastGoodTemplate: "2"}},
		{Name: "split", Progress: rolloutv1.Progress{Phase: rolloutv1.Canary}},
	}, h.federation(game()).Clusters)
}

func TestAClusterThatIsStillConnectingKeepsItsEntry(t *testing.T) {
	connecting := []report{{silence: &peers.Silence{Kind: rolloutv1.Unreachable, Connecting: true}}}
	stored := rolloutv1.Cluster{Name: "eu", Progress: rolloutv1.Progress{Phase: rolloutv1.Canary}}
	h := &hearing{reports: map[string][]report{"eu": connecting, "new": connecting}}
	assert.Equal(t, []rolloutv1.Cluster{stored, {Name: "new", Silence: rolloutv1.Unreachable}}, h.federation(game(stored)).Clusters)
}

func TestWhenAWriteIsDue(t *testing.T) {
	says := func(phase rolloutv1.Phase, passed int64) rolloutv1.Cluster {
		return rolloutv1.Cluster{Progress: rolloutv1.Progress{Phase: phase, Passed: passed}}
	}
	down := func(message string) rolloutv1.Cluster {
		return rolloutv1.Cluster{Silence: rolloutv1.Unreachable, Progress: rolloutv1.Progress{Message: message}}
	}
	for name, tc := range map[string]struct {
		stored, next  rolloutv1.Cluster
		atOnce, later bool
	}{
		"no change":      {says(rolloutv1.Canary, 1), says(rolloutv1.Canary, 1), false, false},
		"counts":         {says(rolloutv1.Canary, 1), says(rolloutv1.Canary, 2), false, true},
		"a phase":        {says(rolloutv1.Canary, 1), says(rolloutv1.Complete, 1), true, true},
		"silence":        {says(rolloutv1.Canary, 1), down("no answer"), true, true},
		"a fault's text": {down("cannot reach: port 1"), down("cannot reach: port 2"), false, false},
		"another fault":  {down("cannot reach: port 1"), down("is not trusted: port 1"), false, true},
	} {
		last, next := written{at: time.Now()}, game(tc.next).Status.Federation
		assert.Equal(t, tc.atOnce, last.due(game(tc.stored), next, last.at.Add(newsEvery)), name)
		assert.Equal(t, tc.later, last.due(game(tc.stored), next, last.at.Add(countsEvery)), name)
		last.federation = next
		assert.False(t, last.due(game(tc.stored), next, last.at.Add(newsEvery)), "%s, before the watch shows the write", name)
	}
}
