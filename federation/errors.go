package federation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/admission"
)

// refuse is the error of a call that asked no cluster for a server.
func refuse(ctx context.Context, reason billetv1.Failure_Reason, format string, args ...any) error {
	return fail(ctx, &billetv1.Failure{Reason: reason}, fmt.Sprintf(format, args...))
}

func fail(ctx context.Context, failure *billetv1.Failure, message string) error {
	if failure.GetReason() == billetv1.Failure_OVERLOADED && failure.GetRetryAfter() == nil {
		failure.RetryAfter = durationpb.New(admission.ShortestPause)
	}
	return withFailure(status.New(codeOf(ctx, failure.GetReason()), message), failure)
}

func withFailure(plain *status.Status, failure *billetv1.Failure) error {
	if detailed, err := plain.WithDetails(failure); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}

func codeOf(ctx context.Context, reason billetv1.Failure_Reason) codes.Code {
	switch reason {
	case billetv1.Failure_INVALID_REQUEST:
		return codes.InvalidArgument
	case billetv1.Failure_NO_SERVER:
		return codes.ResourceExhausted
	case billetv1.Failure_KEY_NOT_FOUND:
		return codes.NotFound
	case billetv1.Failure_NOT_ALLOWED:
		return codes.PermissionDenied
	case billetv1.Failure_NO_POLICY, billetv1.Failure_NO_USABLE_POLICY, billetv1.Failure_KEY_MISMATCH, billetv1.Failure_SERVER_SHARED:
		return codes.FailedPrecondition
	case billetv1.Failure_CLUSTERS_UNAVAILABLE, billetv1.Failure_KEY_UNREACHABLE:
		// A call that ran out of time is told from one that ran out of clusters.
		if errors.Is(ctx.Err(), context.Canceled) {
			return codes.Canceled
		}
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			return codes.DeadlineExceeded
		}
	}
	return codes.Unavailable
}
