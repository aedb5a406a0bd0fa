package client

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/metadata"
)

// withTrace makes the allocator continue ctx's OpenTelemetry span, unless the caller has set the header itself.
func withTrace(ctx context.Context) context.Context {
	if own, _ := metadata.FromOutgoingContext(ctx); len(own["traceparent"]) > 0 {
		return ctx
	}
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	for name, value := range headers {
		ctx = metadata.AppendToOutgoingContext(ctx, name, value)
	}
	return ctx
}
