package cluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// cutOff fails every request while it is set.
type cutOff struct {
	atomic.Bool
	next http.RoundTripper
}

func (c *cutOff) RoundTrip(request *http.Request) (*http.Response, error) {
	if c.Load() {
		return nil, errLost
	}
	return c.next.RoundTrip(request)
}

// diverged is a namespace with a running pool, whose history goes on after a backup.
type diverged struct {
	*replica
	cut     *cutOff
	changes *cluster.Subscription
	// told is the attempt for the server "told", whose record is sealed only after the backup.
	told *peerv1.ClaimRequest
	// lastVersion is the highest before the restore.
	lastVersion int
}

const readyInBackup = 8

func (f *fixture) version(name string) int {
	version, err := strconv.Atoi(f.get(name).ResourceVersion)
	require.NoError(f, err)
	return version
}

func beforeBackup(t *testing.T, in *sandbox.Cluster) *diverged {
	f, d := fixtureIn(t, in), &diverged{cut: &cutOff{}}
	f.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		d.cut.next = next
		return d.cut
	})
	d.replica = f.with("ended", "told").start()
	f.requireServer("ended", d.claim(key("ended")))
	d.told = f.request(key("told"), func(r *peerv1.ClaimRequest) { r.ConfirmWithin = durationpb.New(time.Hour) })
	f.requireServer("told", d.send(d.told))
	for i := range readyInBackup {
		f.add(fmt.Sprint("s", i))
	}
	f.add("other", state(agonesv1.StateReserved))
	f.addHosted()
	return d
}

func (d *diverged) afterBackup() {
	f := d.f
	require.NotNil(f, d.use(peerv1.UseKeyRequest_CONFIRM, "told").GetServer())
	f.patch("ended", `{"status":{"state":"Shutdown"}}`)
	f.patch("a", `{"metadata":{"annotations":{"agones.dev/last-allocated":"2030-01-01T00:00:00Z"}},"status":{"state":"Allocated"}}`)
	f.with("new").delete("s7")
	d.catchUp()
	for _, name := range []string{"new", "s0", "s1", "s2", "s3"} {
		f.requireServer(name, d.claim(key(name)))
	}
	for i := range 30 { // more than the API server writes as it starts
		f.patch("s4", fmt.Sprintf(`{"metadata":{"annotations":{"beat":"%d"}}}`, i))
	}
	d.lastVersion = f.version("s4")
	d.catchUp()
	d.changes = d.Subscribe(f.namespace)
	f.Cleanup(d.changes.Close)
	d.changes.Keys()
}

func (d *diverged) requireRecovery() {
	f, began := d.f, time.Now()
	f.until("the pool shows the backup", func() bool {
		ready := 0
		for _, offer := range d.Capacity(f.namespace).GetOffers() {
			if offer.GetState() == allocation.GameServerSelector_READY {
				ready += int(offer.GetServers())
			}
		}
		return ready == readyInBackup && d.Holding(f.namespace, claim.IDFrom(digest("new"))) == nil
	})
	f.Logf("the pool recovered in %s", time.Since(began))
	d.catchUp()

	added, removed := d.changes.Keys()
	require.ElementsMatch(f, [][]byte{digest("new"), digest("s0"), digest("s1"), digest("s2"), digest("s3")}, removed)
	require.Len(f, added, 1)
	require.Equal(f, digest("ended"), added[0].GetKey())

	// Only the match whose GameServer is gone has ended.
	for key, ended := range map[string]bool{"s0": false, "told": false, "new": true} {
		found, err := d.FindEnd(&peerv1.FindEndRequest{Namespace: f.namespace, Key: digest(key)})
		require.NoError(f, err)
		require.Equal(f, ended, found.GetEnded() != nil, key)
	}

	// A backup can hold an order to take back a server whose match has begun since.
	taken, err := d.TakeBack(f.Context(), &peerv1.TakeBackRequest{
		Namespace: f.namespace, Sender: "eu", Items: []*peerv1.TakeBackRequest_Item{{Attempt: d.told.GetAttempt()}},
	})
	require.NoError(f, err)
	require.Equal(f, peerv1.TakeBackResponse_KEPT, taken.GetResults()[0])
	require.True(f, f.record("told").Sealed)
	f.until("the other record is sealed unasked", func() bool { return f.record("ended").Sealed })
	f.awaitWarning("s0", "AllocationLost")

	d.catchUp()
	writes := d.writes.Load()
	for i := range readyInBackup {
		f.requireServer(fmt.Sprint("s", i), d.claim())
	}
	require.EqualValues(f, readyInBackup, d.writes.Load()-writes, "no write conflicts")

	// The server with a Pod may have players, and waits for word from its sidecar.
	f.patch("a", `{"metadata":{"labels":{"unrelated":"write"}}}`)
	d.catchUp()
	last := d.claim()
	f.requireOutcome(billetv1.Outcome_FULL, last)
	require.Contains(f, last.GetMessage(), "GameServer a is set aside, as etcd was restored")
	f.patch("a", `{"status":{"state":"Allocated"}}`)
	f.patch("a", `{"status":{"state":"Ready"}}`)
	f.until("the watch delivers", func() bool { return d.claim().GetServer().GetGameServerName() == "a" })
}

// The cases share one etcd, in order.
func TestThePoolRecoversFromARestore(t *testing.T) {
	t.Parallel()
	in := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{})
	restore := func(t *testing.T, bump int64, prompt, late *diverged) {
		backup, err := in.Backup()
		require.NoError(t, err)
		if late != nil {
			late.afterBackup()
			late.cut.Store(true)
		}
		prompt.afterBackup()
		require.NoError(t, in.Restore(t.Context(), backup, bump))
	}
	t.Run("without a bump", func(t *testing.T) {
		prompt, late := beforeBackup(t, in), beforeBackup(t, in)
		restore(t, 0, prompt, late)
		prompt.requireRecovery()

		// This pool returns only when the revision has passed all that it has seen.
		for i := 0; late.f.version("other") <= prompt.lastVersion; i++ {
			late.f.patch("other", fmt.Sprintf(`{"metadata":{"annotations":{"beat":"%d"}}}`, i))
		}
		late.f.patch("a", `{"metadata":{"labels":{"written":"meanwhile"}}}`)
		late.cut.Store(false)
		late.requireRecovery()
	})
	t.Run("with a bump", func(t *testing.T) {
		prompt := beforeBackup(t, in)
		restore(t, 1_000_000_000, prompt, nil)
		prompt.requireRecovery()
		require.Greater(t, prompt.f.version("a"), 1_000_000_000)
	})
}

// An API server that was not restarted after a restore goes on listing what it had. Only reads and writes reach etcd.
func TestALiveReadOverrulesAHigherVersion(t *testing.T) {
	f := newFixture(t).with("a")
	r := f.start()
	r.inject(func(context.Context, func() (*http.Response, error)) (*http.Response, error) {
		lost := f.get("a")
		lost.ResourceVersion = "1000000000000"
		text, err := json.Marshal(lost)
		return replyWith(http.StatusOK, string(text)), err
	})
	r.claim() // from here on, the pool knows a version that etcd does not
	f.requireServer("a", r.claim())
	require.EqualValues(t, 3, r.writes.Load())
}
