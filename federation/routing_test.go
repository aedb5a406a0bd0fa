package federation

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/sandbox/link"
)

func timeout(d string) func(*gsap) {
	return func(p *gsap) { p.Annotations = map[string]string{multiclusterv1.TimeoutAnnotation: d} }
}

func fleet(name string) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) {
		request.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: name}}}
	}
}

func inFleet(name string) func(int, *agonesv1.GameServer) {
	return func(_ int, server *agonesv1.GameServer) { server.Labels[agonesv1.FleetLabel] = name }
}

func TestPrioritiesThenNoServer(t *testing.T) {
	w := newWorld(t)
	eu, us := w.region("eu", 1), w.region("us", 1)
	eu.use(eu, 1)
	path := eu.use(us, 2)
	us.use(eu, 1) // a forwarded request must not come back

	first, second := eu.mustAllocate(), eu.mustAllocate()
	assert.Equal(t, []string{"eu", "local"}, []string{first.GetCluster(), first.GetServer().GetSource()})
	assert.Equal(t, []string{"us", path.Addr()}, []string{second.GetCluster(), second.GetServer().GetSource()})
	_, err := eu.allocate()
	failure := w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	assert.ElementsMatch(t, []string{"eu full", "us full"}, story(failure.GetAttempts()))
	assert.False(t, failure.GetMayHaveAllocated())
	assert.Zero(t, eu.claims.Load(), "a policy naming this cluster is served without the network")
}

func TestNoUsablePolicySaysWhich(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 1)
	_, err := eu.allocate()
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_POLICY)
	require.ErrorContains(t, err, "has no GameServerAllocationPolicy")

	eu.policy("eu", eu.namespace, "127.0.0.1:1", 1, func(p *gsap) { p.Spec.Weight = 0 })
	eu.policy("us", "x", "127.0.0.1:1", 1, func(p *gsap) { p.Spec.ConnectionInfo.SecretName = "absent" })
	eu.awaitReason("us", "MissingSecret")
	_, err = eu.allocate()
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_USABLE_POLICY)
	require.ErrorContains(t, err, "eu: drained")
	require.ErrorContains(t, err, "/absent does not exist")

	_, err = eu.allocate(func(r *billetv1.AllocateRequest) {
		r.PolicyExpressions = []*allocation.LabelMatchExpressions{{Key: "tier", Operator: allocation.LabelMatchExpressions_Exists}}
	})
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_POLICY)
	require.ErrorContains(t, err, `matches the policy selector "tier"`)

	_, err = eu.allocate(func(r *billetv1.AllocateRequest) { r.Allocation.Namespace = "elsewhere" })
	w.failure(err, codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST)
	assert.Equal(t, 1, eu.count(agonesv1.StateReady))
	assert.Equal(t, "eu", eu.mustAllocate(hereOnly).GetCluster())
}

func TestTenRegionsOneCall(t *testing.T) {
	w := newWorld(t)
	entry := w.region("entry", 0)
	var regions []*region
	for i := range 10 {
		regions = append(regions, w.region(fmt.Sprint("r", i), 1))
		entry.use(regions[i], int32(i))
	}
	regions[8].seed(1, inFleet("duel"))
	entry.awaitAvailable("r8", 2)

	assert.Equal(t, []string{"r8 allocated"}, story(entry.mustAllocate(fleet("duel")).GetAttempts()))
	claims := func() (n int32) {
		for _, r := range regions {
			n += r.claims.Load()
		}
		return n
	}
	assert.EqualValues(t, 1, claims())

	entry.awaitAvailable("r8", 1)
	_, err := entry.allocate(fleet("duel"))
	assert.Len(t, w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER).GetAttempts(), 10, "every region was really asked")
	assert.EqualValues(t, 2, claims(), "one by a claim, and the rest at once by a check")
}

func TestAStaleHintDoesNotHideAServer(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 0), w.region("us", 1)
	entry.use(eu, 1)
	entry.use(us, 2)
	endpoint := entry.federation.directory.Table(entry.namespace).Routes[1].Endpoints[0]
	endpoint.NoteFull(wantOf(us), endpoint.Cluster().Capacity(us.namespace), time.Now().Add(time.Hour))
	explained, err := entry.api().Explain(t.Context(), entry.request())
	require.NoError(t, err)
	require.Contains(t, explained.GetPlacements()[1].GetReason(), "looks full")

	assert.Equal(t, []string{"eu full", "us allocated"}, story(entry.mustAllocate().GetAttempts()))
}

func TestADeadRegionIsLeftAndTakenUpAgain(t *testing.T) {
	for name, fault := range map[string]func(*link.Link){
		"cut": (*link.Link).Cut, "requests cut": (*link.Link).CutRequests, "replies cut": (*link.Link).CutReplies,
		"refusing": (*link.Link).Refuse,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			entry, eu, us := w.region("entry", 0), w.region("eu", 3), w.region("us", 3)
			path := entry.use(eu, 1, timeout("1h"))
			entry.use(us, 2)

			fault(path)
			// The attempt's own time is 15 s, so only the heartbeat can move it on this early.
			moved := entry.mustAllocate()
			assert.Equal(t, "us", moved.GetCluster())
			assert.Less(t, moved.GetAttempts()[0].GetTook().AsDuration(), 10*time.Second)
			entry.awaitReason("eu", "Unreachable")
			assert.Equal(t, []string{"us allocated"}, story(entry.mustAllocate().GetAttempts()))

			require.NoError(t, path.Heal())
			entry.awaitReason("eu", "Connected")
			assert.Equal(t, []string{"eu allocated"}, story(entry.mustAllocate().GetAttempts()))
			eu.awaitCount(agonesv1.StateAllocated, 1)
		})
	}
}

func TestFullAndDownIsUnavailableInEitherOrder(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 0), w.region("us", 0)
	paths := []*link.Link{entry.use(eu, 1), entry.use(us, 2)}
	for i, name := range []string{"eu", "us"} {
		paths[i].Refuse()
		entry.awaitReason(name, "Unreachable")
		_, err := entry.allocate()
		assert.Len(t, w.failure(err, codes.Unavailable, billetv1.Failure_CLUSTERS_UNAVAILABLE).GetAttempts(), 2)
		require.ErrorContains(t, err, name+": not done")
		require.NoError(t, paths[i].Heal())
		entry.awaitReason(name, "Connected")
	}
}

func TestTheNextEndpointComesBeforeTheNextCluster(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 2), w.region("eu", 2)
	spare := w.proxy(eu.addr)
	first := entry.use(eu, 1, func(p *gsap) {
		p.Spec.ConnectionInfo.AllocationEndpoints = append(p.Spec.ConnectionInfo.AllocationEndpoints, spare.Addr())
	})
	entry.use(entry, 2)
	assert.Equal(t, first.Addr(), entry.mustAllocate().GetServer().GetSource())
	first.Cut()
	assert.Equal(t, spare.Addr(), entry.mustAllocate().GetServer().GetSource())
}

func TestAnAttemptLeavesTimeForTheNext(t *testing.T) {
	w := newWorld(t)
	entry := w.region("entry", 1)
	given := make(chan time.Duration, 1)
	peer := entry.useAgones("old", 1, func(ctx context.Context, _ *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
		deadline, _ := ctx.Deadline()
		given <- time.Until(deadline)
		<-ctx.Done()
		return nil, ctx.Err()
	})
	entry.use(entry, 2)
	ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
	defer cancel()
	reply, err := entry.api().Allocate(ctx, entry.request())
	require.NoError(t, err)
	assert.Equal(t, []string{"old unknown", "entry allocated"}, story(reply.GetAttempts()))
	assert.LessOrEqual(t, <-given, 3*time.Second)
	assert.EqualValues(t, 1, peer.calls.Load())
}

func TestTheDeadlineEndsTheRequestWithItsReasons(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 1, func(r *region) { r.options.TotalTimeout = time.Second })
	eu.holdWrites()
	_, err := eu.allocate(hereOnly)
	failure := w.failure(err, codes.DeadlineExceeded, billetv1.Failure_CLUSTERS_UNAVAILABLE)
	assert.Equal(t, []string{"eu unknown"}, story(failure.GetAttempts()))
	assert.True(t, failure.GetMayHaveAllocated())
}

func TestAFailingAPIServerIsSetAsideAndProbedBack(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 40), w.region("eu", 5)
	entry.use(eu, 1)
	entry.use(entry, 2)
	eu.refuseWrites(http.StatusForbidden)
	w.eventually("requests stop asking it", func() bool { return len(entry.mustAllocate().GetAttempts()) == 1 })
	assert.GreaterOrEqual(t, eu.claims.Load(), int32(3))

	eu.writes.Store(nil)
	entry.awaitReason("eu", "Connected")
	assert.Equal(t, 5, eu.count(agonesv1.StateReady), "probes claim nothing")
	assert.Equal(t, "eu", entry.mustAllocate().GetCluster())
}

func TestWhenEverythingLooksDownItIsTriedAnyway(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 0), w.region("eu", 1)
	entry.use(eu, 1)
	eu.refuseWrites(http.StatusForbidden)
	const requests = 100
	for range requests {
		_, err := entry.allocate()
		w.failure(err, codes.Unavailable, billetv1.Failure_CLUSTERS_UNAVAILABLE)
	}
	assert.GreaterOrEqual(t, eu.claims.Load(), int32(requests))
	assert.Less(t, eu.claims.Load(), int32(2*requests), "retries draw on a budget")
	eu.writes.Store(nil)
	assert.Equal(t, "eu", entry.mustAllocate().GetCluster())
}

func TestASlowLinkThatAgesOutDoesNotFlap(t *testing.T) {
	w := newWorld(t)
	entry := w.region("entry", 0)
	eu := w.region("eu", 12, func(r *region) { r.gateway.MaxConnectionAge = 2 * time.Second })
	entry.use(eu, 1).Delay(300*time.Millisecond, 100*time.Millisecond)
	endpoint := entry.federation.directory.Table(entry.namespace).Routes[0].Endpoints[0]
	upSince := endpoint.View().Since
	for range 12 {
		assert.Equal(t, []string{"eu allocated"}, story(entry.mustAllocate().GetAttempts()))
	}
	assert.Equal(t, upSince, endpoint.View().Since)
	assert.Greater(t, entry.statusOf("eu").GetRoundTrip().AsDuration(), 200*time.Millisecond)
}

func TestStockAgones(t *testing.T) {
	w := newWorld(t)
	entry := w.region("entry", 0)
	var answer atomic.Pointer[status.Status]
	peer := entry.useAgones("old", 1, func(_ context.Context, request *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
		assert.Equal(t, "theirs", request.GetNamespace())
		assert.False(t, request.GetMultiClusterSetting().GetEnabled())
		return &allocation.AllocationResponse{GameServerName: "theirs-1", Source: "local"}, answer.Load().Err()
	})
	assert.Equal(t, peer.path.Addr(), entry.mustAllocate(key("k")).GetServer().GetSource())

	answer.Store(status.New(codes.Unknown, "could not update"))
	_, err := entry.allocate()
	assert.True(t, w.failure(err, codes.Unavailable, billetv1.Failure_CLUSTERS_UNAVAILABLE).GetMayHaveAllocated())
	assert.EqualValues(t, 2, peer.calls.Load(), "an unknown attempt is never repeated there")
	assert.Zero(t, entry.status().GetPendingTakeBacks())

	answer.Store(status.New(codes.ResourceExhausted, "none"))
	_, err = entry.allocate()
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)

	peer.path.Cut()
	entry.awaitReason("old", "Unreachable")
	require.NoError(t, peer.path.Heal())
	entry.awaitReason("old", "AgonesOnly")
	assert.EqualValues(t, 3, peer.calls.Load(), "no probe allocates")
}

func TestPlayersGetANearRegionAndExplainSaysWhy(t *testing.T) {
	w := newWorld(t)
	entry, us, asia := w.region("eu", 1), w.region("us", 1), w.region("asia", 1)
	entry.use(entry, 1)
	entry.use(us, 2)
	entry.use(asia, 3, func(p *gsap) { p.Labels = map[string]string{multiclusterv1.RegionLabel: "tokyo"} })
	near := func(r *billetv1.AllocateRequest) {
		r.Players = []*billetv1.Player{{LatencyMs: map[string]uint32{"eu": 240, "us": 110, "tokyo": 15}}}
		r.LatencyCaps = []*billetv1.LatencyCap{{MaxMs: 150}}
	}
	explained, err := entry.api().Explain(t.Context(), entry.request(near))
	require.NoError(t, err)
	var lines []string
	for _, p := range explained.GetPlacements() {
		lines = append(lines, fmt.Sprintf("%d %s: %s", p.GetPlace(), p.GetCluster(), p.GetReason()))
	}
	assert.Equal(t, []string{
		"1 asia: worst player 15 ms, mean 15 ms; priority 3, weight 100",
		"2 us: worst player 110 ms, mean 110 ms; priority 2, weight 100",
		"0 eu: worst player 240 ms, mean 240 ms; the cap is 150 ms",
	}, lines)
	assert.Equal(t, "asia", entry.mustAllocate(near).GetCluster(), "and Explain claimed nothing")
	assert.Equal(t, "us", entry.mustAllocate(near).GetCluster())
	_, err = entry.allocate(near)
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
}

func TestEditingAPolicyFailsNoCallInFlight(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 1), w.region("eu", 2)
	entry.use(eu, 1, timeout("1m"))
	entry.use(entry, 2)
	held, release := eu.holdWrites()
	var calls sync.WaitGroup
	calls.Go(func() {
		reply, err := entry.allocate()
		assert.NoError(t, err)
		assert.Equal(t, []string{"eu allocated"}, story(reply.GetAttempts()))
	})
	<-held
	entry.editPolicy("eu", func(p *gsap) {
		p.Spec.Weight, p.Spec.ConnectionInfo.AllocationEndpoints = 0, []string{w.proxy(eu.addr).Addr()}
	})
	entry.awaitReason("eu", "Drained")
	assert.Equal(t, []string{"entry allocated"}, story(entry.mustAllocate().GetAttempts()))
	release()
	calls.Wait()
}

func TestASlowClusterIsStillAskedWhenTheRestAreFull(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 0), w.region("eu", 2)
	entry.use(eu, 1, timeout("1m"))
	entry.use(entry, 2)
	held, release := eu.holdWrites()
	var calls sync.WaitGroup
	defer calls.Wait()
	defer release()
	allocate := func() { _, err := entry.allocate(); assert.NoError(t, err) }
	calls.Go(allocate)
	<-held
	entry.awaitReason("eu", "Failing")
	calls.Go(allocate)
	w.eventually("it is asked again", func() bool { return eu.claims.Load() == 2 })
}
