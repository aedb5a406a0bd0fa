package faults

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/test/internal/promises"
)

// collector tells the history what each allocator's traces say that it sent and answered.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	addr    string
	history atomic.Pointer[promises.History]
	// answers and attempts count the spans passed on.
	answers, attempts atomic.Int64
}

func startCollector(t *testing.T) *collector {
	listener, err := net.Listen("tcp", ports.Addr(0))
	require.NoError(t, err)
	c, server := &collector{addr: listener.Addr().String()}, grpc.NewServer()
	otlp.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }() // ends with Stop
	t.Cleanup(server.Stop)
	return c
}

// follow has an allocator's later runs send the traces that callers start.
func (c *collector) follow(allocator *sandbox.Service, as promises.Replica) {
	allocator.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT=http://" + c.addr)
	allocator.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL=grpc")
	allocator.Setenv("OTEL_TRACES_SAMPLER=parentbased_always_off")
	allocator.Setenv("OTEL_BSP_SCHEDULE_DELAY=200")
	allocator.Setenv("OTEL_RESOURCE_ATTRIBUTES=region=" + as.Region + ",replica=" + strconv.Itoa(as.Index))
}

func (c *collector) Export(_ context.Context, export *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	for _, process := range export.GetResourceSpans() {
		identity := process.GetResource().GetAttributes()
		index, err := strconv.Atoi(attribute(identity, "replica"))
		if err != nil {
			return nil, err
		}
		for _, scope := range process.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				c.note(promises.Replica{Region: attribute(identity, "region"), Index: index}, span)
			}
		}
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

func (c *collector) note(replica promises.Replica, span *tracev1.Span) {
	began, ended := time.Unix(0, int64(span.GetStartTimeUnixNano())), time.Unix(0, int64(span.GetEndTimeUnixNano()))
	cluster := attribute(span.GetAttributes(), "billet.cluster")
	switch "/" + span.GetName() {
	case "/attempt":
		c.attempts.Add(1)
		c.history.Load().Attempted(replica, trace.TraceID(span.GetTraceId()), cluster, began, ended)
	case billetv1.Allocator_Allocate_FullMethodName:
		var err error
		if span.GetStatus().GetCode() == tracev1.Status_STATUS_CODE_ERROR {
			err = errors.New(span.GetStatus().GetMessage())
		}
		server := &allocation.AllocationResponse{GameServerName: attribute(span.GetAttributes(), "billet.game_server")}
		c.answers.Add(1)
		c.history.Load().Answered(replica, ended, &billetv1.AllocateResponse{Cluster: cluster, Server: server}, err)
	}
}

func attribute(attributes []*common.KeyValue, key string) string {
	for _, a := range attributes {
		if a.GetKey() == key {
			return a.GetValue().GetStringValue()
		}
	}
	return ""
}
