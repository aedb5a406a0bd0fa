package bench

import (
	"context"
	"crypto/rand"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"

	"github.com/billet-project/billet/api/allocation"
)

// Target is an allocator that speaks Agones's protocol, and what to ask it.
type Target struct {
	// Conns take requests in turn.
	Conns   []*grpc.ClientConn
	Request *allocation.AllocationRequest
	// Keyed gives each request a key of its own, which Agones ignores.
	Keyed bool
}

// Connect finishes the handshakes, so that no request's time includes one. It allocates nothing.
func (t Target) Connect(ctx context.Context) error {
	for _, conn := range t.Conns {
		conn.Connect()
		for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
			if state == connectivity.TransientFailure || !conn.WaitForStateChange(ctx, state) {
				// Only a call tells why, and no allocator serves this one.
				return fmt.Errorf("connecting: %w", conn.Invoke(ctx, "/billet.Bench/Connect", new(allocation.MetaPatch), new(allocation.MetaPatch)))
			}
		}
	}
	return nil
}

// Allocate sends the request once, with no retry.
func (t Target) Allocate(ctx context.Context, number int) (*allocation.AllocationResponse, error) {
	if t.Keyed {
		ctx = metadata.AppendToOutgoingContext(ctx, "idempotency-key", rand.Text())
	}
	return allocation.NewAllocationServiceClient(t.Conns[number%len(t.Conns)]).Allocate(ctx, t.Request)
}

// Call is Allocate, for a Load.
func (t Target) Call(ctx context.Context, number int) error {
	_, err := t.Allocate(ctx, number)
	return err
}
