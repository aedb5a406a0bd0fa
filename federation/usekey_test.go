package federation

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func (r *region) naming(key string, reply *billetv1.AllocateResponse) *billetv1.KeyRequest {
	return &billetv1.KeyRequest{Namespace: r.namespace, Key: key, Cluster: reply.GetCluster(), ServerName: nameOf(reply)}
}

func confirmWithin(window time.Duration) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) { request.ConfirmWithin = durationpb.New(window) }
}

func TestARepeatedReleaseSparesTheKeysNextMatch(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 0), w.region("eu", 2)
	entry.use(eu, 1)
	release := entry.naming("lobby-7", entry.mustAllocate(key("lobby-7")))
	_, err := entry.api().Release(t.Context(), release)
	require.NoError(t, err)
	entry.mustAllocate(key("lobby-7"))

	for _, cluster := range []string{"eu", ""} {
		release.Cluster = cluster
		_, err = entry.api().Release(t.Context(), release)
		w.failure(err, codes.NotFound, billetv1.Failure_KEY_NOT_FOUND)
	}
	assert.Equal(t, 1, eu.count(agonesv1.StateAllocated))

	release.Cluster = "europe"
	_, err = entry.api().Release(t.Context(), release)
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_POLICY)
	assert.ErrorContains(t, err, "entry; eu")
}

func TestEitherHalfOfASplitKeyCanBeReleasedAlone(t *testing.T) {
	for _, drop := range []string{"eu", "us"} {
		t.Run(drop, func(t *testing.T) {
			w := newWorld(t)
			entry, eu, us := w.region("entry", 0), w.region("eu", 1), w.region("us", 1)
			path := entry.use(eu, 1)
			entry.use(us, 2)
			halves := map[string]*billetv1.AllocateResponse{"eu": entry.mustAllocate(key("match"))}
			path.Refuse()
			entry.restart()
			entry.awaitReason("us", "Connected")
			halves["us"] = entry.mustAllocate(key("match"))
			require.Equal(t, "us", halves["us"].GetCluster())
			require.NoError(t, path.Heal())
			entry.awaitReason("eu", "Connected")

			released, err := entry.api().Release(t.Context(), entry.naming("match", halves[drop]))
			require.NoError(t, err)
			assert.Equal(t, drop, released.GetCluster())
			_, err = entry.api().Release(t.Context(), entry.naming("match", halves[drop]))
			w.failure(err, codes.NotFound, billetv1.Failure_KEY_NOT_FOUND)
			assert.Equal(t, 1, eu.count(agonesv1.StateAllocated)+us.count(agonesv1.StateAllocated))
		})
	}
}

func TestConfirmOfANamedServerAsksOnlyItsCluster(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 1), w.region("us", 1)
	entry.use(eu, 1)
	entry.use(us, 2)
	reply := entry.mustAllocate(key("match"), confirmWithin(time.Hour))
	before := us.checks.Load()
	_, err := entry.api().Confirm(t.Context(), entry.naming("match", reply))
	require.NoError(t, err)
	assert.Equal(t, before, us.checks.Load())

	_, err = entry.api().Confirm(t.Context(), entry.keyRequest("match"))
	require.NoError(t, err)
	assert.Greater(t, us.checks.Load(), before, "without the name, every cluster is asked")
}

func TestTheAllocatorsOwnSecondAttemptLeavesConfirmNeeded(t *testing.T) {
	w := newWorld(t)
	entry, eu := w.region("entry", 0), w.region("eu", 2)
	one, two := w.proxy(eu.addr), w.proxy(eu.addr)
	entry.policy("eu", eu.namespace, one.Addr(), 1, func(p *gsap) {
		p.Spec.ConnectionInfo.AllocationEndpoints = []string{one.Addr(), two.Addr()}
	})
	entry.awaitReason("eu", "Connected")
	eu.loseNextAnswer(one)
	reply := entry.mustAllocate(key("match"), confirmWithin(5*time.Second))
	require.Equal(t, []string{"eu unknown", "eu allocated"}, story(reply.GetAttempts()))
	eu.awaitCount(agonesv1.StateAllocated, 0)
}

func TestCheckAllClustersFailsRatherThanDouble(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 1), w.region("us", 2)
	path := entry.use(eu, 1)
	entry.use(us, 2)
	checkAll := func(request *billetv1.AllocateRequest) { request.CheckAllClusters = true }
	first := entry.mustAllocate(key("match"))
	inUS := entry.mustAllocate(key("another"))
	path.Refuse()
	entry.restart()
	entry.awaitReason("us", "Connected")

	_, err := entry.allocate(key("match"), checkAll)
	assert.True(t, w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE).GetMayHaveAllocated())
	assert.Equal(t, nameOf(inUS), nameOf(entry.mustAllocate(key("another"), checkAll)), "a key that is found needs no other cluster")

	require.NoError(t, path.Heal())
	entry.awaitReason("eu", "Connected")
	assert.Equal(t, nameOf(first), nameOf(entry.mustAllocate(key("match"), checkAll)))
	assert.False(t, entry.mustAllocate(key("new"), checkAll).GetReplayed())
}
