package link

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// agonesInvalid is the code that Agones gives a request that fails validation.
const agonesInvalid codes.Code = 422

// Claim sends one attempt, and sorts whatever happens into the four outcomes.
// The error is ErrNotSent, wrapped, or nil.
func (l *Link) Claim(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	if l.Settled(ctx).Stock {
		return l.claimFromAgones(ctx, request)
	}
	reply, err := peerv1.NewPeerClient(l).Claim(ctx, request)
	if err != nil {
		return outcomeOf(err)
	}
	return reply, nil
}

func (l *Link) claimFromAgones(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	if request.GetReplayOnly() || request.GetConfirmWithin() != nil {
		message := "it offers only the Agones service, which has neither keys nor confirm-within"
		if refusal := l.View().PeerRefusal; refusal != "" {
			message = "it refuses this region the peer service: " + refusal
		}
		return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Refusal: billetv1.Failure_NOT_ALLOWED, Message: message}, nil
	}
	server, err := allocation.NewAllocationServiceClient(l).Allocate(ctx, request.GetAllocation())
	switch {
	case err == nil && server.GetGameServerName() != "":
		return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: server}, nil
	case err == nil, status.Code(err) == codes.ResourceExhausted, isAgonesNoServer(err):
		return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_FULL}, nil
	}
	return outcomeOf(err)
}

// isAgonesNoServer recognises "no server" under whichever code the peer is configured to give it.
func isAgonesNoServer(err error) bool {
	return status.Convert(err).Message() == "there is no available GameServer to allocate"
}

func outcomeOf(err error) (*peerv1.ClaimResponse, error) {
	failure := status.Convert(err)
	reply := &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Message: failure.Message()}
	if errors.Is(err, ErrNotSent) {
		return reply, err
	}
	switch failure.Code() {
	case codes.InvalidArgument, agonesInvalid:
		reply.Refusal = billetv1.Failure_INVALID_REQUEST
	case codes.PermissionDenied, codes.Unauthenticated:
		reply.Refusal = billetv1.Failure_NOT_ALLOWED
	case codes.Aborted, codes.Unimplemented: // contention, or a peer that has changed kind
	default:
		if refusal := billetv1.FailureOf(err); refusal != nil && !refusal.GetMayHaveAllocated() {
			reply.Refusal = refusal.GetReason()
		} else {
			reply.Outcome = billetv1.Outcome_UNKNOWN
		}
	}
	return reply, nil
}
