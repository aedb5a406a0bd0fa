package faults

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/stats"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// skewedPeer makes a region's clock look as if it were ahead of its caller's. A process's clock cannot be set,
// so each time that crosses between them is shifted instead, which neither side can tell from the real thing.
type skewedPeer struct {
	peerv1.UnsafePeerServer
	far peerv1.PeerClient
	// ahead is in milliseconds.
	ahead int64
}

// skewed puts a skewedPeer into each connection of a link. It has both regions' identities.
func skewed(near, far *tls.Config, ahead time.Duration) func(link.Dial) link.Dial {
	return func(dial link.Dial) link.Dial {
		return func(ctx context.Context) (net.Conn, error) {
			socket, err := dial(ctx)
			if err != nil {
				return nil, err
			}
			var used atomic.Bool
			conn, err := grpc.NewClient("passthrough:///"+ports.Loopback, grpc.WithTransportCredentials(credentials.NewTLS(near)),
				grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
					if used.Swap(true) {
						return nil, errors.New("the connection has ended")
					}
					return socket, nil
				}))
			if err != nil {
				return nil, errors.Join(err, socket.Close())
			}
			listener, err := net.Listen("tcp", ports.Addr(0))
			if err != nil {
				return nil, errors.Join(err, socket.Close(), conn.Close())
			}
			server := grpc.NewServer(grpc.Creds(credentials.NewTLS(far)), grpc.StatsHandler(closeAtEnd{conn}))
			peerv1.RegisterPeerServer(server, skewedPeer{far: peerv1.NewPeerClient(conn), ahead: ahead.Milliseconds()})
			go func() { _ = server.Serve(listener) }() // ends with GracefulStop
			go func() {
				awaitEnd(conn)
				server.GracefulStop()
				_ = conn.Close()
			}()
			return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		}
	}
}

// awaitEnd connects, and returns when that connection takes no more calls.
func awaitEnd(conn *grpc.ClientConn) {
	conn.Connect()
	conn.WaitForStateChange(context.Background(), connectivity.Idle)
	conn.WaitForStateChange(context.Background(), connectivity.Connecting)
	conn.WaitForStateChange(context.Background(), connectivity.Ready)
}

// closeAtEnd closes the far connection when the near one ends.
type closeAtEnd struct{ far *grpc.ClientConn }

func (closeAtEnd) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (closeAtEnd) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (closeAtEnd) HandleRPC(context.Context, stats.RPCStats)                         {}

func (c closeAtEnd) HandleConn(_ context.Context, event stats.ConnStats) {
	if _, ended := event.(*stats.ConnEnd); ended {
		_ = c.far.Close()
	}
}

func (p skewedPeer) Watch(near peerv1.Peer_WatchServer) error {
	far, err := p.far.Watch(near.Context())
	if err != nil {
		return err
	}
	go func() {
		for ping, err := near.Recv(); err == nil && far.Send(ping) == nil; {
			ping, err = near.Recv()
		}
		_ = far.CloseSend()
	}()
	for {
		update, err := far.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		update.Now += p.ahead
		p.shift(update.GetKeysAdded()...)
		if err := near.Send(update); err != nil {
			return err
		}
	}
}

func (p skewedPeer) Claim(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return p.shiftReply(p.far.Claim(ctx, p.shiftClaim(request)))
}

func (p skewedPeer) ClaimStrictly(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return p.shiftReply(p.far.ClaimStrictly(ctx, p.shiftClaim(request)))
}

func (p skewedPeer) AwaitGame(ctx context.Context, request *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error) {
	p.shiftClaim(request.GetClaim())
	return p.shiftReply(p.far.AwaitGame(ctx, request))
}

func (p skewedPeer) shiftClaim(request *peerv1.ClaimRequest) *peerv1.ClaimRequest {
	request.SentAt -= p.ahead
	request.ExpiresAt -= p.ahead
	return request
}

func (p skewedPeer) shiftReply(reply *peerv1.ClaimResponse, err error) (*peerv1.ClaimResponse, error) {
	p.shift(reply.GetReplayed())
	return reply, err
}

func (p skewedPeer) Check(ctx context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	reply, err := p.far.Check(ctx, request)
	p.shift(reply.GetHolding())
	return reply, err
}

func (p skewedPeer) UseKey(ctx context.Context, request *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	return p.far.UseKey(ctx, request)
}

func (p skewedPeer) TakeBack(ctx context.Context, request *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	for _, item := range request.GetItems() {
		item.ExpiresAt -= p.ahead
	}
	return p.far.TakeBack(ctx, request)
}

func (p skewedPeer) shift(holdings ...*peerv1.KeyHolding) {
	for _, holding := range holdings {
		if holding != nil {
			holding.SentAt += p.ahead
		}
	}
}

func (p skewedPeer) ReportDemand(ctx context.Context, request *peerv1.ReportDemandRequest) (*peerv1.ReportDemandResponse, error) {
	return p.far.ReportDemand(ctx, request)
}

func (p skewedPeer) PageMatches(ctx context.Context, request *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	return p.far.PageMatches(ctx, request)
}

func (p skewedPeer) FindEnd(ctx context.Context, request *peerv1.FindEndRequest) (*peerv1.FindEndResponse, error) {
	reply, err := p.far.FindEnd(ctx, request)
	if reply.GetEnded() != nil {
		reply.SentAt += p.ahead
	}
	return reply, err
}

// StreamMatches shifts nothing: the far side's clock is only ever handed back to it.
func (p skewedPeer) StreamMatches(request *peerv1.StreamMatchesRequest, near peerv1.Peer_StreamMatchesServer) error {
	far, err := p.far.StreamMatches(near.Context(), request)
	for err == nil {
		var update *peerv1.MatchUpdate
		if update, err = far.Recv(); err == nil {
			err = near.Send(update)
		}
	}
	return err
}
