package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// inFlight bounds the reads that are on their way in one direction; past it, the sender waits.
const inFlight = 4096

type connection struct {
	link  *Link
	ctx   context.Context
	reset context.CancelFunc
	// damaged is set, with the link locked, once bytes are missing from the stream.
	damaged bool
}

// parcel is some bytes, or the error that ended the stream.
type parcel struct {
	due  time.Time
	data []byte
	err  error
}

func (c *connection) serve(near net.Conn) {
	defer c.reset()
	defer c.own(near)()
	// The near end has already connected, so it pays for the handshake's round trip here.
	if c.arrive(requests, time.Now().Add(2*c.link.oneWay())) != delivered {
		return
	}
	far, err := c.link.dialer()(c.ctx)
	if err != nil {
		c.reset()
		return
	}
	defer c.own(far)()
	var pumps sync.WaitGroup
	pumps.Go(func() { c.pump(requests, near, far) })
	pumps.Go(func() { c.pump(replies, far, near) })
	pumps.Wait()
}

// own makes a reset abort the socket, and returns the function that closes it in good order.
func (c *connection) own(socket net.Conn) (release func()) {
	stop := context.AfterFunc(c.ctx, func() {
		if tcp, ok := socket.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = socket.Close()
	})
	return func() {
		if stop() {
			_ = socket.Close()
		}
	}
}

func (c *connection) pump(way direction, from, to net.Conn) {
	parcels := make(chan parcel, inFlight)
	go c.read(from, parcels)
	for p := range parcels {
		switch {
		case c.arrive(way, p.due) != delivered:
			if p.err != nil {
				<-c.ctx.Done() // the end of the stream is lost too, so the connection stays open
			}
		case errors.Is(p.err, io.EOF):
			if half, ok := to.(interface{ CloseWrite() error }); ok {
				_ = half.CloseWrite()
			}
		case p.err != nil:
			c.reset()
		default:
			if _, err := to.Write(p.data); err != nil {
				return // the other pump reports it, in its turn
			}
		}
	}
}

func (c *connection) read(from net.Conn, parcels chan<- parcel) {
	defer close(parcels)
	buffer := make([]byte, 32<<10)
	for {
		size, err := from.Read(buffer) // a socket returns bytes or an error, never both
		select {
		case parcels <- parcel{time.Now().Add(c.link.oneWay()), bytes.Clone(buffer[:size]), err}:
		case <-c.ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// arrive waits until something due at the given time is delivered or lost.
func (c *connection) arrive(way direction, due time.Time) fate {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-c.ctx.Done():
		}
	}
	for c.ctx.Err() == nil {
		c.link.mu.Lock()
		fate, changed := c.link.fates[way], c.link.changed
		if c.damaged = c.damaged || fate == lost; c.damaged && way == replies {
			fate = lost
		}
		c.link.mu.Unlock()
		if fate != held {
			return fate
		}
		select {
		case <-changed:
		case <-c.ctx.Done():
		}
	}
	return lost
}
