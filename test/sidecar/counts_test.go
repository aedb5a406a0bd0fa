package sidecar_test

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/api/sdk/beta"
)

func addRoom(server *agonesv1.GameServer) {
	rooms := server.Status.Counters["rooms"]
	rooms.Count++
	server.Status.Counters["rooms"] = rooms
}

// The count starts at 1. The game adds 2, an allocation adds 1, and the game adds 4.
func TestADeltaIsAppliedOnce(t *testing.T) {
	t.Parallel()
	for name, story := range map[string]func(g *game, w *write){
		"stored but unanswered": func(g *game, w *write) {
			require.Equal(g.t, http.StatusOK, w.deliver())
			g.Update(addRoom)
			w.lose()
		},
		"stored and seen before its answer": func(g *game, w *write) {
			g.link.lagging.Store(false)
			require.Equal(g.t, http.StatusOK, w.deliver())
			g.Update(addRoom)
			g.sees(func(server *sdk.GameServer) bool { return server.Status.Counters["rooms"].Count == 4 })
			counter, err := g.beta.GetCounter(g.t.Context(), &beta.GetCounterRequest{Name: "rooms"})
			require.NoError(g.t, err)
			assert.EqualValues(g.t, 4, counter.Count)
			w.answer()
		},
		"never stored": func(g *game, w *write) {
			g.Update(addRoom)
			w.lose()
		},
		"stored after the sidecar gave up on it": func(g *game, w *write) {
			repeat := g.link.catch(w.lose)
			require.Equal(g.t, http.StatusOK, w.deliver())
			g.Update(addRoom)
			repeat.answer()
		},
		"stored late, under a repeat that carries more": func(g *game, w *write) {
			g.label("map", "dust")
			g.ready()
			repeat := g.link.catch(w.lose)
			require.Equal(g.t, http.StatusOK, w.deliver())
			g.Update(addRoom)
			repeat.answer()
			assert.Equal(g.t, "dust", g.AwaitState(agonesv1.StateReady).Labels["agones.dev/sdk-map"])
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGame(t)
			g.link.lagging.Store(true)
			story(g, g.link.catch(func() { g.addRooms(2) }))
			g.addRooms(4)
			assert.EqualValues(t, 8, g.settled().Status.Counters["rooms"].Count)
		})
	}
}

func TestListChangesGoOnTopOfAnAllocations(t *testing.T) {
	g := newGame(t)
	pending := g.link.catch(func() {
		g.ok(g.beta.RemoveListValue(t.Context(), &beta.RemoveListValueRequest{Name: "players", Value: "ann"}))
	})
	for _, player := range []string{"bo", "cy", "di"} {
		g.ok(g.beta.AddListValue(t.Context(), &beta.AddListValueRequest{Name: "players", Value: player}))
	}
	g.Update(func(s *agonesv1.GameServer) {
		s.Status.Lists["players"] = agonesv1.List{Capacity: 3, Values: []string{"ann", "joined"}}
	})
	pending.answer()
	assert.Equal(t, []string{"joined", "bo", "cy"}, g.settled().Status.Lists["players"].Values)
}

func TestTheLargestCountAndTheEmptyListAreStored(t *testing.T) {
	g := newGame(t)
	g.ok(g.beta.UpdateCounter(t.Context(), &beta.UpdateCounterRequest{CounterUpdateRequest: &beta.CounterUpdateRequest{
		Name: "rooms", Capacity: wrapperspb.Int64(math.MaxInt64), Count: wrapperspb.Int64(math.MaxInt64 - 1),
	}}))
	g.ok(g.beta.RemoveListValue(t.Context(), &beta.RemoveListValueRequest{Name: "players", Value: "ann"}))
	status := g.settled().Status
	assert.Equal(t, agonesv1.Counter{Count: math.MaxInt64 - 1, Capacity: math.MaxInt64}, status.Counters["rooms"])
	assert.Empty(t, status.Lists["players"].Values)

	_, err := g.beta.UpdateCounter(t.Context(), &beta.UpdateCounterRequest{CounterUpdateRequest: &beta.CounterUpdateRequest{Name: "rooms"}})
	assert.ErrorContains(t, err, "invalid argument")
}

func TestAStreamOfCallsIsCombined(t *testing.T) {
	g := newGame(t, func(s *agonesv1.GameServer) { s.Status.Counters["rooms"] = agonesv1.Counter{Capacity: 5000} })
	began := time.Now()
	for want := range int64(1000) {
		require.Equal(t, want+1, g.addRooms(1))
	}
	assert.EqualValues(t, 1000, g.settled().Status.Counters["rooms"].Count)
	const burst, interval = 10, 100 * time.Millisecond
	assert.LessOrEqual(t, int(g.link.writes.Load()), burst+int(time.Since(began)/interval))
}
