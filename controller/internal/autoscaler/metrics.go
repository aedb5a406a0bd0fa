package autoscaler

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"sigs.k8s.io/controller-runtime/pkg/client"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sizing"
)

type gauges struct {
	current, desired, able, limited, limits, size, spare metric.Int64ObservableGauge
	rate, startTime                                      metric.Float64ObservableGauge
}

// reportMetrics reads the cache at each scrape until ctx ends, so a deleted autoscaler's series vanish.
func reportMetrics(ctx context.Context, cache client.Reader) error {
	meter := otel.Meter("github.com/billet-project/billet/controller")
	var all []metric.Observable
	var failed error
	declare := func(name, help string) metric.Int64ObservableGauge {
		instrument, err := meter.Int64ObservableGauge(name, metric.WithDescription(help))
		all, failed = append(all, instrument), errors.Join(failed, err)
		return instrument
	}
	declareFloat := func(name, help string) metric.Float64ObservableGauge {
		instrument, err := meter.Float64ObservableGauge(name, metric.WithDescription(help))
		all, failed = append(all, instrument), errors.Join(failed, err)
		return instrument
	}
	g := gauges{
		current: declare("agones_fleet_autoscalers_current_replicas_count", "Replicas that the autoscaler's Fleet has"),
		desired: declare("agones_fleet_autoscalers_desired_replicas_count", "Replicas that the autoscaler asks for"),
		able:    declare("agones_fleet_autoscalers_able_to_scale", "1 unless the Fleet is missing or the policy fails"),
		limited: declare("agones_fleet_autoscalers_limited", "1 while a minimum or maximum decides the replicas"),
		limits:  declare("agones_fleet_autoscalers_buffer_limits", "Least and most replicas of a Buffer policy"),
		size:    declare("agones_fleet_autoscalers_buffer_size", "Spare servers of a Buffer policy, as a count or percentage"),

		spare:     declare("billet_autoscaler_spare_servers", "Spare servers that a Demand policy wants, whatever its bounds allow"),
		rate:      declareFloat("billet_autoscaler_demand_per_second", "Requests a second that a Demand policy sizes for"),
		startTime: declareFloat("billet_autoscaler_start_time_seconds", "The measured start time that a Demand policy goes by"),
	}
	registration, err := meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		var list autoscalingv1.FleetAutoscalerList
		err := cache.List(ctx, &list, client.UnsafeDisableDeepCopy)
		for i := range list.Items {
			g.observe(observer, &list.Items[i])
		}
		return err
	}, all...)
	if err := errors.Join(failed, err); err != nil {
		return fmt.Errorf("declaring the autoscaler's metrics: %w", err)
	}
	<-ctx.Done()
	return registration.Unregister()
}

func inForce(scaler *autoscalingv1.FleetAutoscaler) autoscalingv1.BasicPolicy {
	return sizing.InForce(&scaler.Spec.Policy, scaler.Status.LastAppliedPolicy)
}

func (g gauges) observe(observer metric.Observer, scaler *autoscalingv1.FleetAutoscaler) {
	labels := metric.WithAttributes(
		attribute.String("name", scaler.Name),
		attribute.String("fleet_name", scaler.Spec.FleetName),
		attribute.String("namespace", scaler.Namespace))
	ofType := func(name string) metric.ObserveOption { return metric.WithAttributes(attribute.String("type", name)) }
	bit := map[bool]int64{true: 1}

	observer.ObserveInt64(g.current, int64(scaler.Status.CurrentReplicas), labels)
	observer.ObserveInt64(g.desired, int64(scaler.Status.DesiredReplicas), labels)
	observer.ObserveInt64(g.able, bit[scaler.Status.AbleToScale], labels)
	observer.ObserveInt64(g.limited, bit[scaler.Status.ScalingLimited], labels)

	// An autoscaler that fails keeps its last figures, which no longer size the Fleet.
	if demand := scaler.Status.Demand; demand != nil && scaler.Status.AbleToScale {
		observer.ObserveInt64(g.spare, int64(demand.Spare), labels)
		observer.ObserveFloat64(g.rate, sizing.RateOf(demand), labels)
		if demand.StartTime != nil {
			observer.ObserveFloat64(g.startTime, demand.StartTime.Seconds(), labels)
		}
	}
	policy := inForce(scaler)
	buffer := policy.Buffer
	if policy.Type != autoscalingv1.PolicyBuffer || buffer == nil {
		return
	}
	observer.ObserveInt64(g.limits, int64(buffer.MinReplicas), labels, ofType("min"))
	observer.ObserveInt64(g.limits, int64(buffer.MaxReplicas), labels, ofType("max"))
	if size, err := sizing.ParseBufferSize(buffer.BufferSize); err == nil && size.Percent {
		observer.ObserveInt64(g.size, size.Value, labels, ofType("percentage"))
	} else if err == nil {
		observer.ObserveInt64(g.size, size.Value, labels, ofType("count"))
	}
}
