package store

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func TestAfterARestoreTheServerReturnsToItsGamesState(t *testing.T) {
	const ready, allocated, reserved = agonesv1.StateReady, agonesv1.StateAllocated, agonesv1.StateReserved
	reserve := func(s *Store) { s.Reserve(time.Hour) }
	for name, tc := range map[string]struct {
		backup agonesv1.State
		// since is the game's call after the backup, and during its call while the API server is away.
		since, during func(*Store)
		// version is the server's when the sidecar next reads it, if not the backup's.
		version string
		want    agonesv1.State
	}{
		"a match began":              {backup: ready, since: (*Store).Allocate, want: allocated},
		"and the revision is bumped": {backup: ready, since: (*Store).Allocate, version: "1000", want: allocated},
		"and its version is reused":  {backup: ready, since: (*Store).Allocate, version: "11", want: allocated},
		"and is being confirmed":     {backup: ready, since: (*Store).Allocate, during: (*Store).Allocate, want: allocated},
		"and has ended":              {backup: ready, since: (*Store).Allocate, during: (*Store).Ready, want: ready},
		"and the game is stopping":   {backup: ready, since: (*Store).Allocate, during: (*Store).Shutdown, want: agonesv1.StateShutdown},
		"the game had stopped":       {backup: ready, since: (*Store).Shutdown, want: agonesv1.StateShutdown},
		"the game became Ready":      {backup: agonesv1.StateScheduled, since: (*Store).Ready, want: ready},
		"the game reserved itself":   {backup: ready, since: reserve, want: reserved},
		"a reservation ended":        {backup: reserved, since: (*Store).Ready, want: ready},
		"Allocated may be a match":   {backup: allocated, since: (*Store).Ready, want: allocated},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newFakeAPI(tc.backup)
				backup := api.live().DeepCopy()
				s := runStore(t, api)
				tc.since(s)
				synctest.Wait()
				before := s.Stored()
				var shown []agonesv1.State
				go func() {
					_ = s.Watch(t.Context(), func(server *agonesv1.GameServer) error {
						shown = append(shown, server.Status.State)
						return nil
					})
				}()

				api.fail(errAway)
				pass(time.Minute)
				if tc.during != nil {
					tc.during(s)
				}
				if tc.version != "" {
					backup.ResourceVersion = tc.version
				}
				api.change(func() { api.server = backup })
				api.fail(nil)
				pass(30 * time.Second)

				require.Equal(t, tc.want, api.live().Status.State)
				require.Equal(t, api.live(), s.Stored())
				require.Equal(t, tc.want == reserved, api.live().Status.ReservedUntil != nil)
				if before.Status.State == allocated && tc.want == allocated {
					require.Equal(t, []agonesv1.State{allocated}, slices.Compact(shown), "the game sees one unbroken match")
					require.Equal(t, allocationOf(before), allocationOf(s.Stored()))
				}
				api.update(func(server *agonesv1.GameServer) { server.Annotations["map"] = "dust" })
				require.Equal(t, "dust", s.Stored().Annotations["map"], "the watch follows again")
			})
		})
	}
}
