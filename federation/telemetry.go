package federation

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/internal/labelset"
)

const scope = "github.com/billet-project/billet/federation"

var tracer = otel.Tracer(scope)

// Labels come from policies, never from requests, so they are bounded.
type instruments struct {
	attempts  metric.Float64Histogram
	splitKeys metric.Int64Counter
}

func newInstruments() (instruments, error) {
	meter := otel.Meter(scope)
	attempts, attemptsErr := meter.Float64Histogram("billet_attempt_duration_seconds",
		metric.WithDescription("Attempts at a cluster, by outcome."),
		metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10))
	splitKeys, splitErr := meter.Int64Counter("billet_split_keys_total",
		metric.WithDescription("Retries that found their key holding a server in more than one cluster."))
	if splitErr == nil {
		splitKeys.Add(context.Background(), 0)
	}
	return instruments{attempts: attempts, splitKeys: splitKeys}, errors.Join(attemptsErr, splitErr)
}

var attemptLabels = labelset.Pair("cluster", "outcome")

func (m instruments) countAttempt(ctx context.Context, cluster string, outcome billetv1.Outcome, took time.Duration) {
	m.attempts.Record(ctx, took.Seconds(), attemptLabels(cluster, search.OutcomeName(outcome)))
}

func startAttemptSpan(ctx context.Context, cluster, endpoint string) (context.Context, func(search.Result)) {
	ctx, span := tracer.Start(ctx, "attempt", trace.WithSpanKind(trace.SpanKindClient))
	return ctx, func(result search.Result) {
		if span.IsRecording() {
			span.SetAttributes(attribute.String("billet.cluster", cluster), attribute.String("billet.endpoint", endpoint),
				attribute.String("billet.outcome", search.OutcomeName(result.Outcome)))
			if result.Outcome != billetv1.Outcome_ALLOCATED && result.Outcome != billetv1.Outcome_FULL {
				span.SetStatus(otelcodes.Error, result.Message)
			}
		}
		span.End()
	}
}

// reportGauges answers scrapes with the state of the moment, until ctx ends.
func (f *Federation) reportGauges(ctx context.Context) error {
	meter := otel.Meter(scope)
	var gauges []metric.Observable
	var problems []error
	gauge := func(name, description string) metric.Float64ObservableGauge {
		g, err := meter.Float64ObservableGauge(name, metric.WithDescription(description))
		gauges, problems = append(gauges, g), append(problems, err)
		return g
	}
	var (
		ready     = gauge("billet_policy_ready", "1 if the policy's cluster is usable; reason says why or why not.")
		share     = gauge("billet_policy_share", "The part of the traffic that the policy would get now.")
		available = gauge("billet_policy_available_servers", "Ready servers in the policy's cluster.")
		roundTrip = gauge("billet_policy_round_trip_seconds", "The time to the policy's cluster and back.")
		expiry    = gauge("billet_policy_certificate_expiry_timestamp_seconds",
			"When the first certificate on the policy's connection expires.")
		inFlight = gauge("billet_requests_in_flight", "Requests being served, not counting those that wait.")
		waiting  = gauge("billet_requests_waiting", "Requests waiting for a server.")
		queued   = gauge("billet_requests_queued", "Requests in flight that are queued for a busy cluster.")
		pending  = gauge("billet_take_backs_pending", "Attempts that their cluster has yet to take back.")
		keys     = gauge("billet_keys", "Keys remembered: those that peers hold, and those answered here in the last minutes.")
		streams  = gauge("billet_match_streams", "Streams of matches that this replica keeps open for its watchers, one for each cluster.")
		replicas = gauge("billet_replicas", "Allocator replicas that this one can see, itself included.")
	)
	if err := errors.Join(problems...); err != nil {
		return err
	}
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		o.ObserveFloat64(inFlight, float64(f.inFlight.Load()))
		o.ObserveFloat64(waiting, float64(f.waiters.Len()))
		o.ObserveFloat64(queued, float64(f.slots.Waiting()))
		o.ObserveFloat64(streams, float64(f.matches.Streams()))
		o.ObserveFloat64(replicas, float64(len(f.group.Names())))
		o.ObserveFloat64(keys, float64(f.directory.PeerKeys()), metric.WithAttributes(attribute.String("table", "peers")))
		o.ObserveFloat64(keys, float64(f.keyLocks.Len()+f.finder.recent.Len()), metric.WithAttributes(attribute.String("table", "recent")))
		takeBacks := 0
		for _, count := range f.takeBacks.Pending() {
			takeBacks += count
		}
		o.ObserveFloat64(pending, float64(takeBacks))
		tables, _ := f.directory.Tables()
		for namespace, table := range tables {
			for _, s := range describe(table) {
				labels := metric.WithAttributes(
					attribute.String("namespace", namespace), attribute.String("policy", s.GetPolicy()),
					attribute.String("cluster", s.GetCluster()))
				usable := 0.0
				if s.GetReady() {
					usable = 1
				}
				o.ObserveFloat64(ready, usable, labels, metric.WithAttributes(attribute.String("reason", s.GetReason())))
				o.ObserveFloat64(share, s.GetShare(), labels)
				if s.Available != nil {
					o.ObserveFloat64(available, float64(s.GetAvailable()), labels)
				}
				if s.GetRoundTrip() != nil {
					o.ObserveFloat64(roundTrip, s.GetRoundTrip().AsDuration().Seconds(), labels)
				}
				if s.GetCertificateExpiry() != nil {
					o.ObserveFloat64(expiry, float64(s.GetCertificateExpiry().GetSeconds()), labels)
				}
			}
		}
		return nil
	}, gauges...)
	if err != nil {
		return err
	}
	<-ctx.Done()
	return registration.Unregister()
}
