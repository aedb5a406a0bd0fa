package gateway

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/logging"
)

// BenchmarkLogLine is all of a line's cost but for its plan, which federation's BenchmarkLogPlan measures.
// With -cpu 1 it includes the queue's writes to a file.
func BenchmarkLogLine(b *testing.B) {
	file, err := os.Create(filepath.Join(b.TempDir(), "log"))
	require.NoError(b, err)
	defer file.Close()
	queue := logging.NewQueue(file)
	g := &Gateway{options: Options{AllocationLog: queue.Bulk()}}
	ctx := trace.ContextWithSpanContext(b.Context(), trace.NewSpanContext(trace.SpanContextConfig{TraceID: [16]byte{1}, SpanID: [8]byte{1}}))
	request := &billetv1.AllocateRequest{Key: "match-8f3a-41c7-9d02", Allocation: &allocation.AllocationRequest{Namespace: "games"}}
	reply := &billetv1.AllocateResponse{
		Cluster: "region-1", Server: &allocation.AllocationResponse{GameServerName: "arena-x7k2p-9qd4m"},
		Attempts: []*billetv1.Attempt{{Cluster: "region-1", Outcome: billetv1.Outcome_ALLOCATED, Took: durationpb.New(7 * time.Millisecond)}},
	}
	b.ReportAllocs()
	for b.Loop() {
		_, write := g.beginLine(ctx, origin{allocationlog.Billet, "lobby"}, request, time.Now())
		write(reply, nil)
	}
	queue.Flush(time.Minute)
	b.ReportMetric(float64(queue.Dropped())/float64(b.N), "dropped/op")
}
