// Package link is a TCP proxy that behaves like a long or broken network path.
package link

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// Dial opens a connection to the far end.
type Dial func(context.Context) (net.Conn, error)

type direction int

const (
	requests direction = iota // from the end that connects
	replies
)

type fate int

const (
	delivered fate = iota
	// held bytes arrive once the link heals, as TCP would resend them.
	held
	lost
)

// Link carries the connections that one party opens to another.
type Link struct {
	addr string

	mu                sync.Mutex
	dial              Dial
	listener          net.Listener // nil while refusing
	connections       map[*connection]struct{}
	roundTrip, jitter time.Duration
	fates             [2]fate
	changed           chan struct{}
}

// Listen opens a healthy link with no delay. The address must name its port, which Heal may listen on again.
func Listen(addr string, dial Dial) (*Link, error) {
	l := &Link{addr: addr, dial: dial, connections: map[*connection]struct{}{}, changed: make(chan struct{})}
	return l, l.Heal()
}

// Addr is where the near end connects.
func (l *Link) Addr() string { return l.addr }

// Delay makes a round trip take the given time and up to jitter more. Bytes stay in order, and
// throughput is not limited. Healing does not change it.
func (l *Link) Delay(roundTrip, jitter time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roundTrip, l.jitter = roundTrip, jitter
}

// Divert changes how later connections reach the far end, such as through a proxy. Healing does not change it.
func (l *Link) Divert(through func(Dial) Dial) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dial = through(l.dial)
}

func (l *Link) dialer() Dial {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dial
}

// Cut silences the link both ways. Neither end is told, and what they send arrives after Heal.
func (l *Link) Cut() {
	l.CutRequests()
	l.CutReplies()
}

// CutRequests silences only the way from the end that connects.
func (l *Link) CutRequests() { l.set(requests, held) }

// CutReplies silences only the way back.
func (l *Link) CutReplies() { l.set(replies, held) }

// LoseReplies delivers requests and discards what comes back, for good.
// Heal resets each connection that lost anything.
func (l *Link) LoseReplies() { l.set(replies, lost) }

func (l *Link) set(way direction, to fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates[way] = to
	l.announce()
}

func (l *Link) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// Refuse resets every connection and refuses new ones.
func (l *Link) Refuse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener != nil {
		_ = l.listener.Close()
		l.listener = nil
	}
	for c := range l.connections {
		c.reset()
	}
}

// Close ends the link.
func (l *Link) Close() { l.Refuse() }

// Heal ends every fault.
func (l *Link) Heal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.connections {
		if c.damaged {
			c.reset()
		}
	}
	l.fates = [2]fate{}
	l.announce()
	if l.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp", l.addr)
	if err != nil {
		return err
	}
	l.listener = listener
	go l.accept(listener)
	return nil
}

func (l *Link) accept(listener net.Listener) {
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		c := &connection{link: l}
		c.ctx, c.reset = context.WithCancel(context.Background())
		l.mu.Lock()
		l.connections[c] = struct{}{}
		if l.listener != listener {
			c.reset()
		}
		l.mu.Unlock()
		go func() {
			c.serve(near)
			l.mu.Lock()
			defer l.mu.Unlock()
			delete(l.connections, c)
		}()
	}
}

func (l *Link) oneWay() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return (l.roundTrip + rand.N(l.jitter+1)) / 2
}
