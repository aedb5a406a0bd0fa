package federation

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/advice"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/replicas"
	"github.com/billet-project/billet/internal/allocationlog"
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

// needsOwner is true of a request that has a key or may wait. Equal keys meet at their own owner,
// and requests that wait without a key form one line at the namespace's.
func (s service) needsOwner(request *billetv1.AllocateRequest) bool {
	return !s.forwarded && (request.GetKey() != "" || request.GetWait() != nil)
}

// Allocate serves a request here, or at its owner.
func (s service) Allocate(ctx context.Context, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	namespace := request.GetAllocation().GetNamespace()
	if err := s.checkServing(ctx, namespace); err != nil {
		return nil, err
	}
	share, ok := s.held.Take(clientOf(ctx, request), proto.Size(request))
	if !ok {
		return nil, refuse(ctx, billetv1.Failure_OVERLOADED,
			"this caller's requests fill its share of the allocator's memory; retry after a pause, or add replicas or raise --max-in-flight")
	}
	defer share.Release()
	if !s.needsOwner(request) {
		return s.allocate(ctx, request, false)
	}
	began, mayHaveAllocated := time.Now(), false
	call := replicas.Call[*billetv1.AllocateResponse]{
		Subject: s.group.Subject(namespace, request.GetKey()), Repeatable: request.GetKey() != "",
		There: func(ctx context.Context, owner *peers.Conn) (*billetv1.AllocateResponse, error) {
			if wouldDropOptions(ctx, owner, request) {
				return nil, peers.ErrNotSent
			}
			reply, err := allocationlog.FetchPlan(ctx, func(ctx context.Context, options ...grpc.CallOption) (*billetv1.AllocateResponse, error) {
				return billetv1.NewAllocatorClient(owner).Allocate(ctx, afterWaiting(request, time.Since(began)), options...)
			})
			mayHaveAllocated = mayHaveAllocated || isUnclear(err)
			return reply, err
		},
		Here: func() (*billetv1.AllocateResponse, error) {
			reply, err := s.allocate(ctx, afterWaiting(request, time.Since(began)), mayHaveAllocated)
			mayHaveAllocated = mayHaveAllocated || isUnclear(err)
			return reply, err
		},
	}
	for {
		reply, err := replicas.ViaOwner(ctx, s.group, call)
		switch failure := billetv1.FailureOf(err); {
		case err == nil:
			return reply, nil
		case failure == nil:
			return nil, fail(ctx, &billetv1.Failure{Reason: billetv1.Failure_CLUSTERS_UNAVAILABLE, MayHaveAllocated: true},
				"the replica serving this request gave no answer: "+status.Convert(err).Message())
		case failure.GetReason() != billetv1.Failure_NOT_READY: // which hands a wait over to the next owner
			failure.MayHaveAllocated = mayHaveAllocated
			return nil, withFailure(status.New(status.Code(err), status.Convert(err).Message()), failure)
		}
	}
}

// wouldDropOptions reports whether a replica is too old for a request, which then goes to the next in line.
func wouldDropOptions(ctx context.Context, owner *peers.Conn, request *billetv1.AllocateRequest) bool {
	isNew := request.GetSelectorsFirst() || request.GetCluster() != "" || request.GetAllOrNothing() || request.GetAcknowledgeWithin() != nil
	return isNew && owner.Settled(ctx).FirstRelease
}

// isUnclear reports whether a failed Allocate may have claimed a server.
func isUnclear(err error) bool {
	if failure := billetv1.FailureOf(err); failure != nil {
		return failure.GetMayHaveAllocated()
	}
	return err != nil && !errors.Is(err, peers.ErrNotSent)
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

// Explain makes the plan that Allocate would, on the replica that would.
// Without a key, the order within a priority is one draw of many.
func (s service) Explain(ctx context.Context, request *billetv1.AllocateRequest) (*billetv1.ExplainResponse, error) {
	namespace := request.GetAllocation().GetNamespace()
	if err := s.checkServing(ctx, namespace); err != nil {
		return nil, err
	}
	if !s.needsOwner(request) {
		return s.explain(ctx, request)
	}
	return replicas.ViaOwner(ctx, s.group, replicas.Call[*billetv1.ExplainResponse]{
		Subject: s.group.Subject(namespace, request.GetKey()), Repeatable: true,
		There: func(ctx context.Context, owner *peers.Conn) (*billetv1.ExplainResponse, error) {
			if wouldDropOptions(ctx, owner, request) {
				return nil, peers.ErrNotSent
			}
			return billetv1.NewAllocatorClient(owner).Explain(ctx, request)
		},
		Here: func() (*billetv1.ExplainResponse, error) { return s.explain(ctx, request) },
	})
}

func (f *Federation) explain(ctx context.Context, request *billetv1.AllocateRequest) (*billetv1.ExplainResponse, error) {
	p, err := f.newPlanner(ctx, request)
	if err != nil {
		return nil, err
	}
	table, plan := p.plan()
	if len(table.Routes) == 0 {
		reason, message := p.whyNoPolicy(table, plan)
		return nil, refuse(ctx, reason, "%s", message)
	}
	reply := &billetv1.ExplainResponse{Placements: p.explain(table, plan)}
	reply.Warnings = slices.Concat(wrongPolicies(table, plan), p.doubts(table, nil, true), advice.SelectorOrder(request, plan))
	if holders := f.finder.holders(p.key, table.Routes, nil); len(holders) > 0 {
		reply.KeyCluster = table.Routes[holders[0].Where].Cluster
	}
	return reply, nil
}

// checkServing refuses a namespace that is not served, and any call before the Federation has loaded.
func (s service) checkServing(ctx context.Context, namespace string) error {
	loaded := isClosed(s.ready) || s.forwarded // a replica is loaded before it joins
	if err := s.served.check(ctx, namespace); err != nil || loaded {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startupWait)
	defer cancel()
	await(ctx, s.ready)
	if err := s.Ready(); err != nil {
		return refuse(ctx, billetv1.Failure_NOT_READY, "the allocator is starting: %v", err)
	}
	return s.served.check(ctx, namespace) // labels may not have been read before
}

// within bounds work by a limit, and by the caller's deadline less the time to answer.
func within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		limit = min(limit, left-min(left/20, mostReplyTime))
	}
	return context.WithTimeout(ctx, limit)
}
