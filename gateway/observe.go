package gateway

import (
	"context"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	"github.com/billet-project/billet/internal/spelling"
)

const instrumentation = "billet/gateway"

// protocol is how a call arrived.
type protocol string

const (
	overGRPC       protocol = "grpc"
	overREST       protocol = "rest"
	overKubernetes protocol = "kubernetes"
)

// observe runs one call inside its caller's trace, and counts it. The headers are ctx's incoming metadata.
func (s session) observe(ctx context.Context, over protocol, method string, call func(context.Context) error) error {
	s.activity.begin()
	defer s.activity.end()
	if parent := metadata.ValueFromIncomingContext(ctx, "traceparent"); len(parent) > 0 {
		state := strings.Join(metadata.ValueFromIncomingContext(ctx, "tracestate"), ",")
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent[0], "tracestate": state})
	}
	ctx, span := otel.Tracer(instrumentation).Start(ctx, method, trace.WithSpanKind(trace.SpanKindServer))
	defer span.End()

	ctx, arrived := s.noteArrival(ctx, over, method)
	err := call(ctx)
	s.rememberUnread(ctx, arrived, err)

	s.metrics.recordCall(ctx, over, method, err)
	if span.IsRecording() {
		span.SetAttributes(attribute.String("billet.protocol", string(over)), attribute.String("billet.result", resultOf(err)))
		if err != nil {
			span.SetStatus(otelcodes.Error, statusOf(err).Message())
		}
	}
	if s.log.Enabled(ctx, slog.LevelDebug) {
		s.log.DebugContext(ctx, "call ended", "method", method, "protocol", over, "caller", spelling.Clip(s.caller.Name),
			"result", resultOf(err), "message", statusOf(err).Message())
	}
	return err
}
