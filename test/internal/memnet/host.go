package memnet

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	backlog = 128
	// firstFreePort and those after it are given to clients, and to listeners that ask for any.
	firstFreePort = 32768
)

var errDead = errors.New("the process is dead")

// Host is one process, with an address of its own.
type Host struct {
	// Zone is for rules and delays to tell hosts apart.
	Zone string
	IP   netip.Addr

	network *Network
	frozen  atomic.Pointer[freeze]
	dead    atomic.Bool

	// The network's mutex guards these.
	listeners map[uint16]*listener
	gossips   map[uint16]*gossip
	portsUsed uint16
}

// freeze is one spell of being frozen. fatal may be read once over is closed.
type freeze struct {
	over  chan struct{}
	fatal bool
}

// Host starts a process. It takes the address over from any earlier one.
func (n *Network) Host(zone string, ip netip.Addr) *Host {
	h := &Host{Zone: zone, IP: ip, network: n, listeners: map[uint16]*listener{}, gossips: map[uint16]*gossip{}}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts[ip.String()] = h
	return h
}

// HostAt returns the host that has, or last had, the address of one end of a connection.
func (n *Network) HostAt(addr net.Addr) *Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.hosts[addr.(*net.TCPAddr).IP.String()]
}

// Freeze lets nothing in or out until Thaw. Unlike those of a stopped process, the host's timers run on.
func (h *Host) Freeze() {
	if !h.Dead() {
		h.frozen.CompareAndSwap(nil, &freeze{over: make(chan struct{})})
	}
}

// Thaw delivers what was held.
func (h *Host) Thaw() { h.endFreeze(false) }

func (h *Host) endFreeze(fatal bool) {
	if frozen := h.frozen.Swap(nil); frozen != nil {
		frozen.fatal = fatal
		close(frozen.over)
	}
}

// Frozen reports whether the host is frozen now.
func (h *Host) Frozen() bool { return h.frozen.Load() != nil }

// Dead reports whether the host was killed.
func (h *Host) Dead() bool { return h.dead.Load() }

// Kill resets the host's connections. What it sent before still arrives, and nothing that its goroutines do later leaves it.
func (h *Host) Kill() {
	h.dead.Store(true)
	h.endFreeze(true)
	for _, c := range h.network.connections(func(c *conn) bool { return c.flow.From == h }) {
		c.end(errReset)
	}
}

// awake waits out a freeze, and fails for a dead host.
func (h *Host) awake(ctx context.Context) error {
	if frozen := h.frozen.Load(); frozen != nil {
		if err := await(ctx, frozen.over); err != nil {
			return err
		}
	}
	if h.Dead() {
		return errDead
	}
	return nil
}

// Dial connects to an IP and port, or to a balancer.
func (h *Host) Dial(ctx context.Context, address string) (net.Conn, error) {
	c, err := h.dial(ctx, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	return c, nil
}

func (h *Host) dial(ctx context.Context, address string) (net.Conn, error) {
	n := h.network
	if err := h.awake(ctx); err != nil {
		return nil, err
	}
	n.mu.Lock()
	pick := n.balancers[address]
	n.mu.Unlock()
	if pick != nil {
		backend, ok := pick()
		if !ok {
			return nil, syscall.ECONNREFUSED
		}
		address = backend
	}
	to, port, err := n.resolve(address)
	if err != nil {
		return nil, err
	}
	flow := Flow{From: h, To: to}
	for _, leg := range []Flow{flow, flow.reverse()} {
		for _, r := range n.rulesOn(leg) {
			if r.action == refuse && !leg.Reply {
				return nil, syscall.ECONNREFUSED
			}
			if r.action == hold {
				if err := await(ctx, r.lifted); err != nil {
					return nil, err
				}
			}
		}
		if err := await(ctx, time.After(n.delay(leg))); err != nil {
			return nil, err
		}
	}
	return n.connect(flow, port)
}

func (n *Network) resolve(address string) (*Host, uint16, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, 0, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if host := n.hosts[parsed.Addr().String()]; host != nil {
		return host, parsed.Port(), nil
	}
	return nil, 0, syscall.EHOSTUNREACH
}

func (n *Network) connect(flow Flow, port uint16) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := flow.To.listeners[port]
	if l == nil || len(l.accepted) == backlog || flow.To.Dead() || flow.From.Dead() {
		return nil, syscall.ECONNREFUSED
	}
	there, back, from := newStream(), newStream(), flow.From.addr(flow.From.freePort())
	client := &conn{flow: flow, local: from, remote: l.addr, in: back, out: there}
	server := &conn{flow: flow.reverse(), local: l.addr, remote: from, in: there, out: back}
	n.conns[client], n.conns[server] = struct{}{}, struct{}{}
	l.accepted <- server
	return client, nil
}

func (h *Host) addr(port uint16) *net.TCPAddr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(h.IP, port))
}

func (h *Host) freePort() uint16 {
	h.portsUsed++
	return firstFreePort | h.portsUsed
}

type listener struct {
	host     *Host
	addr     *net.TCPAddr
	accepted chan net.Conn
	closed   chan struct{}
}

// Listen takes connections to an IP and port. Port 0 picks one.
func (h *Host) Listen(address string) (net.Listener, error) { return h.listen(address) }

func (h *Host) listen(address string) (*listener, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	port := parsed.Port()
	if port == 0 {
		port = h.freePort()
	}
	if h.listeners[port] != nil {
		return nil, syscall.EADDRINUSE
	}
	h.listeners[port] = &listener{host: h, addr: h.addr(port), accepted: make(chan net.Conn, backlog), closed: make(chan struct{})}
	return h.listeners[port], nil
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.accepted:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.host.network.mu.Lock()
	if !isClosed(l.closed) {
		close(l.closed)
		delete(l.host.listeners, uint16(l.addr.Port))
	}
	l.host.network.mu.Unlock()
	for {
		select {
		case unaccepted := <-l.accepted:
			unaccepted.(*conn).end(errReset)
		default:
			return nil
		}
	}
}

// Through makes HTTP requests that bypass the network, such as those to an API server in memory, freeze and die with the host.
func (h *Host) Through(next http.RoundTripper) http.RoundTripper { return hostTransport{h, next} }

type hostTransport struct {
	host *Host
	next http.RoundTripper
}

func (t hostTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.host.awake(request.Context()); err != nil {
		return nil, err
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = hostBody{ReadCloser: response.Body, host: t.host, ctx: request.Context()}
	}
	return response, err
}

type hostBody struct {
	io.ReadCloser
	host *Host
	ctx  context.Context
}

func (b hostBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err := b.host.awake(b.ctx); err != nil {
		return 0, err
	}
	return n, err
}

func await[T any](ctx context.Context, c <-chan T) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
