package demand

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

const (
	// writeGap is the least time between writes to one autoscaler, and writesPerSecond bounds those to all.
	writeGap        = 250 * time.Millisecond
	writesPerSecond = 20
	writeTimeout    = 3 * time.Second
	// remindEvery keeps the controller believing in requests that still wait.
	remindEvery = 3 * time.Second
	// refusedPause follows a write that the API server will not allow.
	refusedPause = time.Minute
	// forgetAfter is long enough for a write to have come back through the watch.
	forgetAfter = 10 * time.Second
)

// writer passes a Tally on to the autoscalers that follow demand, in their status. While every request is served
// where it was wanted it writes nothing, since the controller sees a Fleet's allocations for itself.
type writer struct {
	tally   *Tally
	limiter *rate.Limiter
	scalers map[types.UID]*scalerState
}

type scalerState struct {
	fleet types.NamespacedName
	// owed has yet to be added to the status, which was last known to hold written.
	owed      counts
	written   autoscalingv1.Requests
	triedAt   time.Time
	notBefore time.Time
}

func newWriter(tally *Tally) *writer {
	return &writer{tally: tally, limiter: rate.NewLimiter(writesPerSecond, writesPerSecond), scalers: map[types.UID]*scalerState{}}
}

func (w *writer) run(ctx context.Context) {
	repeat(ctx, w.tally.added, writeGap, func() bool {
		unwritten, waiting := w.tally.takeUnwritten()
		for fleet, more := range unwritten {
			w.owe(fleet, more)
		}
		// The longest wait goes first, so that busy Fleets cannot use up the rate.
		byWait := func(a, b types.UID) int { return w.scalers[a].triedAt.Compare(w.scalers[b].triedAt) }
		for _, uid := range slices.SortedFunc(maps.Keys(w.scalers), byWait) {
			if state := w.scalers[uid]; !w.update(ctx, uid, state, waiting[state.fleet]) {
				delete(w.scalers, uid)
			}
		}
		return len(w.scalers)+len(waiting) > 0
	})
}

func (w *writer) autoscalersOf(fleet types.NamespacedName) []*autoscalingv1.FleetAutoscaler {
	return w.tally.Fleets.In(fleet.Namespace)[fleet.Name].Autoscalers
}

func (w *writer) owe(fleet types.NamespacedName, more counts) {
	for _, scaler := range w.autoscalersOf(fleet) {
		if follows, _ := sizing.FollowsDemand(&scaler.Spec.Policy); !follows {
			continue
		}
		if w.scalers[scaler.UID] == nil {
			w.scalers[scaler.UID] = &scalerState{fleet: fleet}
		}
		w.scalers[scaler.UID].owed = w.scalers[scaler.UID].owed.plus(more)
	}
}

// update writes one autoscaler's status if that is due, and reports whether its state is still needed.
func (w *writer) update(ctx context.Context, uid types.UID, state *scalerState, waiting int32) bool {
	scalers := w.autoscalersOf(state.fleet)
	i := slices.IndexFunc(scalers, func(scaler *autoscalingv1.FleetAutoscaler) bool { return scaler.UID == uid })
	if i < 0 {
		return false
	}
	now := time.Now()
	next, due := state.next(ptr.Deref(scalers[i].Status.Requests, autoscalingv1.Requests{}), waiting, now)
	if !due {
		return waiting > 0 || state.owed.secondChoice > 0 || now.Sub(state.triedAt) < forgetAfter
	}
	if now.Before(state.notBefore) || !w.limiter.Allow() {
		return true
	}
	state.triedAt = now
	switch err := w.write(ctx, scalers[i], next); {
	case err == nil:
		state.written, state.owed = next, counts{}
	case apierrors.IsForbidden(err):
		state.notBefore = now.Add(refusedPause)
		w.tally.Fleets.config.Logger.Warn("an autoscaler cannot hear of demand; let the allocator patch fleetautoscalers/status",
			"namespace", state.fleet.Namespace, "autoscaler", scalers[i].Name, "error", err)
	default:
		state.notBefore = now.Add(time.Second)
	}
	return true
}

// next goes on from the stored counts, which another replica may have written, or from its own if the watch has yet to show them.
func (s *scalerState) next(stored autoscalingv1.Requests, waiting int32, now time.Time) (next autoscalingv1.Requests, due bool) {
	unserved, since := s.owed.spilled+s.owed.missed, now.Sub(s.written.Time.Time)
	next = autoscalingv1.Requests{
		Unserved:     max(stored.Unserved, s.written.Unserved) + unserved,
		SecondChoice: max(stored.SecondChoice, s.written.SecondChoice) + s.owed.secondChoice,
		Waiting:      waiting, Time: metav1.NewMicroTime(now),
	}
	return next, unserved > 0 || waiting != s.written.Waiting ||
		waiting > 0 && since >= remindEvery || s.owed.secondChoice > 0 && since >= usualGap
}

func (w *writer) write(ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, requests autoscalingv1.Requests) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// A merge patch keeps what it does not name, so zeros are spelt out.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"requests":{"unserved":%d,"secondChoice":%d,"waiting":%d,"time":%q}}}`,
		scaler.UID, requests.Unserved, requests.SecondChoice, requests.Waiting, requests.Time.UTC().Format(metav1.RFC3339Micro))
	_, err := w.tally.Fleets.config.Client.Resource(autoscalersResource).Namespace(scaler.Namespace).
		Patch(ctx, scaler.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "billet-allocator"}, "status")
	return err
}
