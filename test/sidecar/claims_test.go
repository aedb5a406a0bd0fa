package sidecar_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/test/sidecar/rig"
)

// requireStillClaimed checks that the allocation that made claimed stands untouched.
func (g *game) requireStillClaimed(claimed *agonesv1.GameServer) *agonesv1.GameServer {
	g.t.Helper()
	server := g.settled()
	require.Equal(g.t, agonesv1.StateAllocated, server.Status.State)
	require.Equal(g.t, claimed.Annotations[claim.Annotation], server.Annotations[claim.Annotation])
	return server
}

func TestACallThatAnAllocationOvertakesIsDropped(t *testing.T) {
	t.Parallel()
	calls := map[string]func(*game){"Ready": (*game).ready, "Reserve": func(g *game) { g.reserve(1) }}
	starts := map[string]func(*agonesv1.GameServer){"claim": rig.In(agonesv1.StateReady), "join": rig.Claim}
	for callName, call := range calls {
		for startName, start := range starts {
			t.Run(callName+" by a "+startName, func(t *testing.T) {
				g := newGame(t, start)
				pending := g.link.catch(func() { call(g) })
				claimed := g.Update(rig.Claim)
				pending.answer()
				assert.Equal(t, "SDKCallDropped", g.requireStillClaimed(claimed).Status.Reason)
			})
		}
	}
}

func TestAReadyWhoseAnswerWasLostIsNotRepeatedOnTheNextMatch(t *testing.T) {
	g := newGame(t, rig.Claim)
	ready := g.link.catch(g.ready)
	require.Equal(t, http.StatusOK, ready.deliver())
	claimed := g.Update(rig.Claim)
	ready.lose()
	g.requireStillClaimed(claimed)
}

func TestReadyWithALaggingWatchSaysWhyItWasDroppedAndWorksTheSecondTime(t *testing.T) {
	g := newGame(t, rig.In(agonesv1.StateReady))
	g.link.lagging.Store(true)
	claimed := g.Update(rig.Claim)
	g.ready()
	status := g.requireStillClaimed(claimed).Status
	assert.Equal(t, "SDKCallDropped", status.Reason)
	assert.Contains(t, status.Message, "call again")
	g.seesState(agonesv1.StateAllocated)

	g.ready()
	status = g.AwaitState(agonesv1.StateReady).Status
	assert.Empty(t, status.Reason+status.Message)
}

func TestAnAllocationByHandAlsoOvertakesReady(t *testing.T) {
	g := newGame(t)
	pending := g.link.catch(g.ready)
	claimed := g.Update(rig.In(agonesv1.StateAllocated))
	pending.answer()
	g.requireStillClaimed(claimed)
}

func TestAnExpiryNeverUndoesAnAllocation(t *testing.T) {
	t.Parallel()
	for name, landsFirst := range map[string]bool{"allocated before it lands": false, "landed unanswered and then allocated": true} {
		t.Run(name, func(t *testing.T) {
			g := newGame(t)
			g.link.lagging.Store(true)
			reserve := g.link.catch(func() { g.reserve(1) })
			expiry := g.link.catch(reserve.answer)
			if landsFirst {
				require.Equal(t, http.StatusOK, expiry.deliver())
				require.Equal(t, agonesv1.StateReady, g.Get().Status.State)
			}
			claimed := g.Update(rig.Claim)
			expiry.lose()
			g.requireStillClaimed(claimed)
		})
	}
}

func TestAReplacedCallCannotLandLate(t *testing.T) {
	g := newGame(t, rig.In(agonesv1.StateReserved))
	ready := g.link.catch(g.ready)
	g.reserve(0) // changes nothing in the stored server
	reserve := g.link.catch(ready.lose)
	require.Equal(t, http.StatusOK, reserve.deliver())
	assert.Equal(t, http.StatusConflict, ready.deliver())
	reserve.answer()
	assert.Equal(t, agonesv1.StateReserved, g.settled().Status.State)
}

func TestTheGamesOwnAllocateDoesNotOvertakeItsReady(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*write){"answered": func(w *write) { w.answer() }, "lost": func(w *write) { w.lose() }} {
		t.Run(name, func(t *testing.T) {
			g := newGame(t, rig.In(agonesv1.StateReady))
			allocate := g.link.catch(g.allocate)
			g.ready()
			require.Equal(t, http.StatusOK, allocate.deliver())
			end(allocate)
			assert.Equal(t, agonesv1.StateReady, g.settled().Status.State)
		})
	}
}

func TestReadyErasesTheClaimRecordAndKeepsTheRest(t *testing.T) {
	g := newGame(t, rig.Claim)
	before := g.Get()
	g.ready()
	after := g.AwaitState(agonesv1.StateReady)
	assert.Equal(t, map[string]string{agonesv1.LastAllocatedAnnotation: before.Annotations[agonesv1.LastAllocatedAnnotation]},
		after.Annotations)
	assert.Equal(t, before.Status.Lists, after.Status.Lists)
	assert.Equal(t, before.Status.Counters, after.Status.Counters)
}

func TestAllocateSealsAValidRecord(t *testing.T) {
	g := newGame(t, rig.In(agonesv1.StateReady))
	g.link.lagging.Store(true)
	before := g.Update(rig.Claim)
	g.allocate()
	after := g.settled()
	assert.NotEqual(t, before.Annotations[agonesv1.LastAllocatedAnnotation], after.Annotations[agonesv1.LastAllocatedAnnotation])
	record, valid := claim.Read(after.Status.State, after.Annotations)
	require.True(t, valid)
	assert.True(t, record.Sealed)
	assert.Equal(t, []claim.Entry{{Attempt: claim.ID{1}, Key: claim.ID{2}}}, record.Entries)
}

func TestAllocateErasesAVoidRecord(t *testing.T) {
	t.Parallel()
	for name, void := range map[string]func(*agonesv1.GameServer){
		"no longer Allocated": rig.In(agonesv1.StateReserved),
		"allocated since":     func(s *agonesv1.GameServer) { s.Annotations[agonesv1.LastAllocatedAnnotation] = "2020-01-01T00:00:00Z" },
	} {
		t.Run(name, func(t *testing.T) {
			g := newGame(t, rig.Claim, void)
			g.allocate()
			server := g.settled()
			assert.Equal(t, agonesv1.StateAllocated, server.Status.State)
			assert.NotContains(t, server.Annotations, claim.Annotation)
		})
	}
}

func TestTheGameSeesNoBookkeeping(t *testing.T) {
	g := newGame(t, rig.Claim)
	g.addRooms(1)
	g.sees(func(server *sdk.GameServer) bool {
		assert.Len(t, server.ObjectMeta.Annotations, 1)
		assert.Contains(t, server.ObjectMeta.Annotations, agonesv1.LastAllocatedAnnotation)
		return server.Status.Counters["rooms"].Count == 2
	})
}

func TestANewSidecarResumesAReservation(t *testing.T) {
	until := metav1.NewTime(time.Now().Add(2 * time.Second).Truncate(time.Second))
	g := newGame(t, rig.In(agonesv1.StateReserved), func(s *agonesv1.GameServer) { s.Status.ReservedUntil = &until })
	assert.Nil(t, g.AwaitState(agonesv1.StateReady).Status.ReservedUntil)
	assert.False(t, time.Now().Before(until.Time))
}
