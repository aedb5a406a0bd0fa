package gateway_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/keys"
)

func loggingTo(log *logBuffer) func(*testGateway) {
	return func(g *testGateway) { g.options.AllocationLog = log }
}

func linesOf(t *testing.T, log *logBuffer) (lines []allocationlog.Line) {
	for text := range strings.Lines(log.String()) {
		var line allocationlog.Line
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		lines = append(lines, line)
	}
	return lines
}

func TestEachAllocationLogsOneLine(t *testing.T) {
	each(t, []transport{nativeGRPC, http1}, func(t *testing.T, way transport) {
		const traceID = "0af7651916cd43dd8448eb211c80319c"
		var log logBuffer
		g := open(t, way, loggingTo(&log))
		g.back.onAllocate = func(ctx context.Context, _ *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
			allocationlog.PlanOf(ctx).Set([]allocationlog.Placement{{Place: 1, Cluster: "us", Reason: "first"}}, 0)
			reply := allocated()
			reply.PassedOver = []*billetv1.PassedOver{{Cluster: "u=s", Reason: "full, \nsorry"}}
			reply.Warnings = []string{"no such counter", "about match-secret"}
			return reply, nil
		}
		_, headers, err := g.matchmaker().allocate(t.Context(), anyServer(),
			"idempotency-key", "match-secret", "traceparent", "00-"+traceID+"-b7ad6b7169203331-01")
		require.NoError(t, err)
		require.Equal(t, []string{"u%3Ds=full%2C %0Asorry"}, headers.Get("billet-passed-over"))

		lines := linesOf(t, &log)
		require.Len(t, lines, 1)
		require.Equal(t, allocationlog.Line{
			Started: lines[0].Started, DurationMS: lines[0].DurationMS, SpanID: lines[0].SpanID, TraceID: traceID,
			API: allocationlog.Agones, Caller: "lobby", Namespace: "games", KeyDigest: keys.Digest("games", "match-secret").String(),
			Result: "OK", Cluster: "eu", Server: "arena-1", Plan: []allocationlog.Placement{{Place: 1, Cluster: "us", Reason: "first"}},
			PassedOver: []allocationlog.PassedOver{{Cluster: "u=s", Reason: "full, \nsorry"}},
			Attempts:   []allocationlog.Attempt{{Cluster: "us", Outcome: "FULL"}, {Cluster: "eu", Outcome: "ALLOCATED"}},
			Warnings:   []string{"no such counter", "withheld, since it quotes the request"},
		}, lines[0])
	})
}

func TestFailuresAreLoggedWithoutTheKey(t *testing.T) {
	var log logBuffer
	lobby := open(t, http1, loggingTo(&log), failing(codes.Unavailable, &billetv1.Failure{
		Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE, MayHaveAllocated: true, Attempts: allocated().GetAttempts()[:1],
	})).matchmaker()
	lobby.post("/v1/allocate", `{"key":" §1 ","allocation":{"namespace":" Games"}}`)
	lobby.post("/v1/allocate", `{"key":"§1","allocation":{"namespace":"games"}}`, "Idempotency-Key", "§2")
	lobby.post("/v1/allocate", `{"key":"§\u0007","allocation":{"namespace":"games"}}`)
	lobby.post("/v1/allocate", `{"allocation":{"namespace":"x\"}\n{\"msg\":\"allocation\""}}`)
	lobby.post("/v1/explain", `{"allocation":{"namespace":"games"}}`)

	lines := linesOf(t, &log)
	require.Len(t, lines, 4)
	require.Equal(t, keys.Digest("games", "§1").String(), lines[0].KeyDigest)
	require.Equal(t, []any{allocationlog.Billet, "CLUSTERS_UNAVAILABLE", "as the back end says", true, 1},
		[]any{lines[0].API, lines[0].Result, lines[0].Error, lines[0].MayHaveAllocated, len(lines[0].Attempts)})
	for _, refused := range lines[1:] {
		require.Equal(t, "INVALID_REQUEST", refused.Result)
		require.NotContains(t, refused.Error, "§")
		require.NotContains(t, refused.Error+refused.Namespace, "{")
	}
}
