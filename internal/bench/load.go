// Package bench puts a bounded load on a call, and times it.
package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Call makes the request with this number, counting from 0.
type Call func(ctx context.Context, number int) error

// Load says how to send requests. It ends at Count or Duration, whichever comes first.
type Load struct {
	// Callers each send their next request when the last is answered: a closed loop.
	Callers int
	// Rate, if set, sends this many requests a second instead, whatever the answers: an open loop.
	Rate  float64
	Count int
	// Duration is how long requests may start.
	Duration time.Duration
	// Timeout is each request's deadline.
	Timeout time.Duration
}

// Run returns when every request that it started has ended. The end of ctx stops new
// requests only, since one that is cut short may allocate a server that is not counted.
func (l Load) Run(ctx context.Context, call Call) Result {
	starting, stop := context.WithTimeout(ctx, l.Duration)
	defer stop()
	var (
		mu      sync.Mutex
		result  Result
		running sync.WaitGroup
		began   = time.Now()
	)
	send := func(number int, due time.Time) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.Timeout)
		defer cancel()
		err := call(ctx, number)
		took := time.Since(due)
		mu.Lock()
		defer mu.Unlock()
		result.add(took, err)
	}
	if l.Rate > 0 {
		// Timing from when a request was due keeps a sender that falls behind from hiding the delay.
		for number := range l.Count {
			offset := float64(number) / l.Rate
			due := began.Add(time.Duration(offset * float64(time.Second)))
			if offset >= l.Duration.Seconds() || !sleepUntil(starting, due) {
				break
			}
			running.Go(func() { send(number, due) })
		}
	} else {
		var started atomic.Int64
		for range l.Callers {
			running.Go(func() {
				for n := int(started.Add(1)); n <= l.Count && starting.Err() == nil; n = int(started.Add(1)) {
					send(n-1, time.Now())
				}
			})
		}
	}
	running.Wait()
	result.Elapsed = time.Since(began)
	return result
}

func sleepUntil(ctx context.Context, due time.Time) bool {
	select {
	case <-time.After(time.Until(due)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
