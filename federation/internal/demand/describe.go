package demand

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/internal/sizing"
)

// A description is bounded whatever the template holds. Past these, it may match more than the Fleet does.
const (
	maxLabels, maxRooms = 32, 16
	maxRoomKeyLength    = 317
)

// A Fleet's demand passes on once its servers have waited this long for a Node, or failed for this long, if its start time is no longer.
const nodePatience, faultPatience = 2 * time.Minute, 15 * time.Second

// fleetResource is what is read of a Fleet. It leaves out the Pod's template, which is large and may be malformed.
type fleetResource struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Replicas *int32 `json:"replicas"`
		Template struct {
			metav1.ObjectMeta `json:"metadata"`

			Spec struct {
				Counters map[string]agonesv1.Counter `json:"counters"`
				Lists    map[string]agonesv1.List    `json:"lists"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
	Status agonesv1.FleetStatus `json:"status"`
}

// Fleet is one of this cluster's Fleets. It is never changed once made.
type Fleet struct {
	*fleetResource
	// Autoscalers are those that name it.
	Autoscalers []*autoscalingv1.FleetAutoscaler
	// rollout is set while the Fleet runs two versions under a FleetRollout.
	rollout *rolloutv1.FleetRolloutStatus
}

// describe says what other regions need in order to tell this Fleet of its demand.
func (f Fleet) describe(now time.Time) *peerv1.Fleet {
	described := &peerv1.Fleet{Template: f.template(), Idle: f.idle(), HasMatches: f.Status.AllocatedReplicas > 0}
	for _, scaler := range f.Autoscalers {
		_, standby := sizing.FollowsDemand(&scaler.Spec.Policy)
		described.Standby = described.Standby || standby
	}
	switch replicas := ptr.Deref(f.Spec.Replicas, 0); {
	case f.cannotStart(now):
		described.AtMaximum = true
	case !slices.ContainsFunc(f.Autoscalers, func(scaler *autoscalingv1.FleetAutoscaler) bool { return mayGrow(&scaler.Status, replicas) }):
		described.AtMaximum = true
		described.Headroom = uint32(max(replicas-f.Status.AllocatedReplicas-f.Status.ReservedReplicas, 0))
	}
	return described
}

// idle reports whether the Fleet is meant to have no spare server.
func (f Fleet) idle() bool {
	return ptr.Deref(f.Spec.Replicas, 0) == 0 || slices.ContainsFunc(f.Autoscalers, func(scaler *autoscalingv1.FleetAutoscaler) bool {
		demand := scaler.Status.Demand
		return scaler.Status.AbleToScale && demand != nil && demand.Spare == 0 && demand.Waiting == 0
	})
}

func mayGrow(status *autoscalingv1.FleetAutoscalerStatus, replicas int32) bool {
	switch {
	case !status.AbleToScale || status.LastAppliedPolicy == "":
		return false
	case status.MaxReplicas > 0:
		return replicas < status.MaxReplicas
	}
	return !status.ScalingLimited
}

// heldUp returns the Ready condition of a Fleet with no Ready server whose new ones are held up, as spot servers
// are when there are no such Nodes. For any other it returns nil, as for one whose last good version still grows.
func (f Fleet) heldUp() *metav1.Condition {
	ready := meta.FindStatusCondition(f.Status.Conditions, "Ready")
	if f.Status.ReadyReplicas > 0 || ready == nil || ready.Status != metav1.ConditionFalse ||
		ready.Reason == "Starting" || ready.Reason == "RollingOut" || meta.IsStatusConditionTrue(f.Status.Conditions, "ServingLastGood") {
		return nil
	}
	return ready
}

// cannotStart allows for the usual start. Passing demand on any sooner would start its servers twice.
func (f Fleet) cannotStart(now time.Time) bool {
	ready := f.heldUp()
	if ready == nil {
		return false
	}
	patience := faultPatience
	if ready.Reason == corev1.PodReasonUnschedulable {
		patience = nodePatience
	}
	for _, scaler := range f.Autoscalers {
		if demand := scaler.Status.Demand; demand != nil && demand.StartTime != nil {
			patience = max(patience, 2*demand.StartTime.Duration)
		}
	}
	return now.Sub(ready.LastTransitionTime.Time) > patience
}

func (f Fleet) template() *peerv1.Offer {
	template := &f.Spec.Template
	offer := &peerv1.Offer{Fleet: f.Name}
	offer.Labels, offer.MoreLabels = f.labels()
	offer.Counters = rooms(template.Spec.Counters, func(c agonesv1.Counter) int64 { return c.Capacity - c.Count })
	offer.Lists = rooms(template.Spec.Lists, func(l agonesv1.List) int64 { return l.Capacity - int64(len(l.Values)) })
	offer.MoreRooms = len(offer.Counters) < len(template.Spec.Counters) || len(offer.Lists) < len(template.Spec.Lists)
	return offer
}

// labels describes those of the template and, during a release, those of both versions.
func (f Fleet) labels() (described []*peerv1.LabelValues, more bool) {
	versions := []map[string]string{f.Spec.Template.Labels}
	byKey := map[string]*peerv1.LabelValues{}
	if f.rollout != nil {
		names := &peerv1.LabelValues{Key: agonesv1.GameServerSetLabel, OnAll: true}
		for _, set := range []*rolloutv1.Set{f.rollout.LastGoodSet, f.rollout.ReleaseSet} {
			if set != nil {
				versions, names.Values = append(versions, set.Labels), append(names.Values, set.Name)
			}
		}
		byKey[names.Key] = names
	}
	values := map[string][]string{}
	for _, labels := range versions {
		for key, value := range labels {
			values[key] = append(values[key], value)
		}
	}
	for _, key := range firstKeys(values, maxLabels) {
		distinct := slices.Compact(slices.Sorted(slices.Values(values[key])))
		byKey[key] = cmp.Or(byKey[key], &peerv1.LabelValues{Key: key, Values: distinct, OnAll: len(values[key]) == len(versions)})
	}
	byKey[agonesv1.FleetLabel] = &peerv1.LabelValues{Key: agonesv1.FleetLabel, Values: []string{f.Name}, OnAll: true}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		described = append(described, byKey[key])
	}
	return described, len(values) > maxLabels
}

func rooms[T any](all map[string]T, room func(T) int64) []*peerv1.Room {
	var described []*peerv1.Room
	for _, key := range firstKeys(all, maxRooms) {
		if len(key) <= maxRoomKeyLength {
			described = append(described, &peerv1.Room{Key: key, Most: room(all[key])})
		}
	}
	return described
}

func firstKeys[T any](all map[string]T, most int) []string {
	return slices.Sorted(maps.Keys(all))[:min(len(all), most)]
}
