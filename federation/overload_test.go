package federation

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func maxInFlight(attempts int) func(*region) {
	return func(r *region) { r.options.MaxInFlight = attempts }
}

// begin starts requests, and delivers their outcomes as they end.
func (r *region) begin(ctx context.Context, count int, edits ...func(*billetv1.AllocateRequest)) <-chan outcome {
	done, api := make(chan outcome, count), r.api()
	for range count {
		go func() {
			reply, err := api.Allocate(ctx, r.request(edits...))
			done <- outcome{reply, err}
		}()
	}
	return done
}

func (r *region) awaitQueued(count int) {
	r.Helper()
	r.eventually(fmt.Sprint(count, " are queued"), func() bool { return r.federation.slots.Waiting() == count })
}

// servedBy counts, by cluster, requests that must all succeed.
func (w *world) servedBy(done <-chan outcome, count int) map[string]int {
	w.Helper()
	served := map[string]int{}
	for range count {
		one := <-done
		require.NoError(w, one.err)
		served[one.reply.GetCluster()]++
	}
	return served
}

func TestABusyClusterRefusesOnlyWhatCannotFinishInTime(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 7, maxInFlight(1))
	held, release := eu.holdWrites()
	done := eu.begin(t.Context(), 5, hereOnly)
	<-held
	eu.awaitQueued(4)

	hurried, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := eu.api().Allocate(hurried, eu.request(hereOnly))
	refusal := w.failure(err, codes.Unavailable, billetv1.Failure_OVERLOADED)
	assert.False(t, refusal.GetMayHaveAllocated())
	assert.GreaterOrEqual(t, refusal.GetRetryAfter().AsDuration(), time.Second)

	release()
	w.servedBy(done, 5)
	expired, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err = eu.api().Allocate(expired, eu.request(hereOnly))
	w.failure(err, codes.DeadlineExceeded, billetv1.Failure_CLUSTERS_UNAVAILABLE)
	assert.Equal(t, 2, eu.count(agonesv1.StateReady), "neither refused nor expired requests write")
}

func TestABurstSpillsToAnIdleClusterAndThenQueuesForBoth(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0, maxInFlight(1)), w.region("eu", 5), w.region("us", 3)
	entry.use(eu, 1)
	entry.use(us, 2)
	heldInEU, releaseEU := eu.holdWrites()
	heldInUS, releaseUS := us.holdWrites()
	done := entry.begin(t.Context(), 9)
	<-heldInEU
	<-heldInUS
	entry.awaitQueued(7)
	releaseEU()
	releaseUS()

	outcomes := map[billetv1.Failure_Reason]int{}
	for range 9 {
		outcomes[billetv1.FailureOf((<-done).err).GetReason()]++
	}
	assert.Equal(t, map[billetv1.Failure_Reason]int{0: 8, billetv1.Failure_NO_SERVER: 1}, outcomes)
}

func TestAnOverloadedClusterIsAskedAgainAfterItsPause(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 0), w.region("eu", 1)
	entry.use(eu, 1)
	var writes atomic.Int32
	eu.onWrite(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if writes.Add(1) > 1 {
			return next.RoundTrip(request)
		}
		return &http.Response{StatusCode: http.StatusTooManyRequests, Body: io.NopCloser(strings.NewReader("slow down"))}, nil
	})
	assert.Equal(t, []string{"eu not done", "eu allocated"}, story(entry.mustAllocate().GetAttempts()))
}

func TestAStalledRegionHoldsUpOnlyThoseWhoNeedIt(t *testing.T) {
	w := newWorld(t)
	const share = 22 // of the 40 requests that the replica holds
	eu, other := w.region("eu", share), sandboxtest.Namespace(w, w.cluster)
	require.NoError(t, w.cluster.Seed(t.Context(), other, 1, nil))
	entry := w.region("entry", 1, maxInFlight(2))
	entry.stop()
	entry.replica = entry.start(entry.addr, func(o *Options) { o.Namespaces = append(o.Namespaces, other) })
	entry.use(eu, 1)
	_, release := eu.holdWrites()
	hog := access.WithCaller(t.Context(), "hog")
	done := entry.begin(hog, share)
	entry.awaitQueued(share - 2)

	_, err := entry.api().Allocate(hog, entry.request())
	assert.NotNil(t, w.failure(err, codes.Unavailable, billetv1.Failure_OVERLOADED).GetRetryAfter())
	assert.ErrorContains(t, err, "share")
	_, err = entry.api().Allocate(hog, &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{Namespace: other}})
	require.NoError(t, err, "another namespace")
	_, err = entry.api().Allocate(access.WithCaller(t.Context(), "another"), entry.request(hereOnly))
	require.NoError(t, err, "another caller")

	release()
	w.servedBy(done, share)
}

func TestAFullLineRefusesOnlyThoseWhoMustWait(t *testing.T) {
	w := newWorldAlone(t)
	eu := w.region("eu", 1)
	const share = 4608
	forFleet := func(r *billetv1.AllocateRequest) {
		r.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: "sold-out"}}}
	}
	hog, leave := context.WithCancel(access.WithCaller(t.Context(), "hog"))
	defer leave()
	eu.begin(hog, share, hereOnly, forFleet, waitFor(10*time.Minute))
	w.eventually("they wait", func() bool { return eu.federation.waiters.Len() == share })

	_, err := eu.api().Allocate(hog, eu.request(hereOnly, forFleet, waitFor(time.Minute)))
	assert.NotNil(t, w.failure(err, codes.Unavailable, billetv1.Failure_OVERLOADED).GetRetryAfter())
	_, err = eu.api().Allocate(hog, eu.request(hereOnly, waitFor(time.Minute)))
	require.NoError(t, err, "there is a server for it now")

	another := eu.queueUp(access.WithCaller(t.Context(), "another"), hereOnly)
	eu.seed(1, nil)
	require.NoError(t, (<-another).err)
}

func TestWaitersQueueForABusyCluster(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 5, maxInFlight(1))
	eu.mustAllocate(hereOnly, key("earlier"))
	eu.mustAllocate(hereOnly, key("earlier")) // sealed, so that replays need no write
	held, release := eu.holdWrites()
	done := eu.begin(t.Context(), 4, hereOnly, waitFor(time.Minute))
	<-held
	w.eventually("the rest are queued", func() bool {
		_, err := eu.allocate(hereOnly, key("earlier")) // or the cluster would soon count as stalled, and not as busy
		return assert.NoError(t, err, "a replay needs no slot") && eu.federation.slots.Waiting() == 3
	})
	release()
	w.servedBy(done, 4)
}
