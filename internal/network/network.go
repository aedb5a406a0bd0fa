// Package network lets an allocator run on a network other than the machine's, such as a simulated one.
package network

import (
	"context"
	"net"

	"github.com/hashicorp/memberlist"
)

// Network is all that an allocator asks of a network, apart from its API server and the gateway's listeners.
// Addresses are host:port. Wherever one is taken, nil means the machine's own.
type Network interface {
	Dial(ctx context.Context, address string) (net.Conn, error)
	// Listen returns a listener whose address is a *net.TCPAddr.
	Listen(address string) (net.Listener, error)
	Gossip(address string) (memberlist.Transport, error)
}
