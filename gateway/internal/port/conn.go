package port

import (
	"net"
	"sync"
)

// conn tells when it has been closed, by whichever layer.
type conn struct {
	net.Conn
	closed chan struct{}
	once   sync.Once
	// saidHello and onlyGRPC are set during the TLS handshake.
	saidHello, onlyGRPC bool
}

func (c *conn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// soleListener hands a server its one connection.
type soleListener struct {
	addr    net.Addr
	pending chan net.Conn
	once    sync.Once
}

func newSoleListener(c net.Conn) *soleListener {
	l := &soleListener{addr: c.LocalAddr(), pending: make(chan net.Conn, 1)}
	l.pending <- c
	return l
}

func (l *soleListener) Accept() (net.Conn, error) {
	if c, open := <-l.pending; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *soleListener) Close() error {
	l.once.Do(func() { close(l.pending) })
	if unserved, waiting := <-l.pending; waiting {
		return unserved.Close()
	}
	return nil
}

func (l *soleListener) Addr() net.Addr { return l.addr }
