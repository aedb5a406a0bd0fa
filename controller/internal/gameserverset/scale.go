package gameserverset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/podspec"
)

const (
	reasonScaledDown    = "ScaledDown"
	reasonServerRefused = "ServerRefused"
	parallelWrites      = 16
)

// scaler creates and shuts down a set's servers.
type scaler struct {
	*sets
	creation metric.Float64Histogram
}

func newCreationHistogram() metric.Float64Histogram {
	histogram, _ := otel.Meter("billet/controller").Float64Histogram("agones_gameserver_creation_duration",
		metric.WithDescription("Seconds to create one batch of servers."),
		metric.WithExplicitBucketBoundaries(0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2, 3))
	return histogram
}

func (s scaler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	set, known, err := s.get(ctx, request.NamespacedName)
	if set == nil || set.DeletionTimestamp != nil {
		return reconcile.Result{}, err
	}
	return ctrlutil.Result(s.scale(ctx, set, known))
}

func (s scaler) scale(ctx context.Context, set *agonesv1.GameServerSet, known *memory) (time.Duration, error) {
	servers := s.servers.Of(set.UID)
	if !known.expectations.satisfiedBy(servers) {
		return arrivalPatience / 2, s.forgetLost(ctx, set, known)
	}
	p := decide(set, servers, s.servers.NodeLoad)
	switch {
	case p.empty() && p.starting == 0:
		return known.backoff.rest(time.Now()), nil
	case p.empty():
		return 0, nil
	case !known.audited.Load():
		return scalePace, s.audit(ctx, set, known, servers)
	case p.create > 0:
		return s.grow(ctx, set, known, p.create)
	}
	return 0, errors.Join(
		s.change(ctx, known, p.shutDown, func(server *agonesv1.GameServer) {
			server.Status.State = agonesv1.StateShutdown
			server.Status.Reason, server.Status.Message = reasonScaledDown, fmt.Sprintf("its set was scaled to %d", set.Spec.Replicas)
		}),
		s.change(ctx, known, p.overflow, func(server *agonesv1.GameServer) {
			server.Labels = labels.Merge(server.Labels, set.Spec.AllocationOverflow.Labels)
			server.Annotations = labels.Merge(server.Annotations, set.Spec.AllocationOverflow.Annotations)
		}),
	)
}

// change edits servers on condition that they are still as cached, so one allocated meanwhile is left alone.
func (s scaler) change(ctx context.Context, known *memory, servers []*agonesv1.GameServer, edit func(*agonesv1.GameServer)) error {
	var writes errgroup.Group
	writes.SetLimit(parallelWrites)
	for _, server := range servers[:min(len(servers), fullRound)] {
		writes.Go(func() error {
			changed := server.DeepCopy()
			edit(changed)
			err := s.Update(ctx, changed)
			if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				if !ctrlutil.Refused(err) {
					known.audited.Store(false) // the write may have happened
				}
				return fmt.Errorf("updating server %s: %w", server.Name, err)
			}
			known.expectations.awaitVersion(server.Name, ctrlutil.Version(server)+1)
			return nil
		})
	}
	return writes.Wait()
}

// grow creates one round of servers. The first goes alone, so a refusal costs one request.
func (s scaler) grow(ctx context.Context, set *agonesv1.GameServerSet, known *memory, wanted int) (time.Duration, error) {
	spec, err := podspec.ReadTemplate(serverTemplate(set), s.Platform)
	if err != nil {
		return 0, nil // the status says why, and only a change to the set can help
	}
	start := time.Now()
	count, wait := known.backoff.allow(wanted, start)
	if count == 0 {
		return wait, nil
	}
	if err = s.create(ctx, set, known, spec); err == nil {
		var writes errgroup.Group
		writes.SetLimit(parallelWrites)
		for range count - 1 {
			writes.Go(func() error { return s.create(ctx, set, known, spec) })
		}
		err = writes.Wait()
	}
	s.recordRound(ctx, count, time.Since(start), err)
	if err == nil {
		s.Log.Debug("created servers", "namespace", set.Namespace, "set", set.Name, "count", count)
		return arrivalPatience, nil
	}
	if ctx.Err() != nil {
		return 0, err
	}
	s.Log.Warn("could not create a server", "namespace", set.Namespace, "set", set.Name, "error", err)
	known.backoff.fail(ctrlutil.Cause{Reason: reasonServerRefused, Message: err.Error()}, false, time.Now())
	select {
	case s.refusals <- event.GenericEvent{Object: set}:
	case <-ctx.Done():
	}
	return scalePace, nil
}

func (s scaler) create(ctx context.Context, set *agonesv1.GameServerSet, known *memory, spec podspec.Spec) error {
	template := &set.Spec.Template
	owners := labels.Set{agonesv1.GameServerSetLabel: set.Name, agonesv1.FleetLabel: set.Labels[agonesv1.FleetLabel]}
	server := &agonesv1.GameServer{ObjectMeta: metav1.ObjectMeta{
		// Named here, so that it is expected before the watch can report it.
		Name:            ctrlutil.ChildName(set.Name),
		Namespace:       set.Namespace,
		OwnerReferences: ctrlutil.OwnedBy(set, ctrlutil.SetKind),
		Finalizers:      slices.Clone(template.Finalizers),
		Annotations:     maps.Clone(template.Annotations),
		Labels:          labels.Merge(template.Labels, owners),
	}}
	spec.Prepare(server)
	// Its Pod follows within moments, so the states before this one would be writes that say nothing.
	server.Status.State = agonesv1.StateStarting
	known.expectations.awaitArrival(server.Name, time.Now())
	err := s.Create(ctx, server)
	if err != nil {
		s.Platform.CancelPorts(server)
	}
	if ctrlutil.Refused(err) || apierrors.IsAlreadyExists(err) {
		known.expectations.drop(server.Name)
	}
	return err
}

// serverTemplate returns the template of a set's servers, whose scheduling the set's own overrides.
func serverTemplate(set *agonesv1.GameServerSet) *agonesv1.GameServerTemplate {
	template := set.Spec.Template
	if set.Spec.Scheduling != "" {
		template.Spec.Scheduling = set.Spec.Scheduling
	}
	return &template
}

func (s scaler) recordRound(ctx context.Context, count int, took time.Duration, err error) {
	outcome := "none"
	if err != nil {
		outcome = "error"
	}
	s.creation.Record(ctx, took.Seconds(), metric.WithAttributes(
		attribute.Int("name", count), attribute.String("type", outcome),
		attribute.String("fleet_name", "none"), attribute.String("namespace", "")))
}
