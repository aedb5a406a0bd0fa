package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// patience bounds every wait. It is long because tests share small machines.
const patience = 3 * time.Minute

// Await calls check until it returns nil or a backoff.Permanent error. If time runs out first,
// the error says what was awaited and what check last said.
func Await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond), backoff.WithMaxInterval(200*time.Millisecond))
	var last error
	err := backoff.RetryNotify(func() error { return check(ctx) }, backoff.WithContext(pace, ctx),
		func(err error, _ time.Duration) { last = err })
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = errors.Join(last, err)
	}
	return fmt.Errorf("waiting for %s: %w", what, err)
}
