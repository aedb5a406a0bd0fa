// Package ticks measures how long another party has been silent, in a way that slows down when this process is short of CPU.
package ticks

import (
	"context"
	"runtime"
	"time"
)

// Every ticks until ctx ends. Each period begins when the last tick is read, so unlike a time.Ticker it never catches up after a delay.
func Every(ctx context.Context, period time.Duration) <-chan struct{} {
	ticks := make(chan struct{})
	go func() {
		for {
			select {
			case <-time.After(period):
			case <-ctx.Done():
				return
			}
			// Go runs what a timer wakes next, but queues what the network wakes behind all other work.
			// Yielding joins that queue, so ticks cannot overtake an answer that has already arrived.
			runtime.Gosched()
			select {
			case ticks <- struct{}{}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ticks
}
