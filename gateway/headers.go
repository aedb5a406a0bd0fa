package gateway

import (
	"context"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Some gRPC clients fail a call whose headers pass 8 KiB, which would lose them their server.
const (
	maxAttemptsShown   = 16
	maxWarningsShown   = 4
	maxPassedOverShown = 4
)

// describeOutcome puts in headers what the Agones reply has no field for.
func describeOutcome(ctx context.Context, reply *billetv1.AllocateResponse, err error) {
	headers := metadata.MD{}
	attempts := reply.GetAttempts()
	if err != nil {
		attempts = billetv1.FailureOf(err).GetAttempts()
	}
	if len(attempts) > 0 {
		var shown []string
		for _, attempt := range attempts[max(0, len(attempts)-maxAttemptsShown):] {
			shown = append(shown, headerText(attempt.GetCluster(), ",=")+"="+attempt.GetOutcome().String())
		}
		headers.Set("billet-attempts", strings.Join(shown, ","))
	}
	// Setting headers fails only when the call has already ended.
	if err != nil {
		_ = grpc.SetTrailer(ctx, headers) // gRPC clients never retry a call that has sent headers
		return
	}
	if reply.GetCluster() != "" {
		headers.Set("billet-cluster", headerText(reply.GetCluster(), ""))
	}
	if reply.GetReplayed() {
		headers.Set("billet-replayed", "true")
	}
	for _, warning := range reply.GetWarnings()[:min(len(reply.GetWarnings()), maxWarningsShown)] {
		headers.Append("billet-warning", headerText(warning, ""))
	}
	for _, passed := range reply.GetPassedOver()[:min(len(reply.GetPassedOver()), maxPassedOverShown)] {
		headers.Append("billet-passed-over", headerText(passed.GetCluster(), ",=")+"="+headerText(passed.GetReason(), ","))
	}
	_ = grpc.SetHeader(ctx, headers)
	trace.SpanFromContext(ctx).SetAttributes(
		attribute.String("billet.cluster", reply.GetCluster()),
		attribute.String("billet.game_server", reply.GetServer().GetGameServerName()),
	)
}

// headerText percent-encodes the separators, and whatever a header cannot hold.
func headerText(text, separators string) string {
	const most = 256
	var out strings.Builder
	for _, b := range []byte(strings.TrimSpace(text)) {
		switch {
		case out.Len() >= most:
			return out.String() + "..."
		case b < ' ' || b > '~' || b == '%' || strings.IndexByte(separators, b) >= 0:
			fmt.Fprintf(&out, "%%%02X", b)
		default:
			out.WriteByte(b)
		}
	}
	return out.String()
}
