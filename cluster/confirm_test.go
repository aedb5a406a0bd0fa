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
	y, r, attempt := claimed(t, confirmWithin(time.Hour))
	replayed := r.claim(key("match"), confirmWithin(2*time.Hour))
	y.requireServer("a", replayed)
	require.Empty(t, replayed.GetWarnings())
	require.False(t, y.record("a").Sealed)
	require.WithinDuration(t, time.Now().Add(2*time.Hour), y.record("a").ConfirmBy, 10*time.Minute, "the window begins anew")
	require.Equal(t, kept, r.takeBack(attempt), "somebody has been told of the server")

	r.use(confirm, "match")
	require.True(t, y.record("a").Sealed)
}

func TestAReplayCannotPutARunningMatchOnNotice(t *testing.T) {
	y, r, _ := claimed(t)
	replayed := r.claim(key("match"), confirmWithin(time.Millisecond))
	require.Contains(t, replayed.GetWarnings()[0], "confirm_within has no effect")
	require.True(t, y.record("a").Sealed)
	require.Zero(t, y.record("a").ConfirmBy)
}

func TestTheAnnotationAsksTheGameToConfirm(t *testing.T) {
	for text, want := range map[string]time.Duration{"30m": 30 * time.Minute, " 1H ": time.Hour, "90": 0, "2h": 0, "-1m": 0, "0s": 0} {
		t.Run(text, func(t *testing.T) {
			y := newYard(t)
			y.add("a", gameConfirmsWithin(text))
			r := y.start()
			response := r.claim(key("match"))
			y.requireServer("a", r.claim(key("match")))
			if want == 0 {
				require.Contains(t, response.GetWarnings()[0], "has no effect; give a duration from 1s to 1h")
				require.Zero(t, y.record("a").ConfirmBy)
				return
			}
			require.False(t, y.record("a").Sealed, "a retry is not the game's word")
			require.WithinDuration(t, time.Now().Add(want), y.record("a").ConfirmBy, 10*time.Minute)
		})
	}
}

func TestAGameKeepsItsChanceToConfirmUntilTheGraceEnds(t *testing.T) {
	y := newYard(t)
	y.add("a", gameConfirmsWithin("1s"))
	y.add("b")
	patient := y.start(func(p *cluster.Pool) { p.SetSidecarGrace(time.Hour) })
	y.requireServer("a", patient.claim())
	y.requireServer("b", patient.claim(key("match"), confirmWithin(1500*time.Millisecond)))
	y.until("b, whose window ends later, is shut down", func() bool { return y.get("b").Status.Reason == "NotConfirmed" })
	y.requireState("a", agonesv1.StateAllocated)

	patient.always(refuse(http.StatusForbidden, "no"))
	y.start(func(p *cluster.Pool) { p.SetSidecarGrace(0) })
	y.until("a is shut down", func() bool { return y.get("a").Status.Reason == "NotConfirmed" })
}
