package observability_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// traced runs work inside a matchmaker's span.
func (w *world) traced(t *testing.T, work func(context.Context)) trace.TraceID {
	exporter, err := otlptracegrpc.New(t.Context(), otlptracegrpc.WithEndpointURL("http://"+w.collector.addr))
	require.NoError(t, err)
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", "lobby"))))
	defer func() { require.NoError(t, provider.Shutdown(t.Context())) }()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ctx, span := provider.Tracer("lobby").Start(ctx, "match")
	defer span.End()
	work(ctx)
	return span.SpanContext().TraceID()
}

// allocateByClient leaves the key and the trace's header to the Go client.
func (w *world) allocateByClient(ctx context.Context, t *testing.T, allocator *sandbox.Service, request *billetv1.AllocateRequest) {
	billet, err := client.New(client.Options{Endpoints: []string{allocator.Addr}, TLSDir: w.MatchmakerDir})
	require.NoError(t, err)
	defer billet.Close()
	_, err = billet.Allocate(ctx, request)
	require.NoError(t, err)
}

func withHeader(ctx context.Context) context.Context {
	span := trace.SpanContextFromContext(ctx)
	return metadata.AppendToOutgoingContext(ctx, "traceparent", fmt.Sprintf("00-%s-%s-01", span.TraceID(), span.SpanID()))
}

// awaitServers waits until the allocator finds both regions usable, with room.
func (w *world) awaitServers(t *testing.T, allocator *sandbox.Service) {
	billet := w.dial(t, allocator)
	sandboxtest.Eventually(t, "room in both regions", func() error {
		status, err := billet.Status(t.Context(), &billetv1.StatusRequest{Namespace: sandbox.Namespace})
		for _, policy := range status.GetPolicies() {
			if !policy.GetReady() || policy.GetAvailable() < 2 {
				return fmt.Errorf("it sees %v", policy)
			}
		}
		return err
	})
}

// One of the two replicas is not the owner. It forwards a keyed request whole, and another's claim alone.
func (w *world) traceCrossesReplicas(t *testing.T) {
	request := &billetv1.AllocateRequest{Allocation: sandbox.Request()}
	request.Allocation.MultiClusterSetting = nil
	for _, replica := range w.remote.Allocators {
		w.awaitServers(t, replica)
	}
	for _, replica := range w.remote.Allocators {
		withKey := w.traced(t, func(ctx context.Context) { w.allocateByClient(ctx, t, replica, request) })
		withoutKey := w.traced(t, func(ctx context.Context) { allocateHere(withHeader(ctx), t, w.dial(t, replica)) })
		for _, id := range []trace.TraceID{withKey, withoutKey} {
			w.collector.await(t, id, `
lobby: match
  us: billet.v1.Allocator/Allocate us
    us: attempt us allocated
      us: cluster.write`)
		}
	}
}

func (w *world) traceRunsThroughFailover(t *testing.T) {
	entry := w.entry.Allocators[0]
	require.NoError(t, w.EditPolicy(t.Context(), "eu", func(policy *multiclusterv1.GameServerAllocationPolicy) {
		policy.Annotations = map[string]string{multiclusterv1.TimeoutAnnotation: "1s"}
		policy.Spec.Weight = 7 // shows when the allocator has the edit
	}))
	billet := w.dial(t, entry)
	sandboxtest.Eventually(t, "the timeout", func() error {
		plan, err := billet.Explain(t.Context(), &billetv1.AllocateRequest{Allocation: sandbox.Request()})
		if err == nil && plan.GetPlacements()[0].GetWeight() != 7 {
			return fmt.Errorf("the plan is %v", plan)
		}
		return err
	})
	w.awaitServers(t, entry)

	w.entry.APIServer.Freeze()
	defer w.entry.APIServer.Thaw()
	id := w.traced(t, func(ctx context.Context) {
		w.allocateByClient(ctx, t, entry, &billetv1.AllocateRequest{Allocation: sandbox.Request()})
	})
	w.entry.APIServer.Thaw()

	w.collector.await(t, id, `
lobby: match
  eu: billet.v1.Allocator/Allocate us
    eu: attempt eu unknown
      eu: cluster.write
    eu: attempt us allocated
      us: billet.peer.v1.Peer/Claim
        us: cluster.write`)
	require.Regexp(t, `"msg":"setting a cluster aside.*"trace_id":"`+id.String(), logOf(t, entry), "the line that the request caused")
}

// A busy machine can cause real changes of state, so this looks for the requests' trace as well as counting lines.
func (w *world) healthyRequestsLogOneLine(t *testing.T) {
	const requests = 10
	logs := func() string { return logOf(t, w.remote.Allocators[0]) + logOf(t, w.remote.Allocators[1]) }
	before := strings.Count(logs(), "\n")
	billet := w.dial(t, w.remote.Allocators[0])
	id := w.traced(t, func(ctx context.Context) {
		for range requests {
			allocateHere(withHeader(ctx), t, billet)
		}
	})
	sandboxtest.Eventually(t, "a line for each request", func() error {
		if lines := strings.Count(logs(), id.String()); lines != requests {
			return fmt.Errorf("%d lines have the trace's id", lines)
		}
		return nil
	})
	require.Less(t, strings.Count(logs(), "\n")-before, 2*requests, logs())
}

func (w *world) deadCollectorCostsNothing(t *testing.T) {
	entry := w.entry.Allocators[0]
	billet := w.dial(t, entry)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	explain := func() {
		_, err := billet.Explain(ctx, &billetv1.AllocateRequest{Allocation: sandbox.Request()})
		require.NoError(t, err)
	}
	allocate := func() {
		_, err := billet.Allocate(ctx, &billetv1.AllocateRequest{Allocation: sandbox.Request()})
		require.NoError(t, err)
	}

	w.collector.hang.Store(true)
	explain()
	sandboxtest.Eventually(t, "an export to hang", func() error {
		if _, stuck := w.collector.stuck.Load("eu"); !stuck {
			return errors.New("none does")
		}
		return nil
	})
	for range 2 * spanQueue {
		explain()
	}
	allocate()

	w.collector.server.Stop()
	allocate()
	require.NoError(t, entry.Stop(), "the exit is clean, with spans unsent")
	require.LessOrEqual(t, strings.Count(logOf(t, entry), "telemetry failed"), 1)
}

func logOf(t *testing.T, service *sandbox.Service) string {
	text, err := os.ReadFile(service.Log())
	require.NoError(t, err)
	return string(text)
}
