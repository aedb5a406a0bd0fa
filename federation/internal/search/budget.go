package search

import (
	"sync"
	"time"
)

const (
	mostRetries       = 20
	retriesPerRequest = 0.1
	retriesPerSecond  = 2
)

// Budget keeps retries to about a tenth of requests, so that an outage cannot multiply load.
// The zero value is full.
type Budget struct {
	mu    sync.Mutex
	spent float64
	at    time.Time
}

// Earn notes a request.
func (b *Budget) Earn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = max(0, b.spent-retriesPerRequest)
}

// Spend reports whether a retry may be sent.
func (b *Budget) Spend(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.After(b.at) {
		b.spent, b.at = max(0, b.spent-now.Sub(b.at).Seconds()*retriesPerSecond), now
	}
	if b.spent+1 > mostRetries {
		return false
	}
	b.spent++
	return true
}
