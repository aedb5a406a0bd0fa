// Package ticks measures how long another party has been silent, in a way that slows down when this process is short of CPU.
package ticks

import (
	"context"
	"runtime"
	"time"
)

// Every ticks once a period at most, until ctx ends. As with a time.Ticker, a slow reader misses ticks.
func Every(ctx context.Context, period time.Duration) <-chan struct{} {
	ticks := make(chan struct{}, 1)
	go func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			// Go runs what a timer wakes next, but queues what the network wakes behind all other work.
			// Yielding joins that queue, so ticks cannot overtake an answer that has already arrived.
			runtime.Gosched()
			select {
			case ticks <- struct{}{}:
			default:
			}
		}
	}()
	return ticks
}
