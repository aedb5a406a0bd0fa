package gameserverset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/internal/ending"
)

const (
	reasonScaledDown    = ending.ScaledDown
	reasonNodeLeaving   = ending.NodeLeaving
	reasonServerRefused = "ServerRefused"
	// roundTime is how long a round may go on starting writes, before its worker goes to the next set.
	roundTime = 5 * time.Second
	// restoreGrace is how long no set is scaled down after etcd is restored. A server that is Ready in the backup may have
	// players by now. Its sidecar then writes Allocated again, but its tries are up to 30 s apart, and the first few may fail.
	restoreGrace = 2 * time.Minute
)

// scaler creates and shuts down a set's servers.
type scaler struct {
	*sets
	creation metric.Float64Histogram
	writes   *ctrlutil.Slots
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
	known.pursued.Store(set.Spec.Replicas)
	d, err := s.readDrain(ctx, set, servers)
	if err != nil {
		return 0, err
	}
	d.replacements = known.replacements.read()
	p := decide(set, servers, s.servers.NodeLoad, d)
	known.replacements.reset(p.replacements)
	if len(p.shutDown)+len(p.overflow) == 0 {
		s.noteRefusal(ctx, set, known, nil)
	}
	switch {
	case p.empty() && p.starting == 0:
		return known.backoff.rest(time.Now()), nil
	case p.empty():
		return 0, nil
	case !known.audited.Load():
		return scalePace, s.audit(ctx, set, known, servers)
	}
	// A round that is cut short before its first write causes no event.
	recheck := roundTime
	if p.create > 0 {
		// A busy set grows at every turn, and must still shut down the servers that it has replaced.
		if recheck, err = s.grow(ctx, set, known, p.create); err != nil || len(p.shutDown) == 0 {
			return recheck, err
		}
		recheck = min(cmp.Or(recheck, roundTime), roundTime)
	}
	if len(p.shutDown) > 0 {
		restored, err := s.Restored(ctx)
		if err != nil {
			return 0, err
		}
		if wait := time.Until(restored.Add(restoreGrace)); wait > 0 {
			p.shutDown, recheck = nil, min(wait, recheck)
		}
	}
	err = errors.Join(
		s.change(ctx, set, known, p.shutDown, func(server *agonesv1.GameServer) {
			server.Status.State = agonesv1.StateShutdown
			server.Status.Reason, server.Status.Message = reasonScaledDown, fmt.Sprintf("its set was scaled to %d", set.Spec.Replicas)
			if d.onLeavingNode[server.Name] {
				server.Status.Reason, server.Status.Message = reasonNodeLeaving, fmt.Sprintf("Node %s is leaving", server.Status.NodeName)
			}
		}),
		s.change(ctx, set, known, p.overflow, func(server *agonesv1.GameServer) {
			server.Labels = labels.Merge(server.Labels, set.Spec.AllocationOverflow.Labels)
			server.Annotations = labels.Merge(server.Annotations, set.Spec.AllocationOverflow.Annotations)
		}),
	)
	s.noteRefusal(ctx, set, known, err)
	return recheck, err
}

// round makes up to count writes, taking turns with other sets, and returns how many it started.
func (s scaler) round(ctx context.Context, set *agonesv1.GameServerSet, count int, write func(i int) error) (int, error) {
	starting, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	var writes errgroup.Group
	var started atomic.Int64
	writes.SetLimit(setWrites)
	for i := range count {
		writes.Go(func() error {
			if !s.writes.Acquire(starting, client.ObjectKeyFromObject(set)) {
				return nil
			}
			defer s.writes.Release()
			started.Add(1)
			return write(i)
		})
	}
	err := writes.Wait()
	return int(started.Load()), err
}

// change edits servers on condition that they are still as cached, so one allocated meanwhile is left alone.
func (s scaler) change(
	ctx context.Context, set *agonesv1.GameServerSet, known *memory, servers []*agonesv1.GameServer, edit func(*agonesv1.GameServer),
) error {
	failures := make([]error, min(len(servers), fullRound))
	_, _ = s.round(ctx, set, len(failures), func(i int) error {
		server, changed := servers[i], servers[i].DeepCopy()
		edit(changed)
		err := s.Update(ctx, changed)
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			if !ctrlutil.Refused(err) {
				known.audited.Store(false) // the write may have happened
			}
			failures[i] = fmt.Errorf("updating server %s: %w", server.Name, err)
			return nil
		}
		known.expectations.awaitVersion(server.Name, ctrlutil.Version(server)+1)
		return nil
	})
	return cmp.Or(failures...) // the first in order, so that the status names the same server after every try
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
	create := func(int) error { return s.create(ctx, set, known, spec) }
	made, err := s.round(ctx, set, 1, create)
	if made == 1 && err == nil {
		made, err = s.round(ctx, set, count-1, create)
		made++
	}
	s.recordRound(ctx, made, time.Since(start), err)
	if err == nil {
		s.Log.Debug("created servers", "namespace", set.Namespace, "set", set.Name, "count", made)
		return arrivalPatience, nil
	}
	if ctx.Err() != nil {
		return 0, err
	}
	s.Log.Warn("could not create a server", "namespace", set.Namespace, "set", set.Name, "error", err)
	known.backoff.fail(ctrlutil.Cause{Reason: reasonServerRefused, Message: err.Error()}, false, time.Now())
	s.wakeReporter(ctx, set)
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
	known.replacements.assign(server.Name)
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
