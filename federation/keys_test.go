package federation

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/keys"
)

func nameOf(reply *billetv1.AllocateResponse) string { return reply.GetServer().GetGameServerName() }

func (r *region) keyRequest(text string) *billetv1.KeyRequest {
	return &billetv1.KeyRequest{Namespace: r.namespace, Key: text}
}

func (r *region) storedTakeBacks() int {
	var list corev1.ConfigMapList
	assert.NoError(r, r.cluster.Client.List(r.Context(), &list, client.InNamespace(r.namespace), client.HasLabels{"billet.dev/take-back"}))
	return len(list.Items)
}

func (r *region) awaitNoTakeBacks() {
	r.eventually("no take-back is left", func() bool { return r.status().GetPendingTakeBacks() == 0 && r.storedTakeBacks() == 0 })
}

// Digests are stored in claim records, so these values can never change.
func TestDigestsAreStable(t *testing.T) {
	assert.Equal(t, "Tc6IpMftBjenfieFWVa2yQ", keys.Digest("default", "match-1").String())
	request := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{
		Scheduling:          allocation.AllocationRequest_Distributed,
		GameServerSelectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{"b": "2", "a": "1"}}},
		Metadata:            &allocation.MetaPatch{Annotations: map[string]string{"map": "dunes"}},
	}}
	assert.Equal(t, "czg4LqeE_6s517t6vy2b0w", requestDigest(request).String())
	assert.NotEqual(t, keys.Digest("a", "k"), keys.Digest("b", "k"), "keys are scoped by namespace")
	assert.Equal(t, requestDigest(&billetv1.AllocateRequest{}), requestDigest(&billetv1.AllocateRequest{
		Wait:       durationpb.New(time.Second),
		Allocation: &allocation.AllocationRequest{Metadata: &allocation.MetaPatch{}, GameServerSelectors: []*allocation.GameServerSelector{{}}},
	}), "the same request, spelt differently")
}

func TestTheSameKeyGivesTheSameServer(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 5), w.region("us", 5)
	path := entry.use(eu, 1)
	entry.use(us, 2)

	names := make([]string, 10)
	var calls sync.WaitGroup
	for i := range names {
		calls.Go(func() {
			reply, err := entry.allocate(key("match"))
			assert.NoError(t, err)
			names[i] = nameOf(reply)
		})
	}
	calls.Wait()
	for _, name := range names {
		assert.Equal(t, names[0], name)
	}

	_, err := entry.allocate(key("match"), fleet("duel"))
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_KEY_MISMATCH)

	// With its cluster drained and every allocator restarted, only the record and the stream can say where it is.
	entry.editPolicy("eu", func(p *gsap) { p.Spec.Weight = 0 })
	eu.restart()
	entry.restart()
	w.eventually("the link is up", func() bool { return entry.statusOf("eu").GetRoundTrip() != nil })
	again := entry.mustAllocate(key("match"))
	assert.Equal(t, names[0], nameOf(again))
	assert.True(t, again.GetReplayed())

	path.Refuse()
	_, err = entry.allocate(key("match"))
	assert.True(t, w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE).GetMayHaveAllocated())
	assert.Equal(t, 1, eu.count(agonesv1.StateAllocated))
	assert.Zero(t, us.count(agonesv1.StateAllocated))
}

func TestLookupConfirmRelease(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 1), w.region("eu", 4)
	path := entry.use(eu, 1)
	within := func(d time.Duration) func(*billetv1.AllocateRequest) {
		return func(r *billetv1.AllocateRequest) { r.ConfirmWithin = durationpb.New(d) }
	}
	kept := entry.mustAllocate(key("kept"), within(time.Minute))
	confirmed, err := entry.api().Confirm(t.Context(), entry.keyRequest("kept"))
	require.NoError(t, err)
	assert.Equal(t, nameOf(kept), confirmed.GetServer().GetGameServerName())

	entry.mustAllocate(key("forgotten"), within(100*time.Millisecond))
	eu.awaitCount(agonesv1.StateShutdown, 1)
	_, err = entry.api().Confirm(t.Context(), entry.keyRequest("forgotten"))
	w.failure(err, codes.NotFound, billetv1.Failure_KEY_NOT_FOUND)

	here := entry.mustAllocate(key("here"), hereOnly)
	found, err := entry.api().Lookup(t.Context(), entry.keyRequest("here"))
	require.NoError(t, err)
	assert.Equal(t, []string{nameOf(here), "entry", "local"},
		[]string{found.GetServer().GetGameServerName(), found.GetCluster(), found.GetServer().GetSource()})

	_, err = entry.api().Release(t.Context(), entry.keyRequest("kept"))
	require.NoError(t, err)
	assert.Equal(t, 2, eu.count(agonesv1.StateShutdown))
	fresh := entry.mustAllocate(key("kept"))
	assert.NotEqual(t, nameOf(kept), nameOf(fresh), "a key is free once its match is over")

	path.Refuse()
	entry.awaitReason("eu", "Unreachable")
	_, err = entry.api().Lookup(t.Context(), entry.keyRequest("never used"))
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)
}

func TestALostAnswerIsTakenBackEvenAfterARestartWithThePolicyGone(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 1), w.region("eu", 3)
	path := entry.use(eu, 1)
	entry.use(entry, 2)
	told := entry.mustAllocate()
	eu.loseNextAnswer(path)
	assert.Equal(t, []string{"eu unknown", "entry allocated"}, story(entry.mustAllocate().GetAttempts()))
	path.Refuse()

	require.NoError(t, w.cluster.Client.Delete(t.Context(), entry.stored("eu")))
	entry.restart()
	assert.Equal(t, 1, entry.storedTakeBacks())
	assert.Equal(t, 2, eu.count(agonesv1.StateAllocated))
	require.NoError(t, path.Heal())
	eu.awaitCount(agonesv1.StateShutdown, 1)
	entry.awaitNoTakeBacks()

	var server agonesv1.GameServer
	require.NoError(t, w.cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: eu.namespace, Name: nameOf(told)}, &server))
	assert.Equal(t, agonesv1.StateAllocated, server.Status.State)
	assert.Equal(t, 1, entry.count(agonesv1.StateAllocated))
}

// leaveMidWrite is a caller that gives up while its server is being written.
func (r *region) leaveMidWrite(edits ...func(*billetv1.AllocateRequest)) {
	held, release := r.holdWrites()
	ctx, leave := context.WithCancel(r.Context())
	go func() { <-held; leave() }()
	_, err := r.api().Allocate(ctx, r.request(append(edits, hereOnly)...))
	assert.True(r, r.failure(err, codes.Canceled, billetv1.Failure_CLUSTERS_UNAVAILABLE).GetMayHaveAllocated())
	release()
}

func TestACallerWhoLeavesLeaksNothing(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 2, func(r *region) { r.options.RetryGrace = 1500 * time.Millisecond })
	eu.leaveMidWrite()
	eu.awaitCount(agonesv1.StateShutdown, 1)

	began := time.Now()
	eu.leaveMidWrite(key("never retried"))
	eu.awaitCount(agonesv1.StateShutdown, 2)
	assert.GreaterOrEqual(t, time.Since(began), 1500*time.Millisecond, "a key earns time for the retry")
	eu.awaitNoTakeBacks()
}

func TestARetryKeepsTheServerFromBeingTakenBack(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 2, func(r *region) { r.options.RetryGrace = 5 * time.Second })
	eu.leaveMidWrite(key("match"))
	assert.EqualValues(t, 1, eu.status().GetPendingTakeBacks())
	assert.True(t, eu.mustAllocate(key("match"), hereOnly).GetReplayed())
	eu.awaitNoTakeBacks()
	assert.Equal(t, 1, eu.count(agonesv1.StateAllocated))
	assert.Equal(t, 1, eu.count(agonesv1.StateReady))
}

func TestAfterFailoverTheLatestAttemptWins(t *testing.T) {
	w := newWorld(t)
	// This region never takes back, so the key stays in two clusters for as long as the test needs.
	eu := w.region("eu", 2, func(r *region) { r.options.KeepUnclaimed = true })
	entry, us := w.region("entry", 0), w.region("us", 2)
	path := entry.use(eu, 1)
	entry.use(us, 2)
	eu.loseNextAnswer(path)
	told := entry.mustAllocate(key("match"))
	assert.Equal(t, []string{"eu unknown", "us allocated"}, story(told.GetAttempts()))
	assert.Len(t, entry.federation.takeBacks.Abandoned(keys.Digest(entry.namespace, "match")), 1)

	require.NoError(t, path.Heal())
	entry.awaitNoTakeBacks()
	entry.restart()
	entry.awaitReason("eu", "Connected")
	entry.awaitReason("us", "Connected")
	assert.Equal(t, 1, eu.count(agonesv1.StateAllocated))
	assert.Equal(t, nameOf(told), nameOf(entry.mustAllocate(key("match"))))
	found, err := entry.api().Confirm(t.Context(), entry.keyRequest("match"))
	require.NoError(t, err)
	assert.Equal(t, "us", found.GetCluster())
}

func TestTakingBackCanBeSwitchedOff(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 1, func(r *region) { r.options.KeepUnclaimed = true })
	eu.leaveMidWrite()
	eu.awaitCount(agonesv1.StateAllocated, 1)
	assert.Zero(t, eu.status().GetPendingTakeBacks())
}

func TestKeysOutlastTheirLink(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 1), w.region("eu", 1)
	secret := entry.secret("client", w.issue(w.ca, "client", "127.0.0.1").Files())
	path := entry.use(eu, 1, withSecret("client"))
	entry.use(entry, 2)
	entry.policy("never-worked", "x", eu.addr, 3, withSecret("absent"))
	entry.awaitReason("never-worked", "MissingSecret")
	_, err := entry.api().Lookup(t.Context(), entry.keyRequest("match"))
	w.failure(err, codes.NotFound, billetv1.Failure_KEY_NOT_FOUND)

	entry.mustAllocate(key("match"))
	entry.restart() // now only the stream has told of the key
	entry.awaitReason("eu", "Connected")
	path.Refuse()
	before := entry.federation.directory.Table(entry.namespace).Routes[0].Endpoints[0]
	secret.Data = w.issue(w.ca, "client", "127.0.0.1").Files()
	require.NoError(t, w.cluster.Client.Update(t.Context(), secret))
	w.eventually("the link is a new one",
		func() bool { return entry.federation.directory.Table(entry.namespace).Routes[0].Endpoints[0] != before })
	_, err = entry.allocate(key("match"))
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)

	require.NoError(t, w.cluster.Client.Delete(t.Context(), secret))
	entry.awaitReason("eu", "MissingSecret")
	_, err = entry.allocate(key("match"))
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)
	assert.Equal(t, 1, entry.count(agonesv1.StateReady))
}
