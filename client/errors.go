package client

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Match these with errors.Is.
var (
	// ErrNothingAllocated means that this call to Allocate certainly claimed no server.
	ErrNothingAllocated = errors.New("nothing was allocated")
	// ErrUnknown means that the call may have taken effect. Repeat it with Error.Key to find out;
	// repeat a Release only with the server's name.
	ErrUnknown = errors.New("the outcome is unknown")
	// ErrNoServer means that nothing was allocated because every allowed cluster is full.
	ErrNoServer = errors.New("no server is free")
	// ErrKeyNotFound means that the key holds no server.
	ErrKeyNotFound = errors.New("the key holds no server")
)

const (
	verbAllocate = "allocate"
	verbRelease  = "release"
)

// Error is why a call failed. It also matches the context's error, if that ended the call.
type Error struct {
	// Key is the call's key, also when the client chose it.
	Key string
	// Reason and Attempts come from the last entry region that answered, or the one that waited longest for games to acknowledge.
	// They are unset if none answered.
	Reason   billetv1.Failure_Reason
	Attempts []*billetv1.Attempt
	// RetryAfter is the pause that the same region asked for, if it was overloaded or the call was over a rate limit.
	RetryAfter time.Duration
	// Ended comes with ErrKeyNotFound if the key's match ended lately, and says how and when.
	Ended *billetv1.EndedMatch
	// Warnings say what may be wrong with the request, such as a region or a Fleet that does not exist.
	Warnings []string

	verb string
	// unknown is set by any try with no clear end, and no later refusal clears it.
	unknown bool
	// final means that more time would have brought no other answer.
	final bool
	// endpoint and cause are those of the most telling try.
	endpoint string
	cause    *status.Status
	// stopped is what ended the call from outside: its context, or Close.
	stopped error
}

func (e *Error) Error() string {
	text := e.verb + ": "
	switch {
	case e.unknown && e.verb == verbRelease:
		text += ErrUnknown.Error() + " (repeat the call only with the server's name): "
	case e.unknown:
		text += fmt.Sprintf("%v (repeat the call with key %q): ", ErrUnknown, e.Key)
	case e.verb == verbAllocate:
		text += ErrNothingAllocated.Error() + ": "
	}
	switch {
	case e.cause == nil:
		return text + e.stopped.Error()
	case e.stopped != nil:
		text += e.stopped.Error() + ": "
	}
	return text + e.endpoint + ": " + e.cause.Message()
}

// Is reports which of this package's errors apply.
func (e *Error) Is(target error) bool {
	switch target {
	case ErrUnknown:
		return e.unknown
	case ErrNothingAllocated:
		return !e.unknown && e.verb == verbAllocate
	case ErrNoServer:
		return !e.unknown && e.Reason == billetv1.Failure_NO_SERVER
	case ErrKeyNotFound:
		return e.Reason == billetv1.Failure_KEY_NOT_FOUND
	}
	return false
}

func (e *Error) Unwrap() error { return e.stopped }

// GRPCStatus gives status.Code the code of the most telling try.
func (e *Error) GRPCStatus() *status.Status {
	if e.cause == nil {
		return status.FromContextError(e.stopped)
	}
	return e.cause
}

// failedTry is what the error of one try means.
type failedTry struct {
	cause   *status.Status
	failure *billetv1.Failure
	// unknown: it may have taken effect. retry: another try may do better. unfit: the entry region is at fault.
	unknown, retry, unfit bool
	// older means that the entry region is well, but of a release that cannot serve this call.
	older bool
}

// judge reads a try's error. sent is whether the request was put on a connection.
func judge(err error, sent bool) failedTry {
	if errors.Is(err, errOlder) {
		return failedTry{cause: status.Convert(err), retry: true, older: true}
	}
	v := failedTry{cause: status.Convert(err), failure: billetv1.FailureOf(err)}
	v.unknown = v.failure.GetMayHaveAllocated()
	switch v.failure.GetReason() {
	case billetv1.Failure_REASON_UNSPECIFIED: // the network, a proxy or gRPC itself
		switch v.cause.Code() {
		case codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied:
		case codes.Unimplemented: // stock Agones, or a proxy with no route
			v.retry, v.unfit = true, true
		default:
			v.unknown, v.retry, v.unfit = v.unknown || sent, true, true
		}
	case billetv1.Failure_NOT_READY:
		v.retry, v.unfit = true, true
	case billetv1.Failure_KEY_UNREACHABLE:
		v.unknown, v.retry = true, true
	case billetv1.Failure_OVERLOADED, billetv1.Failure_RATE_LIMITED, billetv1.Failure_CLUSTERS_UNAVAILABLE:
		v.retry = true
	default: // any region would say the same
	}
	return v
}

// note adds a try. A final answer tells most, then Billet's own, then any that the deadline did not cut short.
// outdone means that an earlier try waited longer for games.
func (e *Error) note(endpoint string, v failedTry, cutShort, outdone bool) {
	e.unknown = e.unknown || v.unknown
	if outdone && v.retry {
		return
	}
	explained := e.Reason != billetv1.Failure_REASON_UNSPECIFIED
	if e.cause == nil || v.failure != nil || !v.retry || !explained && !cutShort {
		e.endpoint, e.cause = endpoint, v.cause
		e.Reason, e.Attempts = v.failure.GetReason(), v.failure.GetAttempts()
		e.RetryAfter = v.failure.GetRetryAfter().AsDuration()
		e.Ended, e.Warnings = v.failure.GetEnded(), v.failure.GetWarnings()
	}
}
