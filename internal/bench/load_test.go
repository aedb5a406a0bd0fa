package bench

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const ms = time.Millisecond

func taking(d time.Duration) Call {
	return func(ctx context.Context, _ int) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

func TestLoad(t *testing.T) {
	for name, tc := range map[string]struct {
		load              Load
		succeeded, failed int
		elapsed           time.Duration
	}{
		"callers stop at the count":     {Load{Callers: 4, Count: 12, Duration: time.Hour, Timeout: time.Hour}, 12, 0, 300 * ms},
		"callers stop at the time":      {Load{Callers: 4, Count: 99, Duration: 150 * ms, Timeout: time.Hour}, 8, 0, 200 * ms},
		"a rate ignores slow answers":   {Load{Rate: 1000, Count: 11, Duration: time.Hour, Timeout: time.Hour}, 11, 0, 110 * ms},
		"a rate stops at the time":      {Load{Rate: 10, Count: 99, Duration: 450 * ms, Timeout: time.Hour}, 5, 0, 500 * ms},
		"a tiny rate sends one request": {Load{Rate: 1e-30, Count: 99, Duration: time.Second, Timeout: time.Hour}, 1, 0, 100 * ms},
		"each request has a deadline":   {Load{Callers: 1, Count: 3, Duration: time.Hour, Timeout: 10 * ms}, 0, 3, 30 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				result := tc.load.Run(t.Context(), taking(100*ms))
				assert.Len(t, result.Latencies, tc.succeeded)
				assert.Equal(t, tc.failed, result.Failed())
				assert.InDelta(t, tc.elapsed, result.Elapsed, 10)
			})
		})
	}
}

func TestAnInterruptedLoadFinishesWhatItStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 50*ms)
		defer cancel()
		result := Load{Callers: 2, Count: 99, Duration: time.Hour, Timeout: time.Hour}.Run(ctx, taking(100*ms))
		assert.Equal(t, Result{Latencies: Latencies{100 * ms, 100 * ms}, Elapsed: 100 * ms}, result)
		assert.InDelta(t, 20, result.Rate(), 1e-9)
	})
}

func TestFailuresAreCountedByCode(t *testing.T) {
	result := Load{Callers: 1, Count: 3, Duration: time.Hour, Timeout: time.Hour}.Run(t.Context(), func(_ context.Context, number int) error {
		return status.Errorf([]codes.Code{codes.Unavailable, codes.ResourceExhausted}[number%2], "request %d", number)
	})
	assert.Equal(t, []Failure{{"Unavailable", 2, "request 0"}, {"ResourceExhausted", 1, "request 1"}}, result.Failures)
}

func TestMillis(t *testing.T) {
	var hundred Latencies
	for i := range 100 {
		hundred = append(hundred, time.Duration(100-i)*ms)
	}
	assert.Equal(t, []float64{1, 50, 99, 100}, []float64{hundred.Millis(0), hundred.Millis(50), hundred.Millis(99), hundred.Millis(100)})
	assert.Zero(t, Latencies{}.Millis(50))
}
