package store

import (
	"context"
	"log/slog"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func newStore() *Store {
	return NewLocal(&agonesv1.GameServer{Status: agonesv1.GameServerStatus{
		Counters: map[string]agonesv1.Counter{"c": {Count: 2, Capacity: 5}},
		Lists:    map[string]agonesv1.List{"l": {Capacity: 3, Values: []string{"a", "b"}}},
	}}, slog.New(slog.DiscardHandler))
}

// unreached is an API that a Store never calls, because it is not run.
type unreached struct{ API }

func TestCombinedCallsGiveWhatSingleCallsWould(t *testing.T) {
	value, number := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"}), rapid.Ptr(rapid.Int64Range(-1, 6), true)
	rapid.Check(t, func(t *rapid.T) {
		single, combined := newStore(), newStore()
		combined.api = unreached{}
		editList := func(t *rapid.T, edit func(*Store) (agonesv1.List, error)) {
			want, wantErr := edit(single)
			got, err := edit(combined)
			require.Equal(t, wantErr, err)
			require.Equal(t, want, got)
		}
		t.Repeat(map[string]func(*rapid.T){
			"counter": func(t *rapid.T) {
				change := CounterChange{number.Draw(t, "capacity"), number.Draw(t, "count"), rapid.Int64Range(-3, 3).Draw(t, "delta")}
				if change == (CounterChange{}) {
					t.Skip("only a cluster refuses an empty change")
				}
				want, wantErr := single.UpdateCounter("c", change)
				got, err := combined.UpdateCounter("c", change)
				require.Equal(t, wantErr, err)
				require.Equal(t, want, got)
			},
			"add": func(t *rapid.T) {
				v := value.Draw(t, "value")
				editList(t, func(s *Store) (agonesv1.List, error) { return s.AddListValue("l", v) })
			},
			"remove": func(t *rapid.T) {
				v := value.Draw(t, "value")
				editList(t, func(s *Store) (agonesv1.List, error) { return s.RemoveListValue("l", v) })
			},
			"update": func(t *rapid.T) {
				capacity, values := number.Draw(t, "capacity"), rapid.Ptr(rapid.SliceOfN(value, 0, 6), true).Draw(t, "values")
				editList(t, func(s *Store) (agonesv1.List, error) { return s.UpdateList("l", capacity, values) })
			},
			"": func(t *rapid.T) {
				require.Equal(t, single.Stored().Status, combined.withPending())
			},
			"send": func(*rapid.T) {
				combined.sent, combined.unsent = append(combined.sent, batch{changes: combined.unsent}), changes{}
			},
		})
	})
}

func (s *Store) withPending() agonesv1.GameServerStatus {
	server := s.stored.DeepCopy()
	for _, c := range s.pending() {
		c.applyTo(server)
	}
	return server.Status
}

func TestASlowWatcherDelaysNobodyAndEndsOnTheNewest(t *testing.T) {
	s := newStore()
	const versions = 10 * watchBacklog
	received := 0
	err := s.Watch(t.Context(), func(server *agonesv1.GameServer) error {
		if received++; received == 1 {
			for version := range versions {
				require.NoError(t, s.SetLabel("version", strconv.Itoa(version+1)))
			}
		}
		if server.Labels["agones.dev/sdk-version"] == strconv.Itoa(versions) {
			return context.Canceled
		}
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 1+watchBacklog, received)
}
