package gateway

import (
	"context"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/allocationlog"
)

// unallocatedCodes are the choices for Options.UnallocatedStatus.
var unallocatedCodes = map[int]codes.Code{
	http.StatusOK:                  codes.OK,
	http.StatusBadRequest:          codes.InvalidArgument,
	http.StatusUnauthorized:        codes.Unauthenticated,
	http.StatusForbidden:           codes.PermissionDenied,
	http.StatusNotFound:            codes.NotFound,
	http.StatusConflict:            codes.AlreadyExists,
	http.StatusTooManyRequests:     codes.ResourceExhausted,
	499:                            codes.Canceled,
	http.StatusInternalServerError: codes.Internal,
	http.StatusNotImplemented:      codes.Unimplemented,
	http.StatusServiceUnavailable:  codes.Unavailable,
	http.StatusGatewayTimeout:      codes.DeadlineExceeded,
}

// agonesAPI is allocation.AllocationService.
type agonesAPI struct {
	allocation.UnsafeAllocationServiceServer
	session
}

func (a agonesAPI) Allocate(ctx context.Context, r *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
	return a.answer(ctx, &billetv1.AllocateRequest{Allocation: r})
}

// answer takes the wider request, since a REST body may also have expressions in its policy selector.
func (a agonesAPI) answer(ctx context.Context, r *billetv1.AllocateRequest) (*allocation.AllocationResponse, error) {
	reply, err := a.authorizeAndAllocate(ctx, r, allocationlog.Agones, "")
	switch {
	case billetv1.FailureOf(err).GetReason() != billetv1.Failure_NO_SERVER:
		return reply.GetServer(), err
	case a.unallocated == codes.OK:
		return &allocation.AllocationResponse{}, nil
	}
	recoded := statusOf(err).Proto()
	recoded.Code = int32(a.unallocated)
	return nil, status.ErrorProto(recoded)
}
