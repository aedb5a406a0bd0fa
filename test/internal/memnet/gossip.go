package memnet

import (
	"bytes"
	"context"
	"net"
	"time"

	"github.com/hashicorp/memberlist"
)

// gossip is memberlist's pair of sockets on one port.
type gossip struct {
	*listener
	packets chan *memberlist.Packet
}

// Gossip returns a transport for memberlist, on an IP and port.
func (h *Host) Gossip(address string) (memberlist.Transport, error) {
	l, err := h.listen(address)
	if err != nil {
		return nil, err
	}
	g := &gossip{listener: l, packets: make(chan *memberlist.Packet, backlog)}
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	h.gossips[uint16(l.addr.Port)] = g
	return g, nil
}

func (g *gossip) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return g.addr.IP, g.addr.Port, nil
}
func (g *gossip) PacketCh() <-chan *memberlist.Packet { return g.packets }
func (g *gossip) StreamCh() <-chan net.Conn           { return g.accepted }
func (g *gossip) Shutdown() error                     { return g.Close() }

func (g *gossip) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return g.host.Dial(ctx, address)
}

// WriteTo sends a datagram. Its sender never learns that it was dropped.
func (g *gossip) WriteTo(data []byte, address string) (time.Time, error) {
	n := g.host.network
	to, port, err := n.resolve(address)
	if err != nil {
		return time.Time{}, err
	}
	flow := Flow{From: g.host, To: to}
	if g.host.Dead() || g.host.Frozen() || len(n.rulesOn(flow)) > 0 {
		return time.Now(), nil
	}
	packet := &memberlist.Packet{Buf: bytes.Clone(data), From: net.UDPAddrFromAddrPort(g.addr.AddrPort())}
	time.AfterFunc(n.delay(flow), func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if receiver := to.gossips[port]; receiver != nil && !to.Dead() && !to.Frozen() {
			packet.Timestamp = time.Now()
			select {
			case receiver.packets <- packet:
			default:
			}
		}
	})
	return time.Now(), nil
}
