package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

var errReset = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}

// segment is one write or, with end set, the end of the stream.
type segment struct {
	data []byte
	end  error
	due  time.Time
	// heldUntil must all be closed before it arrives.
	heldUntil []<-chan struct{}
	// unsentBy is the host that wrote it while frozen. If that host is killed before it thaws, it never left.
	unsentBy *freeze
}

// stream is one direction of a connection. It has no limit, so a write never blocks: TLS writes under a mutex,
// and a bubble's clock stands still while any goroutine waits for a mutex.
type stream struct {
	mu       sync.Mutex
	segments []segment
	deadline time.Time
	closed   bool
	changed  chan struct{}
}

func newStream() *stream { return &stream{changed: make(chan struct{}, 1)} }

func (s *stream) change(edit func()) {
	s.mu.Lock()
	edit()
	s.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *stream) send(one segment) {
	s.change(func() {
		if !s.closed {
			s.segments = append(s.segments, one)
		}
	})
}

// wait is what a read needs before it tries again: a channel to close, or a time to come. Either may be unset.
type wait struct {
	closing <-chan struct{}
	until   time.Time
}

func (s *stream) take(p []byte, reader *Host) (n int, next wait, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	next.until = s.deadline
	if s.closed {
		return 0, next, net.ErrClosed
	}
	if !s.deadline.IsZero() && !now.Before(s.deadline) {
		return 0, next, os.ErrDeadlineExceeded
	}
	if frozen := reader.frozen.Load(); frozen != nil {
		next.closing = frozen.over
		return 0, next, nil
	}
	for n < len(p) && len(s.segments) > 0 {
		first := &s.segments[0]
		for _, held := range first.heldUntil {
			if !isClosed(held) {
				next.closing = held
				return n, next, nil
			}
		}
		if first.due.After(now) {
			if next.until.IsZero() || first.due.Before(next.until) {
				next.until = first.due
			}
			return n, next, nil
		}
		if first.unsentBy != nil && first.unsentBy.fatal {
			first.end = errReset
		}
		if first.end != nil {
			return n, next, first.end
		}
		copied := copy(p[n:], first.data)
		if n, first.data = n+copied, first.data[copied:]; len(first.data) == 0 {
			s.segments = s.segments[1:]
		}
	}
	return n, next, nil
}

// conn is one end of a connection. One goroutine at a time may read it.
type conn struct {
	// flow is that of what this end writes.
	flow          Flow
	local, remote net.Addr
	in, out       *stream
	closing       sync.Once
}

func (c *conn) Read(p []byte) (int, error) {
	for len(p) > 0 {
		n, next, err := c.in.take(p, c.flow.From)
		if n > 0 {
			return n, nil
		}
		if err != nil {
			return 0, err
		}
		var rings <-chan time.Time
		if !next.until.IsZero() {
			rings = time.After(time.Until(next.until)) // resetting one timer would have the runtime scan all the others
		}
		select {
		case <-c.in.changed:
		case <-next.closing:
		case <-rings:
		}
	}
	return 0, nil
}

func (c *conn) Write(p []byte) (int, error) {
	c.in.mu.Lock()
	closed := c.in.closed
	c.in.mu.Unlock()
	if closed || c.flow.From.Dead() {
		return 0, net.ErrClosed
	}
	c.send(segment{data: bytes.Clone(p)})
	return len(p), nil
}

func (c *conn) send(one segment) {
	network := c.flow.From.network
	one.due = time.Now().Add(network.delay(c.flow))
	for _, r := range network.rulesOn(c.flow) {
		if r.action != refuse {
			one.heldUntil = append(one.heldUntil, r.lifted)
		}
		if r.action == lose {
			one.end = errReset
			c.in.send(segment{end: errReset, heldUntil: one.heldUntil})
		}
	}
	if one.unsentBy = c.flow.From.frozen.Load(); one.unsentBy != nil {
		one.heldUntil = append(one.heldUntil, one.unsentBy.over)
	}
	c.out.send(one)
}

func (c *conn) Close() error {
	c.end(io.EOF)
	return nil
}

// end closes this side. The other reads what was written before, and then seen.
func (c *conn) end(seen error) {
	c.closing.Do(func() {
		c.in.change(func() { c.in.closed, c.in.segments = true, nil })
		c.send(segment{end: seen})
		network := c.flow.From.network
		network.mu.Lock()
		defer network.mu.Unlock()
		delete(network.conns, c)
	})
}

func (c *conn) LocalAddr() net.Addr              { return c.local }
func (c *conn) RemoteAddr() net.Addr             { return c.remote }
func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.change(func() { c.in.deadline = t })
	return nil
}
