package observability_test

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/grpc"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// collector receives OTLP over gRPC.
type collector struct {
	otlp.UnimplementedTraceServiceServer
	server *grpc.Server
	addr   string
	// While hang is set, exports get no answer, and stuck names their senders.
	hang  atomic.Bool
	stuck sync.Map

	mu    sync.Mutex
	spans []span
}

type span struct {
	trace, id, parent, text string
	start                   uint64
}

func startCollector(t *testing.T) *collector {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c := &collector{server: grpc.NewServer(), addr: listener.Addr().String()}
	otlp.RegisterTraceServiceServer(c.server, c)
	go func() { _ = c.server.Serve(listener) }()
	t.Cleanup(c.server.Stop)
	return c
}

func (c *collector) Export(ctx context.Context, export *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	for _, resource := range export.GetResourceSpans() {
		service := value(resource.GetResource().GetAttributes(), "service.name")
		if c.hang.Load() {
			c.stuck.Store(service, true)
			<-ctx.Done()
			return nil, ctx.Err()
		}
		c.mu.Lock()
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				words := []string{service + ":", s.GetName(), value(s.GetAttributes(), "billet.cluster"), value(s.GetAttributes(), "billet.outcome")}
				c.spans = append(c.spans, span{
					trace: hex.EncodeToString(s.GetTraceId()), id: hex.EncodeToString(s.GetSpanId()), parent: hex.EncodeToString(s.GetParentSpanId()),
					text: strings.TrimSpace(strings.Join(words, " ")), start: s.GetStartTimeUnixNano(),
				})
			}
		}
		c.mu.Unlock()
	}
	return &otlp.ExportTraceServiceResponse{}, nil
}

func value(attributes []*common.KeyValue, key string) string {
	for _, attribute := range attributes {
		if attribute.GetKey() == key {
			return attribute.GetValue().GetStringValue()
		}
	}
	return ""
}

// await waits until the trace, drawn as an indented tree, is as wanted.
func (c *collector) await(t *testing.T, id trace.TraceID, want string) {
	sandboxtest.Eventually(t, "the trace", func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		slices.SortFunc(c.spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
		if got := c.draw(id.String(), "", "\n"); got != want {
			return fmt.Errorf("it is%s\nand not%s", got, want)
		}
		return nil
	})
}

func (c *collector) draw(trace, parent, indent string) (tree string) {
	for _, s := range c.spans {
		if s.trace == trace && s.parent == parent {
			tree += indent + s.text + c.draw(trace, s.id, indent+"  ")
		}
	}
	return tree
}
