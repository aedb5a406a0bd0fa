// Package inflight bounds the memory that calls hold, from their first byte to their answer.
// A request is counted before it is read and again before it is decoded, so that refusing it costs little.
package inflight

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// The limits that docs/limits.md states.
const (
	maxCalls = 50_000
	// ordinaryBytes come with every call, so no amount of larger requests can crowd out an ordinary one.
	ordinaryBytes = 16 << 10
	// Medium requests, of up to mediumBytes each, have a pool that large ones cannot fill.
	mediumBytes = 256 << 10
	mediumPool  = 256 << 20
	largePool   = 64 << 20
)

// RetryAfter is the pause to advise with ErrFull. Most calls end sooner.
const RetryAfter = time.Second

// ErrFull marks a call that would be served if the allocator held less.
var ErrFull = errors.New("the allocator is overloaded")

// Budget is what all calls share.
type Budget struct {
	uploadTimeout time.Duration

	mu                   sync.Mutex
	calls, medium, large pool
}

// NewBudget allows each request uploadTimeout to arrive.
func NewBudget(uploadTimeout time.Duration) *Budget {
	return &Budget{uploadTimeout: uploadTimeout, calls: newPool(maxCalls), medium: newPool(mediumPool), large: newPool(largePool)}
}

// pool is an amount that callers share. None may hold more than it leaves free, so one gets half, and there is room for the next.
type pool struct {
	free int
	held map[string]int
}

func newPool(size int) pool { return pool{free: size, held: map[string]int{}} }

func (p *pool) allows(caller string, more int) bool { return p.held[caller]+more <= p.free-more }

func (p *pool) add(caller string, amount int) {
	p.free -= amount
	if p.held[caller] += amount; p.held[caller] == 0 {
		delete(p.held, caller)
	}
}

// Call is one call's part of a Budget. End may be called from any goroutine, and the other methods from one at a time.
type Call struct {
	budget *Budget
	caller string
	// The bytes of the call's headers, of its latest message, and of the lists and maps decoded from that.
	headers, message, decoded int

	// The budget's lock guards these. An ordinary call has no pool.
	pool  *pool
	held  int
	ended bool
}

// Begin counts a call whose headers have arrived. Unless it fails, the call must End.
func (b *Budget) Begin(caller string, headerBytes int) (*Call, error) {
	b.mu.Lock()
	inProgress, allowed := b.calls.held[caller], b.calls.allows(caller, 1)
	if allowed {
		b.calls.add(caller, 1)
	}
	b.mu.Unlock()
	if !allowed {
		return nil, fmt.Errorf("%w: this caller has %d calls in progress, which is its share; retry in %s", ErrFull, inProgress, RetryAfter)
	}
	c := &Call{budget: b, caller: caller, headers: headerBytes}
	if err := c.hold(0); err != nil {
		c.End()
		return nil, err
	}
	return c, nil
}

// End gives back all that the call holds. It may be repeated.
func (c *Call) End() {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if c.ended {
		return
	}
	c.ended = true
	c.budget.calls.add(c.caller, -1)
	if c.pool != nil {
		c.pool.add(c.caller, -c.held)
	}
}

// hold makes the call's part its headers and this many bytes. If it fails, the call keeps what it had.
func (c *Call) hold(bytes int) error {
	var into *pool
	switch bytes += c.headers; {
	case bytes > mediumBytes:
		into = &c.budget.large
	case bytes > ordinaryBytes:
		into = &c.budget.medium
	case c.pool == nil:
		return nil
	}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if c.ended { // a stream's reader can outlive its handler
		return nil
	}
	more := bytes
	if into == c.pool {
		more -= c.held
	}
	if into != nil && more > 0 && !into.allows(c.caller, more) {
		return fmt.Errorf("%w: this request needs %d KiB of memory, and large requests or unfinished uploads fill this caller's share; "+
			"retry in %s, or send less at once", ErrFull, bytes>>10, RetryAfter)
	}
	if c.pool != nil {
		c.pool.add(c.caller, -c.held)
	}
	if c.pool, c.held = into, bytes; into != nil {
		into.add(c.caller, bytes)
	}
	return nil
}
