// Package observability_test checks traces, logs and metrics on two running regions.
package observability_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const spanQueue = 256

// world is an entry region with a controller, and a remote one with two replicas.
type world struct {
	*sandbox.Federation
	entry, remote *sandbox.Region
	collector     *collector
}

// The steps share the regions, and the later ones read what the earlier ones caused.
func TestObservability(t *testing.T) {
	w := &world{collector: startCollector(t)}
	env := []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + w.collector.addr, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_BSP_SCHEDULE_DELAY=50",
		"OTEL_BSP_MAX_QUEUE_SIZE=" + strconv.Itoa(spanQueue), "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=64",
		// An export that hangs outlasts the test, so whatever waits for one fails it.
		"OTEL_BSP_EXPORT_TIMEOUT=3600000", "OTEL_EXPORTER_OTLP_TIMEOUT=3600000",
	}
	w.Federation = sandboxtest.Federation(t,
		sandbox.RegionOptions{Name: "eu", Priority: 1, Servers: 2, Simulated: true, AllocatorEnv: append(env, "OTEL_SERVICE_NAME=eu")},
		sandbox.RegionOptions{Name: "us", Priority: 2, Allocators: 2, NoController: true, AllocatorEnv: append(env, "OTEL_SERVICE_NAME=us")})
	w.entry, w.remote = w.Region("eu"), w.Region("us")
	require.NoError(t, w.remote.Seed(t.Context(), sandbox.Namespace, 24, nil))
	require.NoError(t, w.entry.Apply(t.Context(), []byte(scaledFleet)))

	t.Run("a trace crosses from either replica to the owner", w.traceCrossesReplicas)
	t.Run("healthy requests log one line each", w.healthyRequestsLogOneLine)
	t.Run("one trace runs through each attempt to the remote write", w.traceRunsThroughFailover)
	t.Run("Agones's metrics are served", w.agonesMetricsAreServed)
	t.Run("a match that crashes is counted", w.crashIsCounted)
	t.Run("the dashboard and alerts query live metrics", w.queriesNameLiveMetrics)
	t.Run("the manual lists Billet's metrics", w.manualListsMetrics)
	t.Run("a dead collector fails and blocks nothing", w.deadCollectorCostsNothing)
}

func (w *world) dial(t *testing.T, allocator *sandbox.Service) billetv1.AllocatorClient {
	return billetv1.NewAllocatorClient(sandboxtest.Dial(t, w.Federation, allocator.Addr))
}

// allocateHere takes a server from the allocator's own cluster.
func allocateHere(ctx context.Context, t *testing.T, allocator billetv1.AllocatorClient) {
	request := sandbox.Request()
	request.MultiClusterSetting = nil
	_, err := allocator.Allocate(ctx, &billetv1.AllocateRequest{Allocation: request})
	require.NoError(t, err)
}
