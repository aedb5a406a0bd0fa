package gateway

import (
	"sync"
	"time"
)

// activity follows the calls in flight, so that shutdown cuts none. Streams do not count.
type activity struct {
	mu       sync.Mutex
	inFlight int
	lastEnd  time.Time
}

func (a *activity) begin() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inFlight++
}

func (a *activity) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inFlight--
	a.lastEnd = time.Now()
}

func (a *activity) quietFor(length time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.inFlight == 0 && time.Since(a.lastEnd) >= length
}

// wait returns when no call is in flight. The back end may still be finishing one whose connection has closed.
func (a *activity) wait() {
	for !a.quietFor(0) {
		time.Sleep(10 * time.Millisecond)
	}
}
