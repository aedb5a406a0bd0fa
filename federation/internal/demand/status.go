package demand

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sizing"
)

// These bound a reply to Status.
const maxInStatus, maxMessageRunes = 100, 1000

// urls are withheld, since a webhook's may hold a token, and Status is open to callers who cannot read the autoscaler.
var urls = regexp.MustCompile(`(?i)https?://[^\s"]+`)

// Status gives the supply and demand of a namespace's Fleets, and counts those that it leaves out.
// It uses only their resources, and no Tally's counts, so that every replica says the same.
func (f *Fleets) Status(namespace string) (statuses []*billetv1.FleetStatus, omitted int) {
	fleets := slices.SortedFunc(maps.Values(f.In(namespace)), func(a, b Fleet) int {
		return cmp.Or(trueFirst(len(a.Autoscalers) > 0, len(b.Autoscalers) > 0), cmp.Compare(a.Name, b.Name))
	})
	for _, fleet := range fleets[:min(len(fleets), maxInStatus)] {
		statuses = append(statuses, fleet.summarize())
	}
	return statuses, len(fleets) - len(statuses)
}

func (f Fleet) summarize() *billetv1.FleetStatus {
	inUse := f.Status.AllocatedReplicas + f.Status.ReservedReplicas
	status := &billetv1.FleetStatus{
		Fleet: f.Name, InUse: unsigned(inUse), Ready: unsigned(f.Status.ReadyReplicas),
		Starting: unsigned(f.Status.Replicas - inUse - f.Status.ReadyReplicas), Wanted: unsigned(ptr.Deref(f.Spec.Replicas, 0)),
	}
	if meta.IsStatusConditionFalse(f.Status.Conditions, "Ready") {
		status.Reason, status.Message = readyCondition(f.Status.Conditions)
	}
	if failing := meta.FindStatusCondition(f.Status.Conditions, "MatchesFailing"); failing != nil && failing.Status == metav1.ConditionTrue {
		status.MatchesFailing = shown(failing.Message)
	}
	if len(f.Autoscalers) == 0 {
		return status
	}
	scaler := slices.MinFunc(f.Autoscalers, func(a, b *autoscalingv1.FleetAutoscaler) int {
		return cmp.Or(trueFirst(a.Status.LastAppliedPolicy != "", b.Status.LastAppliedPolicy != ""), cmp.Compare(a.Name, b.Name))
	})
	status.Autoscaler = &billetv1.AutoscalerStatus{
		Name: scaler.Name, AbleToScale: scaler.Status.AbleToScale, MaxReplicas: unsigned(scaler.Status.MaxReplicas),
	}
	status.Autoscaler.Reason, status.Autoscaler.Message = readyCondition(scaler.Status.Conditions)
	// An autoscaler that fails keeps its last figures, which no longer size the Fleet.
	if demand := scaler.Status.Demand; demand != nil && scaler.Status.AbleToScale {
		status.Wanted = status.GetInUse() + unsigned(demand.Spare)
		status.Autoscaler.Demand = &billetv1.DemandStatus{PerMinute: 60 * sizing.RateOf(demand), Waiting: unsigned(demand.Waiting)}
		if demand.StartTime != nil {
			status.Autoscaler.Demand.StartTime = durationpb.New(demand.StartTime.Duration)
		}
	}
	return status
}

func readyCondition(conditions []metav1.Condition) (reason, message string) {
	ready := ptr.Deref(meta.FindStatusCondition(conditions, "Ready"), metav1.Condition{})
	return ready.Reason, shown(ready.Message)
}

func shown(message string) string {
	return fmt.Sprintf("%.*s", maxMessageRunes, urls.ReplaceAllString(message, "(URL withheld)"))
}

func unsigned(count int32) uint32 { return uint32(max(count, 0)) }

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
