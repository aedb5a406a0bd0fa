package federation

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestARestoredRegionCorrectsItsPoliciesAndItsPeers(t *testing.T) {
	w := newWorld(t)
	own := *w
	own.cluster, own.used = sandboxtest.OwnCluster(t, sandbox.ClusterOptions{}), 25
	entry, eu := w.region("entry", 0), own.region("eu", 6)
	entry.use(eu, 1)
	eu.use(eu, 1)
	backup, err := own.cluster.Backup()
	require.NoError(t, err)

	entry.mustAllocate(key("match"))
	for range 3 {
		entry.mustAllocate()
	}
	for weight := range int64(60) { // more than the API server writes as it starts
		eu.editPolicy("eu", func(p *gsap) { p.Spec.Weight = weight + 1 })
	}
	w.eventually("the edit is seen", func() bool { return eu.statusOf("eu").GetWeight() == 60 })
	entry.awaitAvailable("eu", 2)
	require.NoError(t, own.cluster.Restore(t.Context(), backup, 0))

	entry.awaitAvailable("eu", 6)
	w.eventually("the policy is the backup's", func() bool { return eu.statusOf("eu").GetWeight() == 100 })
	require.NoError(t, eu.federation.Ready())
	again := entry.mustAllocate(key("match"), func(r *billetv1.AllocateRequest) {
		r.Allocation.Scheduling = allocation.AllocationRequest_Distributed
	})
	assert.False(t, again.GetReplayed(), "the key is free, even for a different request")
	for range 5 {
		assert.Equal(t, []string{"eu allocated"}, story(entry.mustAllocate().GetAttempts()))
	}
}
