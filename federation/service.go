package federation

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/link"
	"github.com/billet-project/billet/internal/access"
)

const (
	// A request that reaches a replica just as it starts waits this long for it.
	startupWait = 2 * time.Second
	// The end of a deadline is kept for the answer's way back, so that the caller learns why.
	mostReplyTime = 100 * time.Millisecond
)

// service is the Federation as billet.v1 callers see it.
type service struct {
	billetv1.UnimplementedAllocatorServer
	*Federation
	// forwarded is set for calls from other replicas, which are never forwarded again.
	forwarded bool
}

// needsOwner is true of a request that has a key or may wait: the namespace's owner is where equal keys
// meet, and where the line forms.
func (s service) needsOwner(request *billetv1.AllocateRequest) bool {
	return !s.forwarded && (request.GetKey() != "" || request.GetWait() != nil)
}

// receive takes up what another replica sent beside its request.
func (s service) receive(ctx context.Context) context.Context {
	if s.forwarded {
		return access.ReceiveTargets(ctx)
	}
	return ctx
}

// Allocate serves a request here, or at the namespace's owner.
func (s service) Allocate(ctx context.Context, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	namespace := request.GetAllocation().GetNamespace()
	if err := s.admit(ctx, namespace); err != nil {
		return nil, err
	}
	ctx = s.receive(ctx)
	if !s.needsOwner(request) {
		return s.allocate(ctx, request, false)
	}
	began, unknown := time.Now(), false
	for {
		for _, owner := range s.group.Ahead(namespace) {
			reply, err := billetv1.NewAllocatorClient(owner).Allocate(access.SendTargets(ctx), request)
			failure := billetv1.FailureOf(err)
			switch {
			case err == nil:
				return reply, nil
			case errors.Is(err, link.ErrNotSent), failure.GetReason() == billetv1.Failure_NOT_READY:
				unknown = unknown || failure.GetMayHaveAllocated()
			case failure != nil:
				failure.MayHaveAllocated = failure.GetMayHaveAllocated() || unknown
				return nil, fail(status.Code(err), failure, status.Convert(err).Message())
			case request.GetKey() == "" || ctx.Err() != nil:
				return nil, fail(endCode(ctx), &billetv1.Failure{Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE, MayHaveAllocated: true},
					"the replica serving this namespace gave no answer: "+status.Convert(err).Message())
			default:
				unknown = true // the key makes it safe to go on
			}
			request, began = afterWaiting(request, time.Since(began)), time.Now()
		}
		reply, err := s.allocate(ctx, request, unknown)
		handedOver := billetv1.FailureOf(err)
		if handedOver.GetReason() != billetv1.Failure_NOT_READY {
			return reply, err
		}
		unknown = handedOver.GetMayHaveAllocated()
		request, began = afterWaiting(request, time.Since(began)), time.Now()
	}
}

// afterWaiting returns the request with its wait and its caps moved on by the time already spent.
func afterWaiting(request *billetv1.AllocateRequest, waited time.Duration) *billetv1.AllocateRequest {
	if request.GetWait() == nil {
		return request
	}
	shorten := func(d *durationpb.Duration) *durationpb.Duration {
		return durationpb.New(max(0, d.AsDuration()-waited))
	}
	request = proto.CloneOf(request)
	request.Wait = shorten(request.GetWait())
	for _, limit := range request.GetLatencyCaps() {
		limit.After = shorten(limit.GetAfter())
	}
	return request
}

// admit refuses a namespace that is not served, and any call before the Federation has loaded.
func (s service) admit(ctx context.Context, namespace string) error {
	if served := s.options.Namespaces; len(served) > 0 && !slices.Contains(served, namespace) {
		return refuse(codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST,
			"namespace: this allocator does not serve %q; use one of %q, or add it to the allocator's --namespaces", namespace, served)
	}
	if isClosed(s.ready) || s.forwarded { // a replica is loaded before it joins
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startupWait)
	defer cancel()
	await(ctx, s.ready)
	if err := s.Ready(); err != nil {
		return refuse(codes.Unavailable, billetv1.Failure_NOT_READY, "the allocator is starting: %v", err)
	}
	return nil
}

// within bounds work by a limit, and by the caller's deadline less the time to answer.
func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		limit = min(limit, left-min(left/20, mostReplyTime))
	}
	return context.WithTimeout(ctx, limit)
}
