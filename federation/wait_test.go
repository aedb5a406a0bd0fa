package federation

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func waitFor(d time.Duration) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) { request.Wait = durationpb.New(d) }
}

type outcome struct {
	reply *billetv1.AllocateResponse
	err   error
}

// queueUp starts a request, and returns once it stands in line.
func (r *region) queueUp(ctx context.Context, edits ...func(*billetv1.AllocateRequest)) <-chan outcome {
	done, before := make(chan outcome, 1), r.federation.waiters.Len()
	go func() {
		reply, err := r.api().Allocate(ctx, r.request(append([]func(*billetv1.AllocateRequest){waitFor(time.Minute)}, edits...)...))
		done <- outcome{reply, err}
	}()
	r.eventually("the request waits", func() bool { return r.federation.waiters.Len() > before })
	return done
}

func TestWaitersAreServedInOrderWithoutPolling(t *testing.T) {
	for _, source := range []string{"entry", "us"} {
		t.Run("from "+source, func(t *testing.T) {
			w := newWorld(t)
			entry, us := w.region("entry", 0), w.region("us", 0)
			entry.use(entry, 1)
			entry.use(us, 2)
			leaving, leave := context.WithCancel(t.Context())
			otherFleet := entry.queueUp(leaving, fleet("duel"))
			var line []<-chan outcome
			for range 6 {
				line = append(line, entry.queueUp(t.Context()))
			}
			assert.Zero(t, us.claims.Load())

			for i, waiter := range line {
				map[string]*region{"entry": entry, "us": us}[source].seed(1, nil)
				got := <-waiter
				require.NoError(t, got.err)
				assert.Equal(t, source, got.reply.GetCluster())
				assert.Equal(t, len(line)-i, entry.federation.waiters.Len())
			}
			leave()
			require.Error(t, (<-otherFleet).err)
			assert.Zero(t, entry.federation.waiters.Len())
			assert.Zero(t, entry.federation.inFlight.Load())
		})
	}
}

func TestAWaitEndsWithARealNoServer(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("entry", 0), w.region("us", 0)
	entry.use(us, 1)
	began := time.Now()
	_, err := entry.allocate(waitFor(600 * time.Millisecond))
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	assert.GreaterOrEqual(t, time.Since(began), 600*time.Millisecond)
	assert.EqualValues(t, 1, us.claims.Load(), "asked once, at the end")
}

func TestTheCapLoosensWhileWaiting(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("eu", 0), w.region("us", 1)
	entry.use(entry, 1)
	entry.use(us, 1)
	began := time.Now()
	reply := entry.mustAllocate(waitFor(time.Minute), func(r *billetv1.AllocateRequest) {
		r.Players = []*billetv1.Player{{LatencyMs: map[string]uint32{"eu": 20, "us": 110}}}
		r.LatencyCaps = []*billetv1.LatencyCap{{MaxMs: 50}, {After: durationpb.New(500 * time.Millisecond), MaxMs: 150}}
	})
	assert.Equal(t, []string{"us allocated"}, story(reply.GetAttempts()))
	assert.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)
}

func TestTheLineIsBounded(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 0, func(r *region) { r.options.MaxInFlight = 1 })
	var line []<-chan outcome
	for range 4 {
		line = append(line, eu.queueUp(t.Context(), hereOnly))
		w.eventually("a waiter is not in flight", func() bool { return eu.federation.inFlight.Load() == 0 })
	}
	_, err := eu.allocate(hereOnly, waitFor(time.Minute))
	w.failure(err, codes.Unavailable, billetv1.Failure_OVERLOADED)
	eu.seed(4, nil)
	for _, waiter := range line {
		require.NoError(t, (<-waiter).err)
	}
	assert.Equal(t, 4, eu.count(agonesv1.StateAllocated))
}

func TestAWaiterGetsPastAClusterThatRefuses(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 1), w.region("eu", 1)
	entry.use(eu, 1)
	entry.use(entry, 2)
	eu.refuseWrites(http.StatusTooManyRequests)
	assert.Equal(t, []string{"eu not done", "entry allocated"}, story(entry.mustAllocate(waitFor(time.Minute)).GetAttempts()))
}

func TestAWaiterWhoseAnswerWasLostGetsItsServer(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 0), w.region("eu", 0)
	path := entry.use(eu, 1)
	waiter := entry.queueUp(t.Context(), key("match"), waitFor(time.Hour))
	eu.loseNextAnswer(path)
	eu.seed(1, nil)
	entry.awaitReason("eu", "Unreachable")
	require.NoError(t, path.Heal())
	select {
	case got := <-waiter:
		require.NoError(t, got.err)
		assert.True(t, got.reply.GetReplayed())
	case <-time.After(time.Minute):
		t.Fatal("it still waits, though its key holds the last server")
	}
}
