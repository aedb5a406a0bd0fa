package federation

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

func TestWhenAFleetIsSoldOut(t *testing.T) {
	type cluster struct {
		ready, matches                  uint32
		idle, older, silent, notServing bool
	}
	const no, quiet, refusing = "", "sold out", "refusing"
	for name, tc := range map[string]struct {
		clusters []cluster
		refused  bool
		want     string
	}{
		"one cluster has a server":             {[]cluster{{matches: 2}, {ready: 1}}, true, no},
		"none has":                             {[]cluster{{matches: 2}, {}}, false, quiet},
		"none has, and a request was refused":  {[]cluster{{matches: 2}, {}}, true, refusing},
		"only a drained or down cluster has":   {[]cluster{{}, {ready: 5, notServing: true}}, false, quiet},
		"it is meant to be at zero":            {[]cluster{{idle: true}, {idle: true, matches: 1}}, false, no},
		"it is at zero, and wanted":            {[]cluster{{idle: true}}, true, refusing},
		"it is at zero in one cluster of two":  {[]cluster{{idle: true}, {matches: 1}}, false, quiet},
		"an older cluster has only matches":    {[]cluster{{older: true, matches: 1}}, false, quiet},
		"a cluster does not say":               {[]cluster{{matches: 2}, {silent: true}}, false, no},
		"it does not say, and it refused too":  {[]cluster{{matches: 2}, {silent: true}}, true, refusing},
		"one that does not say is drained":     {[]cluster{{matches: 2}, {silent: true, notServing: true}}, false, quiet},
		"no cluster is usable, which is worse": {[]cluster{{notServing: true}}, true, no},
	} {
		statuses, described := make([]*billetv1.PolicyStatus, len(tc.clusters)), make([]*peerv1.Fleets, len(tc.clusters))
		for i, c := range tc.clusters {
			if statuses[i] = (&billetv1.PolicyStatus{Ready: !c.notServing}); c.silent {
				continue
			}
			if !c.older {
				described[i] = &peerv1.Fleets{Fleets: []*peerv1.Fleet{{Template: &peerv1.Offer{Fleet: "arena"}, Idle: c.idle}}}
			}
			countServers(statuses[i], &peerv1.Capacity{Offers: []*peerv1.Offer{
				{Fleet: "lobby", Servers: 1}, {Fleet: "arena", Servers: c.ready},
				{Fleet: "arena", Servers: c.matches, State: allocation.GameServerSelector_ALLOCATED},
			}}, described[i])
		}
		got := no
		for _, fleet := range findSoldOut(statuses, described, map[string]bool{"arena": tc.refused}) {
			assert.Equal(t, "arena", fleet.GetFleet(), name)
			got = map[bool]string{false: quiet, true: refusing}[fleet.GetRefusing()]
		}
		assert.Equal(t, tc.want, got, name)
	}
}

func TestAMatchThatIsNotOnOfferStillCounts(t *testing.T) {
	status := &billetv1.PolicyStatus{}
	countServers(status, &peerv1.Capacity{}, &peerv1.Fleets{Fleets: []*peerv1.Fleet{{Template: &peerv1.Offer{Fleet: "a"}, HasMatches: true}}})
	assert.EqualValues(t, 1, status.GetFleets()[0].GetAllocated())
	assert.True(t, status.GetFleetsComplete())
	countServers(status, &peerv1.Capacity{Truncated: true}, nil)
	assert.False(t, status.GetFleetsComplete())
}

func TestStatusSaysWhichFleetsCanGrow(t *testing.T) {
	status := &billetv1.PolicyStatus{}
	countServers(status, &peerv1.Capacity{Offers: []*peerv1.Offer{{Fleet: "undescribed", Servers: 1}}}, &peerv1.Fleets{Fleets: []*peerv1.Fleet{
		{Template: &peerv1.Offer{Fleet: "scaled"}}, {Template: &peerv1.Offer{Fleet: "fixed"}, AtMaximum: true},
	}})
	canGrow := map[string]bool{}
	for _, fleet := range status.GetFleets() {
		canGrow[fleet.GetFleet()] = fleet.GetCanGrow()
	}
	assert.Equal(t, map[string]bool{"scaled": true, "fixed": false, "undescribed": false}, canGrow)
}

func TestSoldOutHoldsUpNoHelmReleaseAndIsWrittenOnce(t *testing.T) {
	resource := &policyResource{}
	resource.Generation = 2
	seen := &billetv1.PolicyStatus{Ready: true, Reason: "Local", Fleets: []*billetv1.FleetCapacity{{Fleet: "arena", Allocated: 3}}}
	write := func(soldOut ...*billetv1.SoldOutFleet) bool {
		next, _, _ := nextStatus(resource, seen)
		newCondition, newFleets := setFleets(&next, resource, seen, soldOut)
		resource.Status = next
		return newCondition || newFleets
	}
	arena := &billetv1.SoldOutFleet{Fleet: "arena", Refusing: true}
	require.True(t, write(arena))
	require.False(t, write(arena))
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(resource)
	require.NoError(t, err)
	result, err := kstatus.Compute(&unstructured.Unstructured{Object: fields})
	require.NoError(t, err)
	require.Equal(t, kstatus.CurrentStatus, result.Status)

	require.True(t, write())
	require.Nil(t, meta.FindStatusCondition(resource.Status.Conditions, soldOutCondition))
	require.False(t, write())
}

func TestEveryReplicaKnowsThatAFleetRefusesRequests(t *testing.T) {
	w := newWorld(t)
	eu, replicas := w.replicated(1)
	us := w.region("us", 0, func(r *region) { r.seed(1, inFleet("arena")) })
	eu.use(eu, 1)
	eu.use(us, 1)
	ask := func(one *replica, fleet string) error {
		request := eu.request()
		request.Allocation.GameServerSelectors = []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: fleet}}}
		_, err := one.api().Allocate(t.Context(), request)
		return err
	}
	// The replica that refuses is not the one that writes the policies' status.
	entry := replicas[0]
	if entry.federation.leads() {
		entry = replicas[1]
	}
	eu.replica = entry
	eu.awaitAvailable("us", 1)
	require.NoError(t, ask(entry, "arena"))
	w.failure(ask(entry, "arnea"), codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
	w.eventually("the policy says so", func() bool {
		w.failure(ask(entry, "arena"), codes.ResourceExhausted, billetv1.Failure_NO_SERVER)
		return len(eu.stored("eu").Status.SoldOut) > 0
	})
	stored := eu.stored("eu").Status
	assert.Equal(t, []multiclusterv1.SoldOutFleet{{Name: "arena", Refusing: true}}, stored.SoldOut)
	assert.True(t, meta.IsStatusConditionTrue(stored.Conditions, readyCondition))
	assert.Equal(t, "RequestsRefused", meta.FindStatusCondition(stored.Conditions, soldOutCondition).Reason)
	for _, eu.replica = range replicas {
		w.eventually("each replica says so", func() bool { return len(eu.status().GetSoldOut()) == 1 })
	}

	eu.seed(1, inFleet("arena"))
	w.eventually("one Ready server ends it", func() bool { return len(eu.status().GetSoldOut()) == 0 })
}
