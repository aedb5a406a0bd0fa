package federation

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

func allowJoins(p *gsap) {
	p.Spec.Weight, p.Annotations = 0, map[string]string{multiclusterv1.AllowJoinsAnnotation: "true"}
}

func TestADrainedClusterTakesOnlyJoins(t *testing.T) {
	w := newWorld(t)
	eu, us := w.seatedRegion("eu", 1), w.seatedRegion("us", 2)
	eu.use(eu, 2)
	eu.use(us, 1)
	match := nameOf(eu.mustAllocate(rejoinElseNew("ann")))
	eu.editPolicy("us", func(p *gsap) { p.Spec.Weight = 0 })
	eu.awaitReason("us", "Drained")

	assert.Contains(t, eu.mustAllocate(rejoinElseNew("bob"), selectorsFirst).GetWarnings()[0], `drained without --allow-joins: "us"`)
	_, err := eu.allocate(rejoinElseNew("ann"))
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	require.ErrorContains(t, err, "drained, so not asked: \"us\"; to let players join the matches there, use `billet drain --allow-joins`")

	eu.editPolicy("us", allowJoins)
	eu.eventually("joins are allowed", func() bool { return eu.statusOf("us").GetJoinsOnly() })
	assert.Equal(t, match, nameOf(eu.mustAllocate(rejoinElseNew("ann"))))
	assert.Equal(t, match, nameOf(eu.mustAllocate(rejoinElseNew("ann"), selectorsFirst)))
	readyFirst := func(r *billetv1.AllocateRequest) {
		r.Allocation.GameServerSelectors = append([]*allocation.GameServerSelector{{}}, r.GetAllocation().GetGameServerSelectors()...)
	}
	for _, edits := range [][]func(*billetv1.AllocateRequest){
		{}, {rejoinElseNew("cat")}, {rejoinElseNew("cat"), selectorsFirst}, {rejoinElseNew("cat"), readyFirst, selectorsFirst},
	} {
		_, err = eu.allocate(edits...)
		failure := w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
		require.Len(t, failure.GetWarnings(), 1)
		assert.Regexp(t, `^drained, .*"us"$`, failure.GetWarnings()[0])
	}
	assert.Equal(t, match, nameOf(eu.mustAllocate(named("us", match))))
	us.seedSeated("idle", 4)
	eu.awaitAvailable("us", 2)
	_, err = eu.allocate(named("us", "idle"))
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	require.ErrorContains(t, err, "drained")
	assert.Equal(t, 2, us.count(agonesv1.StateReady))
}

func TestADrainedStockPeerIsSentOnlyJoins(t *testing.T) {
	w := newWorld(t)
	eu := w.region("eu", 0)
	old := eu.useAgones("old", 1, func(_ context.Context, r *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
		if assert.Len(t, r.GetGameServerSelectors(), 1) {
			assert.Equal(t, allocation.GameServerSelector_ALLOCATED, r.GetGameServerSelectors()[0].GetGameServerState())
		}
		return nil, status.Error(codes.ResourceExhausted, "none")
	})
	eu.editPolicy("old", allowJoins)
	eu.awaitReason("old", "Drained")
	_, err := eu.allocate(rejoinElseNew("ann"))
	w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	_, err = eu.allocate()
	w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_USABLE_POLICY)
	assert.Equal(t, int32(1), old.calls.Load())
}

func TestMisspeltNamesAreToldApartFromFull(t *testing.T) {
	w := newWorld(t)
	eu, us := w.region("eu", 0), w.region("us-east", 0, func(r *region) { r.seed(1, inFleet("arena")) })
	eu.use(eu, 1)
	eu.use(us, 2)
	explain := func(edits ...func(*billetv1.AllocateRequest)) string {
		reply, err := eu.api().Explain(t.Context(), eu.request(edits...))
		assert.NoError(t, err)
		return strings.Join(reply.GetWarnings(), "\n")
	}
	const noSuch = `gameServerSelectors[0]: no such Fleet "arnea"; did you mean "arena"?`
	eu.eventually("every cluster has listed its Fleets", func() bool { return explain(fleet("arnea")) == noSuch })
	assert.Contains(t, explain(rejoinElseNew("ann")), "set selectorsFirst")

	_, err := eu.allocate(fleet("arnea"))
	assert.Equal(t, []string{noSuch}, w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER).GetWarnings())
	require.ErrorContains(t, err, noSuch)

	const noLabel = `no Fleet or server has the label "flavour"`
	flavoured := func(r *billetv1.AllocateRequest) { r.Allocation.GameServerSelectors[0].MatchLabels["flavour"] = "ctf" }
	assert.Contains(t, explain(fleet("arena"), flavoured), noLabel)
	_, err = eu.allocate(fleet("arena"), flavoured)
	require.ErrorContains(t, err, noLabel)

	reply := eu.mustAllocate(fleet("arena"), func(r *billetv1.AllocateRequest) {
		r.Players = []*billetv1.Player{{LatencyMs: map[string]uint32{"eu": 90, "us_east": 10, "asia": 200}}, {}}
	})
	assert.Equal(t, []string{
		`players[0].latencyMs: no policy has the region "us_east"; did you mean "us-east"?`,
		"players[1]: no measurements, so left out of the ordering",
	}, reply.GetWarnings())

	_, err = eu.allocate(fleet("arena"))
	assert.Empty(t, w.failure(err, codes.ResourceExhausted, billetv1.Failure_NO_SERVER).GetWarnings(), "it is only full")
}

func TestAnEmptyListWarnsOfMisspeltNames(t *testing.T) {
	w := newWorld(t)
	eu, us := w.region("eu", 0), w.region("us", 0, func(r *region) { r.seed(1, inFleet("arena")) })
	eu.use(us, 1)
	warnings := func(fleet string) string {
		page, err := eu.api().ListMatches(t.Context(), &billetv1.ListMatchesRequest{
			Namespace: eu.namespace, Selectors: []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: fleet}}},
		})
		assert.NoError(t, err)
		return strings.Join(page.GetWarnings(), "\n")
	}
	eu.eventually("the Fleet is doubted", func() bool {
		return warnings("arnea") == `selectors[0]: no such Fleet "arnea"; did you mean "arena"?`
	})
	assert.Empty(t, warnings("arena"), "it only has no match")

	bare := w.region("bare", 0)
	bare.eventually("the namespace is doubted", func() bool {
		page, err := bare.api().ListMatches(t.Context(), &billetv1.ListMatchesRequest{Namespace: bare.namespace})
		return err == nil && strings.Contains(strings.Join(page.GetWarnings(), ""), "leads to no Fleet and no game server")
	})
}
