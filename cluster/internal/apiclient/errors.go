package apiclient

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// timeToRetry must be left after a pause, for the next try to be worth waiting for.
const timeToRetry = 100 * time.Millisecond

// notAdmitted matches the failures that come before storage, whatever their code. Only their words tell them apart: a webhook
// chooses its own code, and one that cannot be called gives a 500, as does an object that is too large for etcd.
var notAdmitted = regexp.MustCompile(`^admission webhook ".*" denied the request|^\S+ ".*" is forbidden: ValidatingAdmissionPolicy '` +
	`|^Internal error occurred: failed calling webhook "` +
	`|^etcdserver: request is too large|^rpc error: .* trying to send message larger than max`)

type statusError struct {
	code       int
	message    string
	retryAfter time.Duration
}

func newStatusError(failure metav1.Status, message string) *statusError {
	err := &statusError{code: int(failure.Code), message: message}
	if failure.Code == http.StatusTooManyRequests && failure.Details != nil {
		err.retryAfter = max(0, time.Duration(failure.Details.RetryAfterSeconds)*time.Second)
	}
	return err
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the API server answered %d %s: %s", e.code, http.StatusText(e.code), e.message)
}

// Status lets callers outside the pool read the error as they would client-go's.
func (e *statusError) Status() metav1.Status {
	return metav1.Status{
		Status: metav1.StatusFailure, Code: int32(e.code), Message: e.message,
		Details: &metav1.StatusDetails{RetryAfterSeconds: int32(e.retryAfter / time.Second)},
	}
}

func statusOf(err error) statusError {
	if status, ok := errors.AsType[*statusError](err); ok {
		return *status
	}
	return statusError{}
}

// Code returns the HTTP status behind an error, or 0 if the API server gave none.
func Code(err error) int { return statusOf(err).code }

// Refused reports whether a request that failed with err certainly changed nothing, and never will.
//
// That holds for every 429: priority and fairness, the limit on requests in flight and a stopping API server all answer
// before the handler runs. When etcd is what has too many requests, the answer is a 500.
func Refused(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); (ok && op.Op == "dial") || errors.Is(err, errUnconditional) {
		return true
	}
	code := Code(err)
	return code/100 == 4 && code != http.StatusRequestTimeout || Denied(err)
}

// Denied reports whether validation or admission refused the object that a write would have made. Another object may fare better.
func Denied(err error) bool {
	switch status := statusOf(err); status.code {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	default:
		return status.retryAfter == 0 && notAdmitted.MatchString(status.message)
	}
}

// Unauthorized reports whether the client lacks a permission. Permissions are given by namespace.
func Unauthorized(err error) bool {
	status := statusOf(err)
	return status.code == http.StatusForbidden && strings.Contains(status.message, ` is forbidden: User "`)
}

// RetryAfter returns the pause that a 429 asked for, or 0.
func RetryAfter(err error) time.Duration { return statusOf(err).retryAfter }

// AwaitRetry waits for as long as a 429 asked, and reports whether to try again.
// It returns false at once for any other result, and if the pause does not fit ctx's deadline.
func AwaitRetry(ctx context.Context, err error) bool {
	pause := RetryAfter(err)
	if pause == 0 {
		return false
	}
	spread := pause / 4 // so that those who were refused together do not return together
	if deadline, ok := ctx.Deadline(); ok {
		spare := time.Until(deadline) - pause - timeToRetry
		if spare < 0 {
			return false
		}
		spread = min(spread, spare/2)
	}
	sleep(ctx, pause+rand.N(spread+1))
	return ctx.Err() == nil
}

// Patiently repeats a call for as long as AwaitRetry allows.
func Patiently[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for {
		if result, err := call(); !AwaitRetry(ctx, err) {
			return result, err
		}
	}
}

// Backoff returns the pauses between tries at an API server: short, because servers wait on it.
func Backoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(25*time.Millisecond), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
}

// Pause waits for the next try after one that ended with err, or until ctx ends.
func Pause(ctx context.Context, pauses backoff.BackOff, err error) {
	sleep(ctx, RetryAfter(err)+pauses.NextBackOff())
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}
