package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/otlptranslator"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
)

// Setup installs the global providers: metrics for ServeHealth, and traces if the OTEL_* variables ask for them.
// It returns log with trace ids added. Call it before anything is recorded, and Flush before the process exits.
func Setup(service string, log *slog.Logger) (*slog.Logger, error) {
	// A dead collector would otherwise log every batch.
	complaints := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		complaints.Do(func() { log.Warn("telemetry failed; serving is not affected", "error", err.Error()) })
	}))
	otel.SetTextMapPropagator(propagation.TraceContext{})
	if err := setupMetrics(); err != nil {
		return nil, fmt.Errorf("setting up metrics: %w", err)
	}
	if err := setupTraces(service); err != nil {
		return nil, fmt.Errorf("setting up traces: %w", err)
	}
	return slog.New(traceHandler{log.Handler()}), nil
}

// setupMetrics runs once, since Prometheus's default registry takes only one exporter.
var setupMetrics = sync.OnceValue(func() error {
	exporter, err := prometheus.New(
		prometheus.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithoutSuffixes),
		prometheus.WithoutScopeInfo(),
		prometheus.WithoutTargetInfo(),
	)
	if err != nil {
		return err
	}
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(
		sdkmetric.WithReader(exporter),
		sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter),
		// The default of 2,000 series would merge the fleets of a large cluster.
		sdkmetric.WithCardinalityLimit(50_000),
	))
	return measureKubernetesClient()
})

// traceHandler adds the trace of the context, when a line is logged with one.
type traceHandler struct{ slog.Handler }

func (h traceHandler) Handle(ctx context.Context, record slog.Record) error {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		record = record.Clone()
		record.AddAttrs(slog.String("trace_id", span.TraceID().String()), slog.String("span_id", span.SpanID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h traceHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return traceHandler{h.Handler.WithAttrs(attrs)}
}

func (h traceHandler) WithGroup(name string) slog.Handler {
	return traceHandler{h.Handler.WithGroup(name)}
}
