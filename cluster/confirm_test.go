package cluster_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/cluster"
)

func gameConfirmsWithin(window string) func(*agonesv1.GameServer) {
	return func(s *agonesv1.GameServer) { s.Annotations["billet.dev/confirm-within"] = window }
}

func TestAReplayWithConfirmWithinStillNeedsConfirm(t *testing.T) {
	f, r, attempt := claimed(t, confirmWithin(time.Hour))
	replayed := r.claim(key("match"), confirmWithin(2*time.Hour))
	f.requireServer("a", replayed)
	require.Empty(t, replayed.GetWarnings())
	require.False(t, f.record("a").Sealed)
	require.WithinDuration(t, time.Now().Add(2*time.Hour), f.record("a").ConfirmBy, 10*time.Minute, "the window begins anew")
	require.Equal(t, kept, r.takeBack(attempt), "somebody has been told of the server")

	r.use(confirm, "match")
	require.True(t, f.record("a").Sealed)
}

func TestAReplayCannotPutARunningMatchOnNotice(t *testing.T) {
	f, r, _ := claimed(t)
	replayed := r.claim(key("match"), confirmWithin(time.Millisecond))
	require.Contains(t, replayed.GetWarnings()[0], "confirm_within has no effect")
	require.True(t, f.record("a").Sealed)
	require.Zero(t, f.record("a").ConfirmBy)
}

func TestTheAnnotationAsksTheGameToConfirm(t *testing.T) {
	const asTyped = " 1H "
	for text, want := range map[string]time.Duration{"30m": 30 * time.Minute, asTyped: time.Hour, "90": 0, "2h": 0, "-1m": 0, "0s": 0} {
		t.Run(text, func(t *testing.T) {
			f := newFixture(t)
			f.add("a")
			// Admission refuses a bad value when a server is created, but does not check updates.
			f.patch("a", `{"metadata":{"annotations":{"billet.dev/confirm-within":"`+text+`"}}}`)
			r := f.start()
			response := r.claim(key("match"))
			f.requireServer("a", r.claim(key("match")))
			if want == 0 {
				require.Contains(t, response.GetWarnings()[0], "has no effect; give a duration from 1s to 1h")
				require.Zero(t, f.record("a").ConfirmBy)
				return
			}
			require.False(t, f.record("a").Sealed, "a retry is not the game's word")
			require.WithinDuration(t, time.Now().Add(want), f.record("a").ConfirmBy, 10*time.Minute)
		})
	}
}

func TestAGameKeepsItsChanceToConfirmUntilTheGraceEnds(t *testing.T) {
	f := newFixture(t)
	f.add("a", gameConfirmsWithin("1s"))
	f.add("b")
	patient := f.start(func(p *cluster.Pool) { p.SetSidecarGrace(time.Hour) })
	f.requireServer("a", patient.claim())
	f.requireServer("b", patient.claim(key("match"), confirmWithin(1500*time.Millisecond)))
	f.until("b, whose window ends later, is shut down", func() bool { return f.get("b").Status.Reason == "NotConfirmed" })
	f.requireState("a", agonesv1.StateAllocated)

	patient.always(refuse(http.StatusForbidden, "no"))
	f.start(func(p *cluster.Pool) { p.SetSidecarGrace(0) })
	f.until("a is shut down", func() bool { return f.get("a").Status.Reason == "NotConfirmed" })
}
