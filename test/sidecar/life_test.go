package sidecar_test

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/sdk"
	udpgame "github.com/billet-project/billet/examples/udp-game/game"
	"github.com/billet-project/billet/test/sidecar/rig"
)

func TestReadyIsOneWriteAndCarriesEarlierLabels(t *testing.T) {
	g := newGame(t)
	first := g.link.catch(func() { g.label("map", "dust") })
	g.label("mode", "duel")
	g.ready()
	first.answer()
	assert.Equal(t, map[string]string{"agones.dev/sdk-map": "dust", "agones.dev/sdk-mode": "duel"}, g.AwaitState(agonesv1.StateReady).Labels)
	assert.EqualValues(t, 2, g.link.writes.Load())
}

func TestReadyWithoutAnAddressAsksTheController(t *testing.T) {
	g := newGame(t, func(s *agonesv1.GameServer) { s.Status.Address = "" })
	g.ready()
	g.AwaitState(agonesv1.StateRequestReady)
}

func TestReserve(t *testing.T) {
	g := newGame(t, rig.Claim)
	g.reserve(math.MaxInt64)
	assert.Greater(t, time.Until(g.AwaitState(agonesv1.StateReserved).Status.ReservedUntil.Time), 24*time.Hour)
	g.reserve(0)
	assert.Nil(t, g.settled().Status.ReservedUntil)

	called := time.Now()
	g.reserve(1)
	assert.Nil(t, g.AwaitState(agonesv1.StateReady).Status.ReservedUntil)
	assert.GreaterOrEqual(t, time.Since(called), time.Second)
}

func TestStateCallsChangeNothingOnceOutOfService(t *testing.T) {
	t.Parallel()
	for _, state := range []agonesv1.State{agonesv1.StateUnhealthy, agonesv1.StateShutdown} {
		t.Run(string(state), func(t *testing.T) {
			g := newGame(t)
			g.link.lagging.Store(true)
			g.Update(rig.In(state))
			for _, call := range []func(){g.ready, g.allocate, g.shutdown} {
				call()
				assert.Equal(t, state, g.settled().Status.State)
			}
		})
	}
	t.Run("being deleted", func(t *testing.T) {
		g := newGame(t, func(s *agonesv1.GameServer) { s.Finalizers = []string{agonesv1.Finalizer} })
		require.NoError(t, g.Admin.Delete(t.Context(), g.Get()))
		g.ready()
		assert.Equal(t, agonesv1.StateScheduled, g.settled().Status.State)
	})
}

func TestALaterCallDoesNotReplaceAPendingShutdown(t *testing.T) {
	g := newGame(t)
	shutdown := g.link.catch(g.shutdown)
	g.ready()
	shutdown.lose()
	assert.Equal(t, agonesv1.StateShutdown, g.settled().Status.State)
}

func TestASidecarLeavesItsServersNamesakeAlone(t *testing.T) {
	g := newGame(t)
	g.link.lagging.Store(true)
	require.NoError(t, g.Admin.Delete(t.Context(), g.Get()))
	g.Create(rig.Claim)
	g.shutdown()
	g.sees(func(server *sdk.GameServer) bool { return server.ObjectMeta.DeletionTimestamp != 0 })
	assert.Equal(t, agonesv1.StateAllocated, g.Get().Status.State)
}

func TestCallsAndTheWatchOutlastAnOutage(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusServiceUnavailable, http.StatusNotFound, http.StatusForbidden} {
		t.Run(http.StatusText(code), func(t *testing.T) {
			g := newGame(t)
			g.link.fail(code)
			g.ready()
			assert.EqualValues(t, 3, g.addRooms(2))
			g.Update(func(s *agonesv1.GameServer) { s.Annotations["note"] = "during" })
			require.Eventually(t, func() bool { return g.link.refused.Load() > 8 }, time.Minute, 10*time.Millisecond)
			g.link.heal()
			assert.EqualValues(t, 3, g.AwaitState(agonesv1.StateReady).Status.Counters["rooms"].Count)

			g.Update(rig.Claim)
			g.sees(func(server *sdk.GameServer) bool {
				assert.Zero(t, server.ObjectMeta.DeletionTimestamp)
				return server.Status.State == "Allocated" && server.ObjectMeta.Annotations["note"] == "during"
			})
		})
	}
}

func TestBadMetadataIsRefusedAndBlocksNothing(t *testing.T) {
	g := newGame(t)
	for _, pair := range []*sdk.KeyValue{
		{Key: ""}, {Key: "a/b"}, {Key: "-write"}, {Key: "map "}, {Key: strings.Repeat("k", 60)},
		{Key: "big", Value: strings.Repeat("v", 250<<10)},
	} {
		_, err := g.sdk.SetLabel(t.Context(), pair)
		assert.Equal(t, codes.InvalidArgument, status.Code(err), pair.Key)
		_, err = g.sdk.SetAnnotation(t.Context(), pair)
		assert.Equal(t, codes.InvalidArgument, status.Code(err), pair.Key)
	}
	longest := strings.Repeat("k", 59)
	g.ok(g.sdk.SetAnnotation(t.Context(), &sdk.KeyValue{Key: longest, Value: "any \"text\"\n<é>"}))
	assert.Equal(t, map[string]string{"agones.dev/sdk-" + longest: "any \"text\"\n<é>"}, g.settled().Annotations)
}

func TestDataThatTheAPIServerRefusesDoesNotHoldUpTheState(t *testing.T) {
	g := newGame(t)
	g.link.lagging.Store(true)
	g.Update(func(s *agonesv1.GameServer) { s.Annotations["other"] = strings.Repeat("o", 200<<10) })
	g.ok(g.sdk.SetAnnotation(t.Context(), &sdk.KeyValue{Key: "big", Value: strings.Repeat("v", 200<<10)}))
	g.shutdown()
	assert.Len(t, g.AwaitState(agonesv1.StateShutdown).Annotations, 1)
}

func (g *game) probe(path string) int {
	response, err := http.Get("http://" + g.sidecar.ProbeAddr() + path)
	require.NoError(g.t, err)
	require.NoError(g.t, response.Body.Close())
	return response.StatusCode
}

func TestHealth(t *testing.T) {
	t.Parallel()
	strict := func(s *agonesv1.GameServer) { s.Spec.Health = agonesv1.Health{PeriodSeconds: 1, FailureThreshold: 1} }
	// A verdict on a game that started later shows that one on an earlier game is overdue.
	outliveAnother := func(t *testing.T) {
		later := startGame(t, strict)
		later.probe("/gshealthz")
		later.AwaitState(agonesv1.StateUnhealthy)
	}
	t.Run("is judged from the first probe", func(t *testing.T) {
		g := newGame(t, rig.Claim, strict)
		assert.Equal(t, http.StatusOK, g.probe("/healthz"))
		outliveAnother(t)
		require.Equal(t, agonesv1.StateAllocated, g.settled().Status.State)
		g.probe("/gshealthz")
		assert.Equal(t, "HealthPingsMissed", g.AwaitState(agonesv1.StateUnhealthy).Status.Reason)
		assert.Equal(t, http.StatusInternalServerError, g.probe("/gshealthz"))
	})
	t.Run("can be disabled", func(t *testing.T) {
		g := newGame(t, strict, func(s *agonesv1.GameServer) { s.Spec.Health.Disabled = true })
		g.probe("/gshealthz")
		outliveAnother(t)
		assert.Equal(t, http.StatusOK, g.probe("/gshealthz"))
	})
}

// The game's port is taken from a socket just closed, so a neighbour may take it first.
func startExampleGame(t *testing.T, g *game) (say func(string), ended <-chan error) {
	for {
		free, err := net.ListenPacket("udp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, free.Close())
		done := make(chan error, 1)
		ctx, stop := context.WithCancel(t.Context())
		t.Cleanup(stop)
		go func() {
			done <- udpgame.Run(ctx, udpgame.Options{Addr: free.LocalAddr().String(), SDKAddr: g.sidecar.GRPCAddr()})
		}()
		g.Await("the game", func(s *agonesv1.GameServer) bool { return s.Status.State == agonesv1.StateReady || len(done) > 0 })
		if len(done) > 0 {
			require.ErrorContains(t, <-done, "in use")
			continue
		}
		player, err := net.Dial("udp", free.LocalAddr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = player.Close() })
		require.NoError(t, player.SetDeadline(time.Now().Add(time.Minute)))
		return func(text string) {
			g.ok(fmt.Fprintln(player, text))
			reply := make([]byte, 100)
			size, err := player.Read(reply)
			require.NoError(t, err)
			require.Equal(t, "ACK: "+text+"\n", string(reply[:size]))
		}, done
	}
}

func TestTheExampleGamePlaysTwoMatches(t *testing.T) {
	g := newGame(t)
	say, ended := startExampleGame(t, g)
	g.Update(rig.Claim)
	g.seesState(agonesv1.StateAllocated)
	say("hello")
	say("READY")
	g.AwaitState(agonesv1.StateReady)
	g.Update(rig.Claim)
	say("EXIT")
	require.NoError(t, <-ended)
	g.AwaitState(agonesv1.StateShutdown)
}

func TestTheExampleGameFailsOnRequest(t *testing.T) {
	g := newGame(t, func(s *agonesv1.GameServer) { s.Spec.Health = agonesv1.Health{PeriodSeconds: 1, FailureThreshold: 1} })
	say, ended := startExampleGame(t, g)
	say("UNHEALTHY")
	g.probe("/gshealthz")
	g.AwaitState(agonesv1.StateUnhealthy)
	say("CRASH")
	require.Error(t, <-ended)
}
