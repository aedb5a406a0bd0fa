package demand

import (
	"context"
	"errors"
	"maps"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"k8s.io/apimachinery/pkg/types"
)

// reportMetrics gives every Fleet its series from the start, so that the first request shows as a rise.
func (t *Tally) reportMetrics() (stop func() error, failed error) {
	meter := otel.Meter("github.com/billet-project/billet/federation")
	counter := func(name, description string) metric.Int64ObservableCounter {
		c, err := meter.Int64ObservableCounter(name, metric.WithDescription(description))
		failed = errors.Join(failed, err)
		return c
	}
	var (
		wanted  = counter("billet_fleet_requests_wanted_total", "Requests from any region that wanted this Fleet, and have had their answer.")
		served  = counter("billet_fleet_requests_served_total", "Requests that wanted this Fleet, and got one of its servers.")
		spilled = counter("billet_fleet_requests_spilled_total", "Requests that wanted this Fleet, and got another's server.")
		missed  = counter("billet_fleet_requests_missed_total", "Requests that wanted this Fleet, and got no server.")
	)
	waiting, err := meter.Int64ObservableGauge("billet_fleet_requests_waiting",
		metric.WithDescription("Requests from any region that wait for this Fleet."))
	if failed = errors.Join(failed, err); failed != nil {
		return nil, failed
	}
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		t.mu.Lock()
		totals, waiters := maps.Clone(t.counts), t.countWaiting()
		t.mu.Unlock()
		for namespace, n := range t.Fleets.all() {
			for fleet := range n.fleets {
				name := types.NamespacedName{Namespace: namespace, Name: fleet}
				labels := metric.WithAttributes(attribute.String("namespace", namespace), attribute.String("fleet_name", fleet))
				c := totals[name]
				o.ObserveInt64(wanted, c.served+c.spilled+c.missed, labels)
				o.ObserveInt64(served, c.served, labels)
				o.ObserveInt64(spilled, c.spilled, labels)
				o.ObserveInt64(missed, c.missed, labels)
				o.ObserveInt64(waiting, int64(waiters[name]), labels)
			}
		}
		return nil
	}, wanted, served, spilled, missed, waiting)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
