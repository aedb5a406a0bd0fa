package gateway

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"google.golang.org/genproto/googleapis/rpc/code"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/labelset"
)

// The states of a GameServerAllocation, which are also the values of the status label.
const (
	stateAllocated   = "Allocated"
	stateUnallocated = "UnAllocated"
)

const none = "none"

type metrics struct {
	allocationSeconds metric.Float64Histogram
	rpcs              metric.Int64Counter
	rpcMilliseconds   metric.Float64Histogram
	calls             metric.Int64Counter
	connections       metric.Int64UpDownCounter
	watches           metric.Int64UpDownCounter
	refusedHandshakes metric.Int64Counter
}

func newMetrics() (*metrics, error) {
	meter := otel.Meter(instrumentation)
	var m metrics
	var errs [7]error
	m.allocationSeconds, errs[0] = meter.Float64Histogram("agones_gameserver_allocations_duration_seconds",
		metric.WithDescription("How long allocation requests took."),
		metric.WithExplicitBucketBoundaries(0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2, 3))
	m.rpcs, errs[1] = meter.Int64Counter("agones_grpc_io_server_completed_rpcs",
		metric.WithDescription("Unary gRPC calls answered."))
	m.rpcMilliseconds, errs[2] = meter.Float64Histogram("agones_grpc_io_server_server_latency",
		metric.WithDescription("Milliseconds taken by unary gRPC calls."),
		metric.WithExplicitBucketBoundaries(1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000))
	m.calls, errs[3] = meter.Int64Counter("billet_gateway_calls_total",
		metric.WithDescription("Calls answered, by protocol, method and result."))
	m.connections, errs[4] = meter.Int64UpDownCounter("billet_gateway_connections",
		metric.WithDescription("Open client connections."))
	m.refusedHandshakes, errs[5] = meter.Int64Counter("billet_gateway_refused_handshakes_total",
		metric.WithDescription("Connections refused during the TLS handshake."))
	m.watches, errs[6] = meter.Int64UpDownCounter("billet_gateway_watches",
		metric.WithDescription("Open watches of matches, by kind: a caller's or a region's."))
	m.refusedHandshakes.Add(context.Background(), 0) // so that the first refusal shows as an increase
	return &m, errors.Join(errs[:]...)
}

func (m *metrics) recordAllocation(
	ctx context.Context, r *allocation.AllocationRequest, reply *billetv1.AllocateResponse, err error, took time.Duration,
) {
	state, fleet := "error", none
	switch reason := billetv1.FailureOf(err).GetReason(); {
	case err == nil:
		state = stateAllocated
		if server := reply.GetServer(); server.GetSource() == "local" {
			fleet = cmp.Or(server.GetMetadata().GetLabels()[agonesv1.FleetLabel], none)
		}
	case reason == billetv1.Failure_NO_SERVER:
		state = stateUnallocated
	case reason == billetv1.Failure_INVALID_REQUEST:
		state = none
	}
	scheduling := cmp.Or(allocation.AllocationRequest_SchedulingStrategy_name[int32(r.GetScheduling())], none)
	multiCluster := strconv.FormatBool(r.GetMultiClusterSetting().GetEnabled())
	m.allocationSeconds.Record(ctx, took.Seconds(), allocationLabels(allocationKind{fleet, multiCluster, scheduling, state}))
}

type allocationKind struct{ fleet, multiCluster, scheduling, state string }

var allocationLabels = labelset.Cached(func(kind allocationKind) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("cluster_name", none),
		attribute.String("fleet_name", kind.fleet),
		attribute.String("is_multicluster", kind.multiCluster),
		attribute.String("scheduling_strategy", kind.scheduling),
		attribute.String("status", kind.state),
	}
})

const methodLabel attribute.Key = "grpc_server_method"

var (
	rpcLabels    = labelset.Pair(methodLabel, "grpc_server_status")
	methodLabels = labelset.Cached(func(method string) []attribute.KeyValue { return []attribute.KeyValue{methodLabel.String(method)} })
)

func (m *metrics) recordRPC(ctx context.Context, method string, err error, took time.Duration) {
	m.rpcs.Add(ctx, 1, rpcLabels(method, codeName(err)))
	m.rpcMilliseconds.Record(ctx, took.Seconds()*1000, methodLabels(method))
}

type callKind struct {
	over           protocol
	method, result string
}

var callLabels = labelset.Cached(func(kind callKind) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("method", kind.method), attribute.String("protocol", string(kind.over)), attribute.String("result", kind.result),
	}
})

func (m *metrics) recordCall(ctx context.Context, over protocol, method string, err error) {
	m.calls.Add(ctx, 1, callLabels(callKind{over, method, resultOf(err)}))
}

// resultOf is a call's Failure reason or, lacking one, its code.
func resultOf(err error) string {
	if reason := billetv1.FailureOf(err).GetReason(); reason != billetv1.Failure_REASON_UNSPECIFIED {
		return reason.String()
	}
	return codeName(err)
}

func codeName(err error) string {
	return cmp.Or(code.Code_name[int32(statusOf(err).Code())], code.Code_UNKNOWN.String())
}
