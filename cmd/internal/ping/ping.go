// Package ping answers HTTP and UDP, so that players can measure their latency to a region.
package ping

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
)

const (
	maxPacket      = 1024
	maxConnections = 2048
	// clientTimeout frees the connection of a player who has gone quiet.
	clientTimeout = 5 * time.Second
)

// Options configure a Server.
type Options struct {
	HTTPAddr, UDPAddr string
	// Response is the body of every HTTP answer.
	Response string
	// Rate is how many packets a second are answered for each source address and port. 0 answers none.
	Rate float64
}

// Server holds both sockets.
type Server struct {
	listener net.Listener
	socket   *net.UDPConn
	response string
	limiter  *limiter
}

// Listen opens the sockets. Serve closes them.
func Listen(options Options) (*Server, error) {
	listener, err := net.Listen("tcp", options.HTTPAddr)
	if err != nil {
		return nil, fmt.Errorf("listening for HTTP: %w; free that port or choose another", err)
	}
	socket, err := net.ListenPacket("udp", options.UDPAddr)
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("listening for UDP: %w; free that port or choose another", err)
	}
	return &Server{listener, socket.(*net.UDPConn), options.Response, newLimiter(options.Rate)}, nil
}

// HTTPAddr is the address that the HTTP listener got.
func (s *Server) HTTPAddr() string { return s.listener.Addr().String() }

// UDPAddr is the address that the UDP socket got.
func (s *Server) UDPAddr() string { return s.socket.LocalAddr().String() }

// Serve answers until ctx ends. If either socket fails it returns, so that /live speaks for both.
func (s *Server) Serve(ctx context.Context) error {
	web := &http.Server{
		Handler:     http.HandlerFunc(s.answer),
		ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, IdleTimeout: clientTimeout,
		MaxHeaderBytes: 16 << 10,
	}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return web.Serve(netutil.LimitListener(s.listener, maxConnections)) })
	group.Go(s.echo)
	<-running.Done()
	closing := errors.Join(web.Close(), s.socket.Close())
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return closing
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")        // a cached answer measures nothing
	w.Header().Set("Access-Control-Allow-Origin", "*") // browser games ping from their own origin
	text := s.response
	if r.URL.Path == "/live" {
		text = "ok"
	}
	_, _ = io.WriteString(w, text)
}

func (s *Server) echo() error {
	// Windows fails a read that does not fit, so the buffer takes any packet.
	buffer, began := make([]byte, 64<<10), time.Now()
	for {
		size, source, err := s.socket.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return fmt.Errorf("reading UDP: %w", err)
		}
		if s.limiter.allow(source, time.Since(began)) {
			reply := bytes.TrimRight(buffer[:min(size, maxPacket)], "\x00")
			_, _ = s.socket.WriteToUDPAddrPort(reply, source) // one unreachable source concerns nobody else
		}
	}
}
