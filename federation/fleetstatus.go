package federation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/spelling"
)

const (
	// soldOutCondition is there only while it is true. It is apart from Ready, since a lack of servers must not make
	// Helm or Flux wait for the policy, or undo it.
	soldOutCondition = "SoldOut"
	// maxListedFleets bounds the sold-out Fleets, and those counted in one policy's status.
	maxListedFleets = 100
)

// countServers fills in a cluster's servers and matches, by Fleet.
func countServers(status *billetv1.PolicyStatus, capacity *peerv1.Capacity, described *peerv1.Fleets) {
	if capacity == nil {
		return
	}
	fleets := map[string]*billetv1.FleetCapacity{}
	named := func(name string) *billetv1.FleetCapacity {
		if fleets[name] == nil {
			fleets[name] = &billetv1.FleetCapacity{Fleet: name}
		}
		return fleets[name]
	}
	status.Available, status.FleetsComplete = proto.Uint32(0), !capacity.GetTruncated()
	for _, offer := range capacity.GetOffers() {
		if offer.GetState() == allocation.GameServerSelector_READY {
			named(offer.GetFleet()).Ready += offer.GetServers()
			*status.Available += offer.GetServers()
		} else {
			named(offer.GetFleet()).Allocated += offer.GetServers()
		}
	}
	for _, fleet := range described.GetFleets() {
		counts := named(fleet.GetTemplate().GetFleet())
		counts.CanGrow = !fleet.GetAtMaximum()
		// A match whose Node does not answer is not on offer, and may well go on. An evacuation must not look finished.
		if fleet.GetHasMatches() {
			counts.Allocated = max(counts.GetAllocated(), 1)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fleets)) {
		status.Fleets = append(status.Fleets, fleets[name])
	}
}

// soldOut names the Fleets that a namespace's requests would find no Ready server of. statuses are those of the table.
func (f *Federation) soldOut(namespace string, table *peers.Table, statuses []*billetv1.PolicyStatus) []*billetv1.SoldOutFleet {
	now := time.Now()
	described := make([]*peerv1.Fleets, len(table.Routes))
	for i := range table.Routes {
		if endpoint, _ := table.Routes[i].Best(now); endpoint != nil {
			described[i] = endpoint.Cluster().Fleets(table.Routes[i].Namespace)
		}
	}
	return findSoldOut(statuses, described, f.refusals.Lately(namespace, now))
}

// findSoldOut takes each cluster's status with its description of its Fleets, which is nil if it gives none.
// While a cluster that takes matches does not say what it has, only a refusal shows that a Fleet is sold out.
func findSoldOut(statuses []*billetv1.PolicyStatus, described []*peerv1.Fleets, refused map[string]bool) []*billetv1.SoldOutFleet {
	expected, stocked, allKnown, anyUsable := map[string]bool{}, map[string]bool{}, true, false
	for i, status := range statuses {
		if status.GetReady() {
			anyUsable, allKnown = true, allKnown && status.GetFleetsComplete()
		} else if status.GetReason() == "Connecting" || status.GetReason() == reasonWrongCluster {
			allKnown = false
		}
		for _, fleet := range status.GetFleets() {
			name := fleet.GetFleet()
			stocked[name] = stocked[name] || status.GetReady() && fleet.GetReady() > 0
			expected[name] = expected[name] || described[i] == nil
		}
		for _, fleet := range described[i].GetFleets() {
			name := fleet.GetTemplate().GetFleet()
			expected[name] = expected[name] || !fleet.GetIdle()
		}
	}
	if !anyUsable {
		return nil // every request fails, and each policy says why
	}
	var refusing, others []*billetv1.SoldOutFleet
	for _, name := range slices.Sorted(maps.Keys(expected)) {
		switch {
		case name == "" || stocked[name]:
		case refused[name]:
			refusing = append(refusing, &billetv1.SoldOutFleet{Fleet: name, Refusing: true})
		case expected[name] && allKnown:
			others = append(others, &billetv1.SoldOutFleet{Fleet: name})
		}
	}
	all := slices.Concat(refusing, others)
	return all[:min(len(all), maxListedFleets)]
}

// setFleets adds the Fleets to a policy's next status, and reports whether the condition and the lists differ from its last.
func setFleets(
	next *multiclusterv1.PolicyStatus, resource *policyResource, seen *billetv1.PolicyStatus, out []*billetv1.SoldOutFleet,
) (newCondition, newFleets bool) {
	fleets := seen.GetFleets()
	next.FleetsComplete = seen.GetFleetsComplete() && len(fleets) <= maxListedFleets
	for _, fleet := range fleets[:min(len(fleets), maxListedFleets)] {
		next.Fleets = append(next.Fleets, multiclusterv1.FleetCount{
			Name: peers.Clip(fleet.GetFleet()), Ready: int64(fleet.GetReady()), Allocated: int64(fleet.GetAllocated()),
		})
	}
	for _, fleet := range out {
		next.SoldOut = append(next.SoldOut, multiclusterv1.SoldOutFleet{Name: peers.Clip(fleet.GetFleet()), Refusing: fleet.GetRefusing()})
	}
	if len(out) == 0 {
		newCondition = meta.RemoveStatusCondition(&next.Conditions, soldOutCondition)
	} else {
		newCondition = meta.SetStatusCondition(&next.Conditions, describeSoldOut(next.SoldOut, resource.Generation))
	}
	return newCondition, !sameFleets(*next, resource.Status)
}

func sameFleets(a, b multiclusterv1.PolicyStatus) bool {
	return a.FleetsComplete == b.FleetsComplete && slices.Equal(a.Fleets, b.Fleets) && slices.Equal(a.SoldOut, b.SoldOut)
}

func describeSoldOut(fleets []multiclusterv1.SoldOutFleet, generation int64) metav1.Condition {
	names := map[bool][]string{}
	for _, fleet := range fleets {
		names[fleet.Refusing] = append(names[fleet.Refusing], fleet.Name)
	}
	reason, effect := "NoReadyServer", ""
	if len(names[true]) > 0 {
		reason, effect = "RequestsRefused", "; requests for "+spelling.QuoteFew(names[true])+" were refused in the last minute"
	}
	return metav1.Condition{
		Type: soldOutCondition, Status: metav1.ConditionTrue, Reason: reason, ObservedGeneration: generation,
		Message: fmt.Sprintf("no cluster that takes new matches has a Ready server of Fleet %s%s; see `billet status --fleet NAME`",
			spelling.QuoteFew(slices.Concat(names[true], names[false])), effect),
	}
}
