package federation

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// The wrong policy's name comes first in the alphabet, so it would stand for both if it were taken for a second name.
func TestNoAnswerPassesOneClusterOffAsAnother(t *testing.T) {
	w := newWorld(t)
	entry, north, east := w.region("entry", 0), w.region("north", 0), w.region("east", 0)
	north.named("n1", "n2")
	east.named("e1")
	north.play("n1", "one")
	east.play("e1", "two")
	entry.policy("north", north.namespace, north.addr, 2)
	entry.policy("east", north.namespace, north.addr, 1)
	entry.awaitReason("east", reasonWrongCluster)
	entry.awaitAvailable("north", 1)
	const why = `leads to cluster "north" and not "east"`

	names, page := entry.list(&billetv1.ListMatchesRequest{})
	assert.Equal(t, []string{"north/n1"}, names)
	assert.Equal(t, []string{"east"}, page.GetUnreachable())
	names, page = entry.list(&billetv1.ListMatchesRequest{Cluster: "east"})
	assert.Empty(t, names)
	assert.Equal(t, []string{"east"}, page.GetUnreachable())
	assert.Regexp(t, why+".*allocationEndpoints", strings.Join(page.GetWarnings(), "\n"))

	wrong := entry.statusOf("east")
	assert.Empty(t, wrong.GetFleets())
	assert.Nil(t, wrong.Available)
	assert.False(t, wrong.GetFleetsComplete())

	watch := entry.watchMatches()
	opening := map[string]string{}
	for event := watch.next(); event.GetType() != billetv1.MatchEvent_SYNCED; event = watch.next() {
		opening[lineOf(event)] = event.GetMessage()
	}
	assert.Contains(t, opening, "PRESENT north n1")
	assert.NotContains(t, opening, "PRESENT east n1")
	assert.Contains(t, opening["CLUSTER_LOST east"], why)

	explained, err := entry.api().Explain(t.Context(), entry.request())
	require.NoError(t, err)
	assert.Contains(t, strings.Join(explained.GetWarnings(), "\n"), why)
	reply := entry.mustAllocate()
	assert.Equal(t, "east", reply.GetCluster(), "routing is as before")
	assert.Contains(t, strings.Join(reply.GetWarnings(), "\n"), why)

	entry.editPolicy("east", func(p *gsap) {
		p.Spec.ConnectionInfo.AllocationEndpoints, p.Spec.ConnectionInfo.Namespace = []string{east.addr}, east.namespace
	})
	for lineOf(watch.next()) != "CLUSTER_FOUND east" {
		t.Log("the watch has yet to reach the right cluster")
	}
}

func TestStatusCountsUnservedRequestsOverReplicas(t *testing.T) {
	r, replicas := newWorld(t).replicated(0)
	for _, one := range replicas {
		_, err := r.dialGateway(one.addr).Allocate(t.Context(), r.request(hereOnly, key("k"+one.addr)))
		require.Error(t, err)
	}
	entry := r.dialGateway(replicas[1].addr)
	r.eventually("every replica's request is counted once", func() bool {
		reply, err := entry.Status(t.Context(), &billetv1.StatusRequest{Namespace: r.namespace})
		counted := reply.GetLastMinute()
		return err == nil && counted.GetRequests() == 3 && counted.GetUnserved() == 3 &&
			counted.GetCommonestReason() == billetv1.Failure_NO_SERVER
	})
}
