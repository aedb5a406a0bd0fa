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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

const (
	readyCondition = "Ready"
	reasonDrained  = "Drained"
	// A new reason is written within statusEvery, new figures within figuresEvery.
	statusEvery  = time.Second
	figuresEvery = 5 * time.Second
	// statusRefusedPause follows a refusal, as from Agones's CRD, which has no status, and the first release's CRD dropping the Fleets.
	statusRefusedPause    = time.Minute
	statusWritesPerSecond = 10
)

type policyResource = multiclusterv1.GameServerAllocationPolicy

// quietUntil is when one policy's status may next be written: at all, for new figures alone, and for its Fleets alone.
type quietUntil struct{ all, figures, fleets time.Time }

// writeStatuses keeps each policy's status current, from one replica.
func (f *Federation) writeStatuses(ctx context.Context) {
	limiter := rate.NewLimiter(statusWritesPerSecond, statusWritesPerSecond)
	quiet := map[types.UID]quietUntil{}
	for ctx.Err() == nil {
		sleep(ctx, statusEvery)
		tables, _ := f.directory.Tables()
		if !f.leads() {
			tables = nil
		}
		last := quiet
		quiet = map[types.UID]quietUntil{}
		for namespace, table := range tables {
			statuses := describe(table)
			soldOut := f.soldOut(namespace, table, statuses)
			for i, seen := range statuses {
				resource := table.Routes[i].Resource
				quiet[resource.UID] = f.updateStatus(ctx, limiter, resource, seen, soldOut, last[resource.UID])
			}
		}
	}
}

func (f *Federation) updateStatus(
	ctx context.Context, limiter *rate.Limiter, resource *policyResource, seen *billetv1.PolicyStatus,
	soldOut []*billetv1.SoldOutFleet, quiet quietUntil,
) quietUntil {
	now := time.Now()
	next, newReason, newFigures := nextStatus(resource, seen)
	newCondition, newFleets := setFleets(&next, resource, seen, soldOut)
	newFigures = newFigures || newCondition || newFleets && now.After(quiet.fleets)
	due := newReason || newFigures && now.After(quiet.figures)
	if !due || now.Before(quiet.all) {
		return quiet
	}
	quiet.figures = now.Add(figuresEvery)
	if limiter.Wait(ctx) != nil {
		return quiet
	}
	stored, err := f.writeStatus(ctx, resource, next)
	if err == nil && !sameFleets(stored, next) {
		quiet.fleets = now.Add(statusRefusedPause)
	}
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		quiet.all = now.Add(statusRefusedPause)
		f.options.Logger.Debug("cannot write a policy's status", "policy", resource.Name, "error", err)
	}
	return quiet
}

func nextStatus(resource *policyResource, seen *billetv1.PolicyStatus) (next multiclusterv1.PolicyStatus, newReason, newFigures bool) {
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
		Type: readyCondition, Status: metav1.ConditionFalse, Reason: seen.GetReason(), Message: seen.GetMessage(),
		ObservedGeneration: resource.Generation,
	}
	// A drain is as intended. Were it not Ready, the Helm or Flux release that made it would time out and undo it.
	if seen.GetReady() || seen.GetReason() == reasonDrained {
		ready.Status = metav1.ConditionTrue
	}
	was := meta.FindStatusCondition(last.Conditions, readyCondition)
	newReason = was == nil || was.Reason != ready.Reason || was.Status != ready.Status || was.ObservedGeneration != ready.ObservedGeneration
	meta.SetStatusCondition(&next.Conditions, ready)
	// A fault's text can differ on every try, so for a cluster that is not Ready it is no cause to write.
	newFigures = !ptr.Equal(last.Available, next.Available) || last.RoundTrip != next.RoundTrip ||
		!last.CertificateExpiry.Equal(next.CertificateExpiry) || seen.GetReady() && was != nil && was.Message != ready.Message
	newVerdict, newWords := setAgreement(&next, seen.GetComparison())
	return next, newReason || newVerdict, newFigures || newWords
}

// steadyRoundTrip keeps the figure shown until it is well out, so that jitter causes no writes.
func steadyRoundTrip(shown string, now time.Duration) string {
	if last, err := time.ParseDuration(shown); err == nil && (last-now).Abs() <= max(5*time.Millisecond, last/5) {
		return shown
	}
	return fmt.Sprintf("%dms", now.Round(time.Millisecond).Milliseconds())
}

// writeStatus returns what the API server kept, which lacks the fields that its CRD does not know.
func (f *Federation) writeStatus(
	ctx context.Context, resource *policyResource, status multiclusterv1.PolicyStatus,
) (multiclusterv1.PolicyStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, figuresEvery)
	defer cancel()
	value, err := json.Marshal(status)
	if err != nil {
		return status, err
	}
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, value)
	written, err := f.client.Resource(peers.PolicyResource).Namespace(resource.Namespace).
		Patch(ctx, resource.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: "billet-allocator"}, "status")
	if err != nil {
		return status, err
	}
	var stored policyResource
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(written.Object, &stored)
	return stored.Status, err
}
