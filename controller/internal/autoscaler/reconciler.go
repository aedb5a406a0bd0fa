package autoscaler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/scaledown"
)

const (
	defaultIntervalSeconds = 30
	retryRefusedScale      = time.Second
)

type reconciler struct {
	client client.Client
	calls  calls
	// running ends when the controller does. Webhook calls outlive a reconcile, but not that.
	running context.Context
}

func interval(scaler *autoscalingv1.FleetAutoscaler) time.Duration {
	return time.Duration(cmp.Or(max(scaler.Spec.Sync.FixedInterval.Seconds, 0), defaultIntervalSeconds)) * time.Second
}

// Reconcile evaluates one autoscaler, scales its Fleet and reports.
func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	scaler := &autoscalingv1.FleetAutoscaler{}
	if err := r.client.Get(ctx, request.NamespacedName, scaler); err != nil || !scaler.DeletionTimestamp.IsZero() {
		r.calls.forget(request.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	now := time.Now()
	o, err := r.scale(ctx, scaler, now)
	switch {
	case errors.Is(err, errAwaitingAnswer):
		// The answer queues the autoscaler again.
	case err != nil && !errors.As(err, &o.failure):
		return ctrl.Result{}, err
	default:
		if err := r.report(ctx, scaler, o, now); err != nil {
			return ctrl.Result{}, err
		}
	}
	if o.failure.reason == reasonScaleRefused {
		o.review = earliest(o.review, now.Add(retryRefusedScale))
	}
	return ctrl.Result{RequeueAfter: max(time.Until(earliest(o.review, now.Add(interval(scaler)))), time.Millisecond)}, nil
}

// outcome is what one evaluation found and did.
type outcome struct {
	decision
	steps   []step
	current int32
	scaled  bool
	failure noResult
}

func (r *reconciler) scale(ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, now time.Time) (outcome, error) {
	fleet := &agonesv1.Fleet{}
	err := r.client.Get(ctx, types.NamespacedName{Namespace: scaler.Namespace, Name: scaler.Spec.FleetName}, fleet)
	if apierrors.IsNotFound(err) || err == nil && !fleet.DeletionTimestamp.IsZero() {
		return outcome{steps: steps(&scaler.Spec.Policy, nil, now)},
			noResult{reasonFleetNotFound, fmt.Sprintf("spec.fleetName: this namespace has no Fleet %q; create it or correct the name", scaler.Spec.FleetName)}
	} else if err != nil {
		return outcome{}, err
	}

	o := outcome{steps: steps(&scaler.Spec.Policy, &fleet.Spec.Template.Spec, now), current: fleet.Status.Replicas}
	if err := r.yieldToElder(ctx, scaler); err != nil {
		return o, err
	}
	o.decision, err = decide(o.steps, scaler.Spec.Policy.Type == autoscalingv1.PolicyChain, world{
		now:     now,
		fleet:   fleet,
		servers: func() ([]*agonesv1.GameServer, error) { return r.serversOf(ctx, fleet) },
		order: func(servers []*agonesv1.GameServer) ([]*agonesv1.GameServer, error) {
			return r.inScaleDownOrder(ctx, fleet, servers)
		},
		ask: func(path string, webhook *autoscalingv1.Webhook) (answer, time.Time, error) {
			return r.calls.ask(r.running, scaler, fleet, path, webhook)
		},
	})
	if err != nil || fleet.Spec.Replicas != nil && *fleet.Spec.Replicas == o.replicas {
		return o, err
	}

	// No resourceVersion: a busy Fleet's status changes all the time, and each change brings a new evaluation.
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"replicas":%d}}`, fleet.UID, o.replicas)
	if err := r.client.Patch(ctx, fleet, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return o, noResult{reasonScaleRefused, fmt.Sprintf("setting the Fleet's replicas to %d: %v", o.replicas, err)}
	}
	o.scaled = true
	slog.InfoContext(ctx, "scaled Fleet", "namespace", fleet.Namespace, "fleet", fleet.Name, "replicas", o.replicas, "policy", o.applied)
	return o, nil
}

// yieldToElder keeps two autoscalers from undoing each other's work as fast as they can react.
func (r *reconciler) yieldToElder(ctx context.Context, scaler *autoscalingv1.FleetAutoscaler) error {
	scalers, err := r.scalersOf(ctx, scaler.Namespace, scaler.Spec.FleetName)
	if err != nil {
		return err
	}
	for i := range scalers {
		other := &scalers[i]
		elder := cmp.Or(other.CreationTimestamp.Compare(scaler.CreationTimestamp.Time), cmp.Compare(other.Name, scaler.Name)) < 0
		if elder && fleetScaledBy(other) != "" {
			return noResult{reasonFleetTaken, fmt.Sprintf("the older FleetAutoscaler %q scales this Fleet; delete one, or combine them in a Chain", other.Name)}
		}
	}
	return nil
}

// scalersOf returns the cache's own objects, which must not be changed.
func (r *reconciler) scalersOf(ctx context.Context, namespace, fleet string) ([]autoscalingv1.FleetAutoscaler, error) {
	var list autoscalingv1.FleetAutoscalerList
	err := r.client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(list.Items, func(s autoscalingv1.FleetAutoscaler) bool { return s.Spec.FleetName != fleet }), err
}

// serversOf returns the cache's own objects for the Fleet's servers that are in service or on their way.
// Counting these, not the Fleet's status, keeps the totals and the servers to give up from disagreeing.
func (r *reconciler) serversOf(ctx context.Context, fleet *agonesv1.Fleet) ([]*agonesv1.GameServer, error) {
	var list agonesv1.GameServerList
	err := r.client.List(ctx, &list, client.InNamespace(fleet.Namespace), client.MatchingLabels{agonesv1.FleetLabel: fleet.Name}, client.UnsafeDisableDeepCopy)
	var servers []*agonesv1.GameServer
	for i := range list.Items {
		if server := &list.Items[i]; server.DeletionTimestamp.IsZero() && !server.Status.State.Final() {
			servers = append(servers, server)
		}
	}
	return servers, err
}

func (r *reconciler) inScaleDownOrder(ctx context.Context, fleet *agonesv1.Fleet, servers []*agonesv1.GameServer) ([]*agonesv1.GameServer, error) {
	var all agonesv1.GameServerList
	if err := r.client.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	load := scaledown.NodeLoad{}
	for i := range all.Items {
		load.Add(&all.Items[i])
	}
	return scaledown.Order(servers, fleet.Spec.Scheduling, fleet.Spec.Priorities, load), nil
}
