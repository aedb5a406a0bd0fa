package autoscaler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/scaledown"
	"github.com/billet-project/billet/internal/sizing"
)

const (
	defaultIntervalSeconds = 30
	retryRefusedScale      = time.Second
)

type reconciler struct {
	client        client.Client
	calls         *calls
	activities    activities
	histories     histories
	event         func(object client.Object, kind, reason, message string)
	scalingEvents *rate.Limiter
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
		r.histories.forget(request.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	r.calls.forgetOutdated(scaler)

	now := time.Now()
	o, err := r.scale(ctx, scaler, now)
	r.recordScaling(scaler, o)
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
	if o.failure.Reason == reasonScaleRefused {
		o.Review = sizing.Earliest(o.Review, now.Add(retryRefusedScale))
	}
	return ctrl.Result{RequeueAfter: max(time.Until(sizing.Earliest(o.Review, now.Add(interval(scaler)))), time.Millisecond)}, nil
}

// outcome is what one evaluation found and did.
type outcome struct {
	sizing.Decision
	policy  sizing.Policy
	current int32
	// heldUp is the reason why the Fleet gets no server Ready, if it does not.
	heldUp  string
	scaled  bool
	failure sizing.NoResult
}

func failure(reason, format string, args ...any) error {
	return sizing.NoResult{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (r *reconciler) scale(ctx context.Context, scaler *autoscalingv1.FleetAutoscaler, now time.Time) (outcome, error) {
	fleet := &agonesv1.Fleet{}
	err := r.client.Get(ctx, types.NamespacedName{Namespace: scaler.Namespace, Name: scaler.Spec.FleetName}, fleet)
	if apierrors.IsNotFound(err) || err == nil && !fleet.DeletionTimestamp.IsZero() {
		return outcome{policy: sizing.Parse(&scaler.Spec.Policy, nil, now)},
			failure(reasonFleetNotFound, "spec.fleetName: this namespace has no Fleet %q; create it or correct the name", scaler.Spec.FleetName)
	} else if err != nil {
		return outcome{}, err
	}

	o := outcome{policy: sizing.Parse(&scaler.Spec.Policy, &fleet.Spec.Template.Spec, now), current: fleet.Status.Replicas}
	o.heldUp = heldUp(fleet)
	if err := r.yieldToOlder(ctx, scaler); err != nil {
		return o, err
	}
	history := r.histories.observe(scaler, fleet, r.activities.of(client.ObjectKeyFromObject(fleet)), now)
	o.Decision, err = o.policy.Decide(sizing.Inputs{
		History: history,
		Now:     now,
		Fleet:   fleet,
		Servers: func() ([]*agonesv1.GameServer, error) { return r.serversOf(ctx, fleet) },
		ScaleDownOrder: func(servers []*agonesv1.GameServer) ([]*agonesv1.GameServer, error) {
			return r.inScaleDownOrder(ctx, fleet, servers)
		},
		Answer: func(path string, webhook *autoscalingv1.Webhook) (sizing.Answer, time.Time, error) {
			return r.calls.askWebhook(r.running, scaler, fleet, path, webhook)
		},
		ModuleAnswer: func(path string, policy *autoscalingv1.Wasm) (sizing.Answer, time.Time, error) {
			return r.calls.askModule(r.running, scaler, fleet, path, policy)
		},
	})
	if o.Demand != nil {
		history.Keep(o.Demand.Needed)
	}
	if err != nil || o.Unchanged || fleet.Spec.Replicas != nil && *fleet.Spec.Replicas == o.Replicas {
		return o, err
	}

	if err := r.setReplicas(ctx, fleet, o.Replicas); err != nil {
		return o, failure(reasonScaleRefused, "setting the Fleet's replicas to %d: %v", o.Replicas, err)
	}
	o.scaled = true
	slog.InfoContext(ctx, "scaled Fleet", "namespace", fleet.Namespace, "fleet", fleet.Name, "replicas", o.Replicas, "policy", o.Applied)
	return o, nil
}

// yieldToOlder keeps two autoscalers from undoing each other's work as fast as they can react.
func (r *reconciler) yieldToOlder(ctx context.Context, scaler *autoscalingv1.FleetAutoscaler) error {
	scalers, err := r.scalersOf(ctx, scaler.Namespace, scaler.Spec.FleetName)
	if err != nil {
		return err
	}
	for i := range scalers {
		other := &scalers[i]
		older := cmp.Or(other.CreationTimestamp.Compare(scaler.CreationTimestamp.Time), cmp.Compare(other.Name, scaler.Name)) < 0
		if older && fleetScaledBy(other) != "" {
			return failure(reasonFleetTaken, "the older FleetAutoscaler %q scales this Fleet; delete one, or combine them in a Chain", other.Name)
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
// A policy sums these, not the Fleet's status, so that its totals agree with the servers that it may remove.
func (r *reconciler) serversOf(ctx context.Context, fleet *agonesv1.Fleet) ([]*agonesv1.GameServer, error) {
	var list agonesv1.GameServerList
	inFleet := client.MatchingLabels{agonesv1.FleetLabel: fleet.Name}
	err := r.client.List(ctx, &list, client.InNamespace(fleet.Namespace), inFleet, client.UnsafeDisableDeepCopy)
	var servers []*agonesv1.GameServer
	for i := range list.Items {
		if server := &list.Items[i]; server.DeletionTimestamp.IsZero() && !server.Status.State.Final() {
			servers = append(servers, server)
		}
	}
	return servers, err
}

func (r *reconciler) inScaleDownOrder(
	ctx context.Context, fleet *agonesv1.Fleet, servers []*agonesv1.GameServer,
) ([]*agonesv1.GameServer, error) {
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
