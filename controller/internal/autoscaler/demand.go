package autoscaler

import (
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/internal/sizing"
)

// believeWaitingFor is how long the allocator's count of waiting requests stands without a reminder.
const believeWaitingFor = 15 * time.Second

// histories holds the past of each autoscaler that has a Demand policy. Only its own reconcile uses one.
type histories struct {
	mu       sync.Mutex
	byScaler map[types.NamespacedName]*history
}

type history struct {
	*sizing.History
	scaler, fleet types.UID
	// startTime is the one that an earlier controller measured.
	startTime time.Duration
}

func (h *histories) forget(scaler types.NamespacedName) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.byScaler, scaler)
}

// observe adds the present to an autoscaler's history, and returns that. It is nil for an autoscaler with no Demand policy.
func (h *histories) observe(scaler *autoscalingv1.FleetAutoscaler, fleet *agonesv1.Fleet, used activity, now time.Time) *sizing.History {
	key := client.ObjectKeyFromObject(scaler)
	if follows, _ := sizing.FollowsDemand(&scaler.Spec.Policy); !follows {
		h.forget(key)
		return nil
	}
	requests := ptr.Deref(scaler.Status.Requests, autoscalingv1.Requests{})
	seen := sizing.Observation{
		Time: now, InUse: used.inUse, Taken: used.taken, Unserved: requests.Unserved, SecondChoice: requests.SecondChoice,
	}
	if now.Sub(requests.Time.Time) < believeWaitingFor {
		seen.Waiting, seen.WaitingAt = max(requests.Waiting, 0), requests.Time.Time
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	known := h.byScaler[key]
	if known == nil || known.scaler != scaler.UID || known.fleet != fleet.UID {
		last := scaler.Status
		if known != nil {
			last.Demand = nil // it was another Fleet's
		}
		known = resume(&last, fleet, seen)
		known.scaler, known.fleet, h.byScaler[key] = scaler.UID, fleet.UID, known
	}
	seen.StartTime = used.startTimeAfter(known.startTime)
	known.Observe(seen)
	return known.History
}

// resume goes on from an earlier controller's status or, with none, from the spare servers that the Fleet has.
func resume(status *autoscalingv1.FleetAutoscalerStatus, fleet *agonesv1.Fleet, first sizing.Observation) *history {
	last := status.Demand
	if last == nil {
		spare := max(ptr.Deref(fleet.Spec.Replicas, 0), fleet.Status.Replicas) - first.InUse
		return &history{History: sizing.NewHistory(first, 0, max(spare, 0))}
	}
	steady := last
	if last.Rise != nil {
		steady = &autoscalingv1.DemandStatus{PerMinute: last.Rise.SteadyPerMinute}
	}
	// The servers for waiting requests are kept too, but are not replaced once taken.
	resumed := sizing.NewHistory(first, sizing.RateOf(steady), max(last.Spare-last.Waiting, 0))
	resumed.Keep(min(last.Spare, status.DesiredReplicas-first.InUse))
	if last.Rise != nil {
		resumed.ResumeRise(sizing.RateOf(last), last.Rise.Over.Duration)
	}
	return &history{History: resumed, startTime: ptr.Deref(last.StartTime, metav1.Duration{}).Duration}
}

// perMinute keeps two digits, or all those before the point.
func perMinute(rate float64) string {
	if rate <= 0 {
		return "0"
	}
	return strconv.FormatFloat(60*rate, 'f', max(1-int(math.Floor(math.Log10(60*rate))), 0), 64)
}

// demandStatus rounds its figures, so that they seldom cause a write of their own.
func demandStatus(f *sizing.Forecast) *autoscalingv1.DemandStatus {
	if f == nil {
		return nil
	}
	status := &autoscalingv1.DemandStatus{PerMinute: perMinute(f.Rate), Spare: f.Spare, Waiting: f.Waiting}
	if f.RiseFor > 0 {
		status.Rise = &autoscalingv1.Rise{SteadyPerMinute: perMinute(f.SteadyRate), Over: metav1.Duration{Duration: f.RiseFor}}
	}
	switch {
	case f.StartTime >= 10*time.Second:
		status.StartTime = &metav1.Duration{Duration: f.StartTime.Round(time.Second)}
	case f.StartTime > 0:
		status.StartTime = &metav1.Duration{Duration: f.StartTime.Round(100 * time.Millisecond)}
	}
	return status
}

// heldUp says why a Fleet that has no Ready server is starting none, or returns "".
func heldUp(fleet *agonesv1.Fleet) string {
	ready := meta.FindStatusCondition(fleet.Status.Conditions, conditionReady)
	if fleet.Status.ReadyReplicas > 0 || ready == nil || ready.Status != metav1.ConditionFalse || ready.Reason == ctrlutil.ReasonStarting {
		return ""
	}
	if meta.IsStatusConditionTrue(fleet.Status.Conditions, ctrlutil.LastGoodCondition) {
		return ""
	}
	return ready.Reason
}

// explainDemand says why a Demand policy wants its spare servers.
func explainDemand(f *sizing.Forecast) string {
	if f.Idle {
		return "none spare, as there is no demand"
	}
	if f.Rate == 0 && f.Waiting == f.Spare {
		return fmt.Sprintf("%d spare, one for each request that waits", f.Spare)
	}
	shown := demandStatus(f)
	message := fmt.Sprintf("%d spare, for %s requests a minute", f.Spare, shown.PerMinute)
	if f.RiseFor > 0 {
		message += " after a sudden rise"
	}
	if shown.StartTime != nil {
		message += fmt.Sprintf(", a start time of %s", shown.StartTime.Duration)
	} else {
		message += fmt.Sprintf(", an assumed start time of %s", sizing.AssumedStartTime)
	}
	message += fmt.Sprintf(" and %.4g%% missed", 100*f.MissRate)
	if f.Waiting > 0 {
		message += fmt.Sprintf("; %d of them for requests that wait", f.Waiting)
	}
	if f.Spare > f.Needed {
		message += fmt.Sprintf("; %d of them kept from a higher need in the last 2 minutes", f.Spare-f.Needed)
	}
	return message
}
