package telemetry

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace/noop"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// setUp calls Setup with only the given variables, as name and value in turn.
func setUp(t *testing.T, logs io.Writer, variables ...string) (*slog.Logger, error) {
	for _, name := range []string{
		"OTEL_SDK_DISABLED", "OTEL_TRACES_EXPORTER",
		"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL",
	} {
		t.Setenv(name, "")
	}
	for i := 0; i < len(variables); i += 2 {
		t.Setenv(variables[i], variables[i+1])
	}
	otel.SetTracerProvider(noop.NewTracerProvider())
	return Setup("billet-test", slog.New(slog.NewJSONHandler(logs, nil)))
}

func TestMetricsKeepTheirExactNames(t *testing.T) {
	_, err := setUp(t, io.Discard)
	require.NoError(t, err)
	meter := otel.Meter("test")
	counter, err := meter.Int64Counter("agones_bare_counter", metric.WithUnit("s"))
	require.NoError(t, err)
	counter.Add(t.Context(), 0)
	histogram, err := meter.Int64Histogram("agones_histogram_total")
	require.NoError(t, err)
	histogram.Record(t.Context(), 1)
	queue := priorityqueue.New[string]("fleets")
	defer queue.ShutDown()
	queue.Add("a")
	queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(5)}, "b")
	require.Equal(t, 2, queue.Len())

	page := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, want := range []string{
		"\nagones_bare_counter 0\n", "\nagones_histogram_total_count ", "\ngo_goroutines ",
		`agones_k8s_client_workqueue_depth{queue_name="fleets"} 2`,
		`agones_k8s_client_workqueue_items_total{queue_name="fleets"} 2`,
		`agones_k8s_client_workqueue_latency_seconds_count{queue_name="fleets"} 0`,
	} {
		assert.Contains(t, page.Body.String(), want)
	}
	assert.NotContains(t, page.Body.String(), "otel_scope")
}

func TestEndpointLabelHasNoNamespace(t *testing.T) {
	assert.Equal(t, "/apis/agones.dev/v1/namespaces/{namespace}/fleets", endpointOf("/apis/agones.dev/v1/namespaces/games/fleets"))
	assert.Equal(t, "/api/v1/namespaces/{name}", endpointOf("/api/v1/namespaces/{name}"))
}

type receiver struct {
	collector.UnimplementedTraceServiceServer
	exports chan *collector.ExportTraceServiceRequest
}

func (r receiver) Export(_ context.Context, export *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.exports <- export
	return &collector.ExportTraceServiceResponse{}, nil
}

func TestSpansReachACollectorAndLogsCarryTheirTrace(t *testing.T) {
	r := receiver{exports: make(chan *collector.ExportTraceServiceRequest, 1)}
	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		export := &collector.ExportTraceServiceRequest{}
		if assert.NoError(t, err) && assert.NoError(t, proto.Unmarshal(body, export)) {
			r.exports <- export
		}
	}))
	defer web.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	collector.RegisterTraceServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	for protocol, endpoint := range map[string]string{"": web.URL, "GRPC": "http://" + listener.Addr().String()} {
		var logs bytes.Buffer
		log, err := setUp(t, &logs, "OTEL_EXPORTER_OTLP_ENDPOINT", endpoint,
			"OTEL_EXPORTER_OTLP_PROTOCOL", protocol, "OTEL_BSP_SCHEDULE_DELAY", "1")
		require.NoError(t, err)
		ctx, span := otel.Tracer("test").Start(t.Context(), "allocate")
		log.With("cluster", "eu").InfoContext(ctx, "claimed")
		span.End()
		spans := (<-r.exports).GetResourceSpans()[0]
		Flush()
		assert.Equal(t, "allocate", spans.GetScopeSpans()[0].GetSpans()[0].GetName())
		assert.Contains(t, spans.GetResource().String(), "billet-test")
		assert.Contains(t, logs.String(), `"trace_id":"`+span.SpanContext().TraceID().String())
	}
}

func TestDeadCollectorHoldsUpNoCaller(t *testing.T) {
	stuck, release := make(chan struct{}, 100), make(chan struct{})
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		stuck <- struct{}{}
		<-release
	}))
	defer web.Close()
	_, err := setUp(t, io.Discard, "OTEL_EXPORTER_OTLP_ENDPOINT", web.URL,
		"OTEL_EXPORTER_OTLP_TIMEOUT", "3600000", "OTEL_BSP_EXPORT_TIMEOUT", "3600000")
	require.NoError(t, err)
	// Several times what the queue holds. Were a full queue to block, this would never end.
	for range 10_000 {
		_, span := otel.Tracer("test").Start(t.Context(), "allocate")
		span.End()
	}
	<-stuck
	close(release)
	Flush()
}

func TestTracingIsOffUnlessAskedFor(t *testing.T) {
	const endpoint, url = "OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318"
	for _, variables := range [][]string{nil, {endpoint, url, "OTEL_SDK_DISABLED", "TRUE"}, {endpoint, url, "OTEL_TRACES_EXPORTER", "none"}} {
		_, err := setUp(t, io.Discard, variables...)
		require.NoError(t, err)
		_, span := otel.Tracer("test").Start(t.Context(), "allocate")
		assert.False(t, span.IsRecording(), variables)
	}
	for want, variables := range map[string][]string{
		"use otlp or none":          {"OTEL_TRACES_EXPORTER", "zipkin"},
		"is not a URL":              {endpoint, "localhost:4317"},
		"use grpc or http/protobuf": {endpoint, url, "OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"},
	} {
		_, err := setUp(t, io.Discard, variables...)
		assert.ErrorContains(t, err, want)
	}
}
