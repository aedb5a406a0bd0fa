package matches

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

func TestOutcomeOf(t *testing.T) {
	const unhealthy, shutdown = agonesv1.StateUnhealthy, agonesv1.StateShutdown
	for _, tc := range []struct {
		state           agonesv1.State
		reason, message string
		want            Outcome
	}{
		{agonesv1.StateAllocated, "", "", ""},
		{shutdown, "", "", Finished},
		{shutdown, "GameExited", "", Finished},
		{shutdown, "Released", "", Finished},
		{shutdown, "TakenBack", "", Lost},
		{shutdown, "TakenBack", "The game did not acknowledge its match in time", Crashed},
		{shutdown, "NotConfirmed", "", Lost},
		{shutdown, "ScaledDown", "", Lost},
		{unhealthy, "GameExited", "container game exited with code 137 (OOMKilled)", Crashed},
		{unhealthy, "HealthPingsMissed", "", Crashed},
		{unhealthy, "", "", Crashed},
		{unhealthy, "GameExited", "container game exited with code 255 (Unknown)", Lost},
		{unhealthy, "GameExited", "container game exited with code 137 (ContainerStatusUnknown): gone", Lost},
		{unhealthy, "PodMissing", "", Lost},
		{unhealthy, "DeletionByTaintManager", "", Lost},
		{unhealthy, "Evicted", "", Lost},
		{agonesv1.StateError, "PodRefused", "", Lost},
		{agonesv1.StateError, "InvalidSpec", "", Crashed},
	} {
		assert.Equal(t, tc.want, OutcomeOf(&agonesv1.GameServerStatus{State: tc.state, Reason: tc.reason, Message: tc.message}), "%+v", tc)
	}
}

func serverIn(state agonesv1.State, annotations map[string]string) *agonesv1.GameServer {
	set := &agonesv1.GameServerSet{}
	set.UID = "set"
	server := &agonesv1.GameServer{Status: agonesv1.GameServerStatus{State: state}}
	server.Name, server.UID, server.OwnerReferences, server.Annotations = "a", "a", ctrlutil.OwnedBy(set, ctrlutil.SetKind), annotations
	return server
}

func TestAReusedServerHasAMatchEachTime(t *testing.T) {
	tracker, now := NewTracker(), time.Unix(1000, 0)
	var last *agonesv1.GameServer
	for _, state := range []agonesv1.State{"Ready", "Allocated", "Allocated", "Ready", "Allocated", "Ready", "Unhealthy"} {
		next := serverIn(state, map[string]string{agonesv1.LastAllocatedAnnotation: "2026-01-01T00:00:00Z"})
		tracker.Observe(serverindex.Change{Old: last, New: next}, now)
		last, now = next, now.Add(time.Second)
	}
	want := []Match{
		{Start: time.Unix(1001, 0), Outcome: Finished}, {Start: time.Unix(1004, 0), Outcome: Finished},
		{Server: "a", Outcome: Crashed, Cause: "a: it became Unhealthy"},
	}
	taken := tracker.Take("set")
	assert.Equal(t, want, taken)
	tracker.PutBack("set", taken)
	assert.Equal(t, want, tracker.Take("set"))
	assert.Equal(t, want[2:], tracker.Take("set"))
}

func TestASharedMatchBeganWithItsFirstClaim(t *testing.T) {
	first := time.UnixMilli(1_700_000_000_000)
	annotations := map[string]string{agonesv1.LastAllocatedAnnotation: first.Add(time.Hour).Format(time.RFC3339Nano)}
	claim.Record{Entries: []claim.Entry{{SentAt: first.UnixMilli()}, {Joined: true}}}.Write(annotations)
	tracker := NewTracker()
	tracker.Observe(serverindex.Change{New: serverIn(agonesv1.StateAllocated, annotations), Initial: true}, time.Now())
	taken := tracker.Take("set")
	require.Len(t, taken, 1)
	assert.True(t, first.Equal(taken[0].Start), taken[0].Start)
}

func TestWhenMatchesKeepCrashing(t *testing.T) {
	now := time.Now()
	for name, tc := range map[string]struct {
		crashed, finished int
		running           int32
		ago               time.Duration
		want              bool
	}{
		"six of six":              {crashed: 6, want: true},
		"two of two":              {crashed: 2},
		"long ago":                {crashed: 6, ago: Window + time.Second},
		"a few among many":        {crashed: 4, finished: 60},
		"a few while many run":    {crashed: 4, running: 500},
		"a huge Fleet, in a rush": {crashed: 50, finished: 50, running: 10000, ago: 5 * time.Second, want: true},
	} {
		at := now.Add(-tc.ago)
		ends := slices.Concat(slices.Repeat([]End{{At: at, Crashed: true}}, tc.crashed), slices.Repeat([]End{{At: at}}, tc.finished))
		assert.Equal(t, tc.want, Summarize(ends, tc.running, now).Failing, name)
	}
}
