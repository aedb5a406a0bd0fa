package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/billet-project/billet/internal/version"
)

// flushTimeout is all that a dead collector can add to a process's exit.
const flushTimeout = 2 * time.Second

// Flush sends the spans that are still queued, and ends tracing.
func Flush() {
	if provider, on := otel.GetTracerProvider().(*sdktrace.TracerProvider); on {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}
}

// setupTraces leaves the no-op provider in place unless an exporter is asked for.
// The SDK reads the other variables itself: headers, certificates, sampler and batch sizes.
func setupTraces(service string) error {
	ctx := context.Background()
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return err
	}
	identity, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", version.String())),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil && !errors.Is(err, resource.ErrPartialResource) {
		return err
	}
	// The batcher drops spans when its queue is full, and never blocks a caller.
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(identity)))
	return nil
}

func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	endpoint := cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), setting("OTEL_EXPORTER_OTLP_ENDPOINT"))
	switch kind := setting("OTEL_TRACES_EXPORTER"); {
	case setting("OTEL_SDK_DISABLED") == "true", kind == "none", kind == "" && endpoint == "":
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q; use otlp or none", kind)
	}
	// The SDK would take collector:4317 for a scheme, and send nowhere in silence.
	if parsed, err := url.Parse(endpoint); endpoint != "" && (err != nil || parsed.Host == "" && parsed.Scheme != "unix") {
		return nil, errors.New("the OTEL_EXPORTER_OTLP_ENDPOINT or its TRACES form is not a URL; write it like http://collector:4318")
	}
	switch protocol := cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), setting("OTEL_EXPORTER_OTLP_PROTOCOL")); {
	case protocol == "grpc", protocol == "" && strings.HasSuffix(strings.TrimSuffix(endpoint, "/"), ":4317"):
		return otlptracegrpc.New(ctx)
	case protocol == "http/protobuf", protocol == "":
		return otlptracehttp.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; use grpc or http/protobuf", protocol)
	}
}

func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
