package gateway

import (
	"context"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/field"
)

// billetAPI is billet.v1.Allocator.
type billetAPI struct {
	billetv1.UnsafeAllocatorServer
	session
}

func (b billetAPI) Allocate(ctx context.Context, r *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	return b.authorizeAndAllocate(ctx, r, allocationlog.Billet, "allocation")
}

func (b billetAPI) Explain(ctx context.Context, r *billetv1.AllocateRequest) (*billetv1.ExplainResponse, error) {
	validate := func() error { return request.Allocate(r, "allocation", headerKeys(ctx)) }
	if err := b.authorizeAndLimit(ctx, access.Explain, r.GetAllocation().GetNamespace(), validate); err != nil {
		return nil, err
	}
	return b.allocator.Explain(b.confine(ctx, access.Explain, r.GetAllocation().GetNamespace()), r)
}

func (b billetAPI) Lookup(ctx context.Context, r *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return b.useKey(ctx, access.Lookup, r, b.allocator.Lookup)
}

func (b billetAPI) Confirm(ctx context.Context, r *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return b.useKey(ctx, access.Confirm, r, b.allocator.Confirm)
}

func (b billetAPI) Release(ctx context.Context, r *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return b.useKey(ctx, access.Release, r, b.allocator.Release)
}

func (b billetAPI) Status(ctx context.Context, r *billetv1.StatusRequest) (*billetv1.StatusResponse, error) {
	if err := b.authorizeAndLimit(ctx, access.Status, r.GetNamespace(), func() error { return request.Status(r) }); err != nil {
		return nil, err
	}
	reply, err := b.allocator.Status(ctx, r)
	if reply != nil {
		reply = proto.CloneOf(reply) // it is the back end's
		reply.LastMinute = b.recentRequests(ctx, r.GetNamespace())
	}
	return reply, err
}

// keyMethod is the back end's Lookup, Confirm or Release.
type keyMethod func(context.Context, *billetv1.KeyRequest) (*billetv1.KeyResponse, error)

func (b billetAPI) useKey(ctx context.Context, verb access.Verb, r *billetv1.KeyRequest, use keyMethod) (*billetv1.KeyResponse, error) {
	if err := b.authorizeAndLimit(ctx, verb, r.GetNamespace(), func() error { return request.Key(r, headerKeys(ctx)) }); err != nil {
		return nil, err
	}
	return use(b.confine(ctx, verb, r.GetNamespace()), r)
}

// authorizeAndAllocate serves Allocate for both APIs. Errors name fields from allocationAt, which differs between the two.
func (s session) authorizeAndAllocate(
	ctx context.Context, r *billetv1.AllocateRequest, api allocationlog.API, allocationAt field.Path,
) (*billetv1.AllocateResponse, error) {
	from := origin{api: api, caller: s.caller.Name}
	reply, err := s.allocate(s.confine(ctx, access.Allocate, r.GetAllocation().GetNamespace()), from, r, func() error {
		return s.authorizeAndLimit(ctx, access.Allocate, r.GetAllocation().GetNamespace(), func() error {
			return request.Allocate(r, allocationAt, headerKeys(ctx))
		})
	})
	describeOutcome(ctx, reply, err)
	return reply, err
}

// allocate is the one way to the back end's Allocate, so that every allocation is measured and logged.
func (g *Gateway) allocate(
	ctx context.Context, from origin, r *billetv1.AllocateRequest, authorize func() error,
) (reply *billetv1.AllocateResponse, err error) {
	start := time.Now()
	var writeLine func(*billetv1.AllocateResponse, error)
	if g.options.AllocationLog != nil {
		ctx, writeLine = g.beginLine(ctx, from, r, start)
	} else if g.options.Console != nil {
		ctx = allocationlog.WithPlan(ctx, &allocationlog.Plan{OnlyWanted: true})
	}
	if err = authorize(); err == nil {
		reply, err = g.allocator.Allocate(ctx, r)
	}
	took := time.Since(start)
	g.metrics.recordAllocation(ctx, r.GetAllocation(), reply, err, took)
	g.countEnding(r, err, start.Add(took))
	if g.options.Console != nil {
		g.remember(ctx, r, reply, err, start)
	}
	if writeLine != nil {
		writeLine(reply, err) // last, as it gives up the plan's memory
	}
	return reply, err
}

func headerKeys(ctx context.Context) []string {
	return metadata.ValueFromIncomingContext(ctx, request.KeyHeader)
}
