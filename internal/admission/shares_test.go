package admission

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func takeAll(s *Shares, client Client, bytes int) (taken []Share) {
	for {
		share, ok := s.Take(client, bytes)
		if !ok {
			return taken
		}
		taken = append(taken, share)
	}
}

func TestEachGreedyClientLeavesRoomForTheNext(t *testing.T) {
	s := NewShares(20_480)
	for _, want := range []struct {
		client Client
		places int
	}{
		{Client{Namespace: "a", Caller: "lobby"}, 11_520},
		{Client{Namespace: "a", Caller: "ranked"}, 2880},
		{Client{Namespace: "a", Caller: "ranked", OnBehalfOf: 1}, 720},
		{Client{Namespace: "b", Caller: "arcade"}, 3015},
		{Client{Namespace: "a", Caller: "latecomer"}, 73}, // though its namespace now has more than its share
	} {
		assert.Equal(t, want.places, len(takeAll(s, want.client, 100)), "%v", want.client)
	}
}

func TestOneCallerWithManyNamespacesLeavesRoom(t *testing.T) {
	s := NewShares(8192)
	for i := range 30 {
		assert.NotEmpty(t, takeAll(s, Client{Namespace: fmt.Sprint("games-", i), Caller: "lobby"}, 0))
	}
	assert.Greater(t, len(takeAll(s, Client{Namespace: "other", Caller: "ranked"}, 0)), 400)
}

func TestLargeRequestsTakeMorePlaces(t *testing.T) {
	assert.Len(t, takeAll(NewShares(20_480), Client{}, 1<<20), 89)
	assert.Len(t, takeAll(NewShares(20), Client{}, 1<<20), 1, "no bound is too small for a request that is alone")
}

func TestGreedyClientsEndUpEqual(t *testing.T) {
	s, early, late := NewShares(1000), Client{Namespace: "early"}, Client{Namespace: "late"}
	held := map[Client][]Share{early: takeAll(s, early, 0), late: takeAll(s, late, 0)}
	for range 1000 {
		for _, client := range []Client{early, late} {
			held[client][0].Release()
			held[client] = append(held[client][1:], takeAll(s, client, 0)...)
		}
	}
	assert.InDelta(t, len(held[early]), len(held[late]), 5)
}

func TestSharesNeverExceedTheBoundAndKeepNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := NewShares(rapid.IntRange(4, 40).Draw(t, "places"))
		var held []Share
		for range 200 {
			if len(held) > 0 && rapid.IntRange(0, 3).Draw(t, "release") == 0 {
				held[0].Release()
				held = held[1:]
			}
			names := rapid.SampledFrom([]string{"a", "b", "c"})
			client := Client{Namespace: names.Draw(t, "namespace"), Caller: names.Draw(t, "caller")}
			if share, ok := s.Take(client, rapid.IntRange(0, 3*bytesPerPlace).Draw(t, "bytes")); ok {
				held = append(held, share)
			}
			require.LessOrEqual(t, s.used, s.places)
		}
		for _, share := range held {
			share.Release()
		}
		require.Zero(t, s.used+len(s.namespaces)+len(s.callers)+len(s.clients))
	})
}
