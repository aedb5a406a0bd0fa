package cluster_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
)

const (
	lookup  = peerv1.UseKeyRequest_LOOKUP
	confirm = peerv1.UseKeyRequest_CONFIRM
	release = peerv1.UseKeyRequest_RELEASE
)

func TestOneKeyGivesOneServer(t *testing.T) {
	f := newFixture(t).with("a", "b", "c")
	// Packing makes both replicas choose alike, so the loser finds the key in the winner's record.
	replicas := []*replica{f.start(), f.start()}
	var responses []<-chan *peerv1.ClaimResponse
	for i := range 10 {
		responses = append(responses, replicas[i%2].begin(key("match")))
	}
	fresh := 0
	for _, pending := range responses {
		response := <-pending
		if f.requireServer("a", response); response.GetReplayed() == nil {
			fresh++
		}
	}
	require.Equal(t, 1, fresh)
	f.requireState("b", agonesv1.StateReady)
}

func TestAReplaySurvivesARestartAndChangesOnlyTheSeal(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r, request := f.start(), f.request(key("match"), annotating("map", "dust"))
	first := r.send(request)
	r.stop()
	want := f.record("a")
	require.False(t, want.Sealed)

	r = f.start()
	for range 2 {
		again := r.claim(key("match"))
		require.True(t, proto.Equal(first.GetServer(), again.GetServer()), "%v", again)
		require.True(t, proto.Equal(&peerv1.KeyHolding{Key: request.Key, Attempt: request.Attempt, SentAt: request.SentAt}, again.GetReplayed()))
	}
	want.Sealed = true
	require.Equal(t, want, f.record("a"))
	require.EqualValues(t, 1, r.writes.Load())
}

func TestAReplayThatCannotSealGivesNoServer(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start()
	f.requireServer("a", r.claim(key("match")))
	r.inject(refuse(http.StatusForbidden, "no"))
	response := r.claim(key("match"))
	f.requireRefusal(0, response)
	require.Nil(t, response.GetServer())
	require.NotNil(t, response.GetReplayed(), "the sender must learn not to ask another cluster")

	r.inject(loseReply)
	f.requireServer("a", r.claim(key("match")))
	require.True(t, f.record("a").Sealed)
}

// What others do to a server that voids its record.
var voiding = map[string]string{
	"the game went back to Ready":  `{"status":{"state":"Ready"}}`,
	"the game shut down":           `{"status":{"state":"Shutdown"}}`,
	"another allocator claimed it": `{"metadata":{"annotations":{"agones.dev/last-allocated":"2030-01-01T00:00:00Z"}}}`,
}

func TestAVoidRecordIsNotReplayedEvenFromAStalePool(t *testing.T) {
	for name, patch := range voiding {
		for _, sealed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, sealed=%v", name, sealed), func(t *testing.T) {
				f := newFixture(t).with("a")
				r := f.start()
				r.freezeWatch()
				f.requireServer("a", r.claim(key("match")))
				if sealed {
					require.NotNil(t, r.use(lookup, "match").GetServer())
				}
				f.patch("a", patch)
				f.requireOutcome(billetv1.Outcome_FULL, r.claim(key("match"), func(r *peerv1.ClaimRequest) { r.ReplayOnly = true }))
				require.Equal(t, billetv1.Failure_KEY_NOT_FOUND, r.use(lookup, "match").GetRefusal())
			})
		}
	}
}

func TestAClaimFromReadyErasesTheRecord(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	f.requireServer("a", r.claim(key("old")))
	r.use(confirm, "old")
	f.patch("a", `{"status":{"state":"Ready"}}`)
	r.catchUp()
	f.requireServer("a", r.claim(key("new")))
	require.Len(t, f.record("a").Entries, 1)
	require.False(t, f.record("a").Sealed)
	require.Nil(t, r.Holding(f.namespace, claim.ID(digest("old"))))
}

func TestAKeyWithAnotherRequestIsRefused(t *testing.T) {
	f := newFixture(t).with("a", "b")
	r := f.start()
	r.freezeWatch()
	different := func(r *peerv1.ClaimRequest) { r.Request = digest("another request") }
	f.requireServer("a", r.claim(key("match")))
	f.requireRefusal(billetv1.Failure_KEY_MISMATCH, r.claim(key("match"), different))
	require.False(t, f.record("a").Sealed, "nobody was told of the server")

	f.delete("a")
	f.requireServer("b", r.claim(key("match"), different))
}

func TestAnAbandonedAttemptIsNotReplayedAndTheLatestWins(t *testing.T) {
	f := newFixture(t).with("a", "b", "c")
	r, abandoned := f.start(), f.request(key("match"))
	f.requireServer("a", r.send(abandoned))
	duplicates := f.measured("billet_pool_duplicate_keys_total")
	f.requireServer("b", r.claim(key("match"), func(r *peerv1.ClaimRequest) {
		r.Abandoned, r.SentAt = [][]byte{abandoned.Attempt}, abandoned.SentAt+1
	}))
	require.Greater(t, f.measured("billet_pool_duplicate_keys_total"), duplicates)

	for _, r := range []*replica{r, f.start()} {
		f.requireServer("b", r.claim(key("match")))
		require.Equal(t, abandoned.SentAt+1, r.Holding(f.namespace, claim.ID(digest("match"))).GetSentAt())
	}
	require.Equal(t, shutDown, r.takeBack(abandoned))
	f.requireState("b", agonesv1.StateAllocated)
}

func TestRelease(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5))
	f.with("b")
	r, stale := f.start(), f.start()
	f.requireServer("a", r.claim(joining, key("host")))
	f.requireServer("b", r.claim(key("solo")))
	stale.catchUp()
	stale.freezeWatch()
	f.requireServer("a", r.claim(joining, key("guest")))

	require.Equal(t, billetv1.Failure_SERVER_SHARED, stale.use(release, "host").GetRefusal())
	require.Equal(t, billetv1.Failure_SERVER_SHARED, r.use(release, "guest").GetRefusal())
	f.requireState("a", agonesv1.StateAllocated)

	r.use(confirm, "solo")
	r.inject(loseReply)
	require.Equal(t, "b", r.use(release, "solo").GetServer().GetGameServerName())
	f.requireState("b", agonesv1.StateShutdown)
	require.Equal(t, "Released", f.get("b").Status.Reason)
	require.Equal(t, billetv1.Failure_KEY_NOT_FOUND, r.use(release, "solo").GetRefusal())
}

func TestReleaseSparesAServerThatItsKeyOnlyJoined(t *testing.T) {
	f := newFixture(t)
	f.add("a", room(5), state(agonesv1.StateAllocated))
	r := f.start()
	f.requireServer("a", r.claim(joining, key("guest")))
	require.Equal(t, billetv1.Failure_SERVER_SHARED, r.use(release, "guest").GetRefusal())
	f.requireState("a", agonesv1.StateAllocated)
}

func TestSubscription(t *testing.T) {
	f := newFixture(t).with("a", "b", "c", "d")
	r := f.start()
	s := r.Subscribe(f.namespace)
	requireKeys := func(added, removed [][]byte) {
		t.Helper()
		holdings, gone := s.Keys()
		var keys [][]byte
		for _, holding := range holdings {
			keys = append(keys, holding.GetKey())
		}
		require.Equal(t, added, keys)
		require.Equal(t, removed, gone)
	}
	before := r.Capacity(f.namespace)
	require.Same(t, before, r.Capacity(f.namespace))
	r.claim(key("1"))
	<-s.Changed()
	require.EqualValues(t, 4, before.GetOffers()[0].GetServers())
	require.EqualValues(t, 3, r.Capacity(f.namespace).GetOffers()[0].GetServers())
	requireKeys([][]byte{digest("1")}, nil)
	requireKeys(nil, nil)

	r.claim(key("brief"))
	r.use(release, "brief")
	require.Zero(t, s.Unread(), "a reader that never reads must not hold on to keys that came and went")
	r.claim(key("2"))
	r.use(release, "1")
	requireKeys([][]byte{digest("2")}, [][]byte{digest("1")})

	s.Close()
	for _, name := range []string{"a", "b", "c", "d"} {
		f.delete(name)
	}
	r.catchUp()
	f.until("nothing is kept for the empty namespace", func() bool { return r.Namespaces() == 0 })
	require.Empty(t, r.Capacity(f.namespace).GetOffers())
}

func (r *replica) useServer(use peerv1.UseKeyRequest_Use, key, server string) *peerv1.UseKeyResponse {
	response, err := r.UseKey(r.f.Context(), &peerv1.UseKeyRequest{Namespace: r.f.namespace, Key: digest(key), Use: use, ServerName: server})
	require.NoError(r.f, err)
	return response
}

// split gives the key "match" the servers a and then b.
func split(t *testing.T) (*fixture, *replica) {
	f := newFixture(t).with("a", "b")
	r, first := f.start(), f.request(key("match"))
	f.requireServer("a", r.send(first))
	f.requireServer("b", r.claim(key("match"), func(r *peerv1.ClaimRequest) {
		r.Abandoned, r.SentAt = [][]byte{first.Attempt}, first.SentAt+1
	}))
	return f, r
}

func TestANamedServerIsTheOnlyOneUsed(t *testing.T) {
	f, r := split(t)
	require.Equal(t, "a", r.useServer(release, "match", "a").GetServer().GetGameServerName())
	for _, use := range []peerv1.UseKeyRequest_Use{lookup, confirm, release} {
		require.Equal(t, billetv1.Failure_KEY_NOT_FOUND, r.useServer(use, "match", "a").GetRefusal())
		require.Equal(t, billetv1.Failure_KEY_NOT_FOUND, r.useServer(use, "match", "never-was").GetRefusal())
		require.Equal(t, billetv1.Failure_KEY_NOT_FOUND, r.useServer(use, "another key", "b").GetRefusal())
	}
	require.False(t, f.record("b").Sealed)
}

func TestReleaseNeverGoesOnToAnOlderHolder(t *testing.T) {
	f, r := split(t)
	r.freezeWatch()
	f.delete("b")
	require.Equal(t, billetv1.Failure_KEY_NOT_FOUND, r.use(release, "match").GetRefusal())
	f.requireState("a", agonesv1.StateAllocated)
}

func TestANamedServerIsNotCalledGoneByAStalePool(t *testing.T) {
	f := newFixture(t).with("a")
	r, stale := f.start(), f.start()
	thaw := stale.freezeWatch()
	f.requireServer("a", r.claim(key("match")))
	confirmed := async(func() *peerv1.UseKeyResponse { return stale.useServer(confirm, "match", "a") })
	f.until("it has read the server", func() bool { return stale.reads.Load() > 0 })
	thaw()
	require.Equal(t, "a", (<-confirmed).GetServer().GetGameServerName())
}
