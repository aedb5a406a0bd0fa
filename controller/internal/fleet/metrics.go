package fleet

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/internal/release"
)

// reportMetrics reads them from the cache at each scrape, until ctx ends.
func (f *fleets) reportMetrics(ctx context.Context) error {
	meter := otel.Meter("billet/controller")
	failing, failingErr := meter.Int64ObservableGauge("billet_fleet_matches_failing",
		metric.WithDescription("1 while a Fleet's matches keep crashing."))
	phase, phaseErr := meter.Int64ObservableGauge("billet_rollout_phase", metric.WithDescription("1 for the phase that a release is in."))
	share, shareErr := meter.Float64ObservableGauge("billet_rollout_share", metric.WithDescription("A release's part of new matches."))
	of := func(namespace, fleet string) metric.MeasurementOption {
		return metric.WithAttributes(attribute.String("fleet_name", fleet), attribute.String("namespace", namespace))
	}
	scrapes, err := meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second) // a cache still filling must not hang the scrape
		defer cancel()
		var fleets agonesv1.FleetList
		listErr := f.List(ctx, &fleets, client.UnsafeDisableDeepCopy)
		for i := range fleets.Items {
			var value int64
			if meta.IsStatusConditionTrue(fleets.Items[i].Status.Conditions, ctrlutil.MatchesFailingCondition) {
				value = 1
			}
			observer.ObserveInt64(failing, value, of(fleets.Items[i].Namespace, fleets.Items[i].Name))
		}
		rollouts, _, err := f.rollouts.in(ctx, f.Client, "")
		for _, rollout := range rollouts {
			if status, fleet := &rollout.Status, of(rollout.Namespace, rollout.Spec.FleetName); status.Phase != "" {
				observer.ObserveFloat64(share, release.Fraction(status.Share), fleet)
				observer.ObserveInt64(phase, 1, fleet,
					metric.WithAttributes(attribute.String("phase", string(status.Phase)), attribute.String("release", status.Release)))
			}
		}
		return errors.Join(listErr, err)
	}, failing, phase, share)
	if err = errors.Join(failingErr, phaseErr, shareErr, err); err != nil {
		return err
	}
	<-ctx.Done()
	return scrapes.Unregister()
}
