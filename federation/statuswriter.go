package federation

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/routes"
)

const (
	readyCondition = "Ready"
	// A new reason is written within statusEvery, new figures within figuresEvery.
	statusEvery  = time.Second
	figuresEvery = 5 * time.Second
	// statusRefusedPause follows a refusal, as from Agones's CRD, which has no status.
	statusRefusedPause    = time.Minute
	statusWritesPerSecond = 10
)

// writeStatuses keeps each policy's status current, from one replica.
func (f *Federation) writeStatuses(ctx context.Context) {
	limiter := rate.NewLimiter(statusWritesPerSecond, statusWritesPerSecond)
	type pause struct{ all, figures time.Time }
	pauses := map[types.UID]pause{}
	for sleep(ctx, statusEvery) {
		tables, _ := f.directory.Tables()
		if !f.leads() {
			tables = nil
		}
		lastPauses := pauses
		pauses = map[types.UID]pause{}
		for _, table := range tables {
			for i, seen := range describe(table) {
				resource, now := table.Routes[i].Resource, time.Now()
				paused := lastPauses[resource.UID]
				next, newReason, newFigures := nextStatus(resource, seen)
				if now.After(paused.all) && (newReason || newFigures && now.After(paused.figures)) && limiter.Wait(ctx) == nil {
					paused.figures = now.Add(figuresEvery)
					if err := f.writeStatus(ctx, resource, next); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
						paused.all = now.Add(statusRefusedPause)
						f.options.Logger.Debug("cannot write a policy's status", "policy", resource.Name, "error", err)
					}
				}
				pauses[resource.UID] = paused
			}
		}
	}
}

func nextStatus(resource *multiclusterv1.GameServerAllocationPolicy, seen *billetv1.PolicyStatus) (next multiclusterv1.PolicyStatus, newReason, newFigures bool) {
	last := resource.Status
	next = multiclusterv1.PolicyStatus{ObservedGeneration: resource.Generation, Conditions: last.DeepCopy().Conditions}
	if seen.Available != nil {
		next.Available = proto.Int32(int32(seen.GetAvailable()))
	}
	if seen.GetCertificateExpiry() != nil {
		next.CertificateExpiry = &metav1.Time{Time: seen.GetCertificateExpiry().AsTime()}
	}
	if seen.GetRoundTrip() != nil {
		next.RoundTrip = steadyRoundTrip(last.RoundTrip, seen.GetRoundTrip().AsDuration())
	}
	ready := metav1.Condition{
		Type: readyCondition, Status: metav1.ConditionFalse, Reason: seen.GetReason(), Message: seen.GetMessage(), ObservedGeneration: resource.Generation,
	}
	if seen.GetReady() {
		ready.Status = metav1.ConditionTrue
	}
	was := meta.FindStatusCondition(last.Conditions, readyCondition)
	newReason = was == nil || was.Reason != ready.Reason || was.ObservedGeneration != ready.ObservedGeneration
	meta.SetStatusCondition(&next.Conditions, ready)
	// A fault's text can differ on every try, so for a cluster that is not Ready it is no cause to write.
	newFigures = !ptr.Equal(last.Available, next.Available) || last.RoundTrip != next.RoundTrip ||
		!last.CertificateExpiry.Equal(next.CertificateExpiry) || seen.GetReady() && was != nil && was.Message != ready.Message
	return next, newReason, newFigures
}

// steadyRoundTrip keeps the figure shown until it is well out, so that jitter causes no writes.
func steadyRoundTrip(shown string, now time.Duration) string {
	if last, err := time.ParseDuration(shown); err == nil && (last-now).Abs() <= max(5*time.Millisecond, last/5) {
		return shown
	}
	return fmt.Sprintf("%dms", now.Round(time.Millisecond).Milliseconds())
}

func (f *Federation) writeStatus(ctx context.Context, resource *multiclusterv1.GameServerAllocationPolicy, status multiclusterv1.PolicyStatus) error {
	ctx, cancel := context.WithTimeout(ctx, figuresEvery)
	defer cancel()
	value, err := json.Marshal(status)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, value)
	_, err = f.client.Resource(routes.PolicyResource).Namespace(resource.Namespace).
		Patch(ctx, resource.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "billet-allocator"}, "status")
	return err
}
