package replicas

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/stack"
)

// Call is one call that an owner should serve.
type Call[Reply any] struct {
	// Subject is what the owner owns: a namespace, or what Group.Subject returns for a key.
	Subject string
	// Forwarded is set for a call that came from another replica, and so is never passed on again.
	Forwarded bool
	// Repeatable means that the call is safe to make at the next replica after one gave no clear answer.
	Repeatable bool
	There      func(context.Context, *peers.Conn) (Reply, error)
	Here       func() (Reply, error)
}

// ViaOwner makes a call at the best replica that takes it, which may be this one.
func ViaOwner[Reply any](ctx context.Context, g *Group, call Call[Reply]) (Reply, error) {
	if call.Forwarded {
		return call.Here()
	}
	for _, owner := range g.PreferredOwners(call.Subject) {
		reply, err := call.There(access.SendCaller(access.SendTargets(ctx)), owner)
		if !passesOn(err, call.Repeatable && ctx.Err() == nil) {
			return reply, err
		}
	}
	return call.Here()
}

// passesOn reports whether a call that ended so at one replica goes to the next.
func passesOn(err error, repeatable bool) bool {
	failure := billetv1.FailureOf(err)
	if errors.Is(err, peers.ErrNotSent) || failure.GetReason() == billetv1.Failure_NOT_READY {
		return true
	}
	return err != nil && failure == nil && repeatable
}

// resume gives a forwarded call the trace, the caller and the limits that it had at the replica that sent it.
func resume(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	stack.Reserve()
	propagator, headers := otel.GetTextMapPropagator(), propagation.MapCarrier{}
	for _, field := range propagator.Fields() {
		if values := metadata.ValueFromIncomingContext(ctx, field); len(values) > 0 {
			headers[field] = values[0]
		}
	}
	return allocationlog.SendPlan(access.ReceiveCaller(access.ReceiveTargets(propagator.Extract(ctx, headers))), request, handle)
}
