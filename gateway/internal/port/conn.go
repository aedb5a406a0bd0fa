package port

import (
	"bytes"
	"io"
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

// http2Conn is a TLS connection that has agreed on HTTP/2, which net/http is to serve as if it were unencrypted.
//
// net/http allows a client two seconds between its preface and its first frame, which one on a busy machine can miss.
// So the preface is held back until that frame has begun, under the longer limit on reading headers.
type http2Conn struct {
	net.Conn
	opening *bytes.Reader
}

func (c *http2Conn) Read(into []byte) (int, error) {
	if c.opening == nil {
		const prefaceBytes, frameHeaderBytes = 24, 9
		opening := make([]byte, prefaceBytes+frameHeaderBytes)
		if _, err := io.ReadFull(c.Conn, opening); err != nil {
			return 0, err
		}
		c.opening = bytes.NewReader(opening)
	}
	if c.opening.Len() > 0 {
		return c.opening.Read(into)
	}
	return c.Conn.Read(into)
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
