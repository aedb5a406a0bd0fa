package local

import (
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// catchUpError is Unavailable to a gRPC caller, and keeps its cause for the answer to a claim.
type catchUpError struct{ cause error }

func (e catchUpError) Error() string { return "catching up with the API server: " + e.cause.Error() }

func (e catchUpError) GRPCStatus() *status.Status { return status.New(codes.Unavailable, e.Error()) }

// notCaughtUp answers a claim whose key could not be looked up. An API server that is only busy has not failed.
func notCaughtUp(err error) *peerv1.ClaimResponse {
	response := &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Message: status.Convert(err).Message()}
	if failure, ok := errors.AsType[catchUpError](err); ok && apierrors.IsTooManyRequests(failure.cause) {
		response.Refusal = billetv1.Failure_OVERLOADED
		if seconds, ok := apierrors.SuggestsClientDelay(failure.cause); ok {
			response.RetryAfter = durationpb.New(time.Duration(seconds) * time.Second)
		}
	}
	return response
}
