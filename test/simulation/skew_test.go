package simulation

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

// skewedPeer makes regions' clocks disagree, although a bubble has one. Each region reads that clock as its own, so
// a time that crosses a link is moved by the difference between its two ends.
type skewedPeer struct {
	peerv1.PeerServer
	// callerAhead is how far the calling region's clock is ahead of this one's.
	callerAhead func(context.Context) time.Duration
}

func (s skewedPeer) Claim(ctx context.Context, r *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return skewed(ctx, s.PeerServer.Claim, r, s.callerAhead(ctx))
}

func (s skewedPeer) ClaimStrictly(ctx context.Context, r *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return skewed(ctx, s.PeerServer.ClaimStrictly, r, s.callerAhead(ctx))
}

func (s skewedPeer) AwaitGame(ctx context.Context, r *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error) {
	return skewed(ctx, s.PeerServer.AwaitGame, r, s.callerAhead(ctx))
}

func (s skewedPeer) Check(ctx context.Context, r *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	return skewed(ctx, s.PeerServer.Check, r, s.callerAhead(ctx))
}

func (s skewedPeer) UseKey(ctx context.Context, r *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	return skewed(ctx, s.PeerServer.UseKey, r, s.callerAhead(ctx))
}

func (s skewedPeer) TakeBack(ctx context.Context, r *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	return skewed(ctx, s.PeerServer.TakeBack, r, s.callerAhead(ctx))
}

func (s skewedPeer) Watch(stream peerv1.Peer_WatchServer) error {
	return s.PeerServer.Watch(skewedWatch{stream, s.callerAhead(stream.Context())})
}

type skewedWatch struct {
	peerv1.Peer_WatchServer
	callerAhead time.Duration
}

func (w skewedWatch) Send(update *peerv1.Update) error {
	return w.Peer_WatchServer.Send(shifted(update, -w.callerAhead))
}

func skewed[Request, Reply proto.Message](
	ctx context.Context, serve func(context.Context, Request) (Reply, error), request Request, callerAhead time.Duration,
) (Reply, error) {
	reply, err := serve(ctx, shifted(request, callerAhead))
	return shifted(reply, -callerAhead), err
}

// shifted returns a copy in which every time is moved. In the peer protocol, those are "now" and the fields that end in "_at".
func shifted[M proto.Message](message M, by time.Duration) M {
	if by == 0 {
		return message
	}
	message = proto.CloneOf(message)
	shift(message.ProtoReflect(), by.Milliseconds())
	return message
}

func shift(message protoreflect.Message, milliseconds int64) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch inner := field.Message(); {
		case field.Name() == "now" || strings.HasSuffix(string(field.Name()), "_at"):
			message.Set(field, protoreflect.ValueOfInt64(value.Int()+milliseconds))
		case inner == nil || inner.ParentFile() != field.ParentFile() || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				shift(value.List().Get(i).Message(), milliseconds)
			}
		default:
			shift(value.Message(), milliseconds)
		}
		return true
	})
}
