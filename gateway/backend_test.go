package gateway_test

import (
	"context"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// backEnd records what reaches it, and gives a server unless onAllocate says otherwise.
type backEnd struct {
	billetv1.UnimplementedAllocatorServer
	peerv1.UnimplementedPeerServer
	onAllocate func(context.Context, *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error)
	// onWatch runs after a watch has sent its first message. Unset, the watch then ends.
	onWatch func(context.Context) error

	calls atomic.Int64
	last  atomic.Pointer[proto.Message]
}

func (b *backEnd) saw(request proto.Message) {
	b.calls.Add(1)
	b.last.Store(&request)
}

func (b *backEnd) lastRequest() proto.Message { return *b.last.Load() }

func allocated() *billetv1.AllocateResponse {
	return &billetv1.AllocateResponse{
		Cluster:  "eu",
		Attempts: []*billetv1.Attempt{{Cluster: "us", Outcome: billetv1.Outcome_FULL}, {Cluster: "eu", Outcome: billetv1.Outcome_ALLOCATED}},
		Server: &allocation.AllocationResponse{
			GameServerName: "arena-1", Address: "127.0.0.1", Source: "local",
			Ports: []*allocation.AllocationResponse_GameServerStatusPort{{Name: "default", Port: 7000}},
		},
	}
}

func (b *backEnd) Allocate(ctx context.Context, r *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	b.saw(r)
	if b.onAllocate != nil {
		return b.onAllocate(ctx, r)
	}
	return allocated(), nil
}

func (b *backEnd) usedKey(use string, r *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	b.saw(r)
	return &billetv1.KeyResponse{Cluster: use}, nil
}

func (b *backEnd) Lookup(_ context.Context, r *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return b.usedKey("lookup", r)
}

func (b *backEnd) Confirm(_ context.Context, r *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return b.usedKey("confirm", r)
}

func (b *backEnd) Release(_ context.Context, r *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return b.usedKey("release", r)
}

func (b *backEnd) Explain(_ context.Context, r *billetv1.AllocateRequest) (*billetv1.ExplainResponse, error) {
	b.saw(r)
	return &billetv1.ExplainResponse{KeyCluster: "explain"}, nil
}

func (b *backEnd) Status(_ context.Context, r *billetv1.StatusRequest) (*billetv1.StatusResponse, error) {
	b.saw(r)
	return &billetv1.StatusResponse{Cluster: "status"}, nil
}

func (b *backEnd) ListMatches(_ context.Context, r *billetv1.ListMatchesRequest) (*billetv1.ListMatchesResponse, error) {
	b.saw(r)
	return &billetv1.ListMatchesResponse{NextPageToken: "list"}, nil
}

func (b *backEnd) WatchMatches(r *billetv1.WatchMatchesRequest, stream billetv1.Allocator_WatchMatchesServer) error {
	b.saw(r)
	err := stream.Send(&billetv1.WatchMatchesResponse{Events: []*billetv1.MatchEvent{{Type: billetv1.MatchEvent_SYNCED}}})
	if err != nil || b.onWatch == nil {
		return err
	}
	return b.onWatch(stream.Context())
}

func (b *backEnd) Claim(_ context.Context, r *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	b.saw(r)
	return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED}, nil
}

func (b *backEnd) Check(_ context.Context, r *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	b.saw(r)
	return &peerv1.CheckResponse{}, nil
}

func (b *backEnd) UseKey(_ context.Context, r *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	b.saw(r)
	return &peerv1.UseKeyResponse{}, nil
}

func (b *backEnd) TakeBack(_ context.Context, r *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	b.saw(r)
	return &peerv1.TakeBackResponse{}, nil
}

// Watch echoes each ping, with its namespace as the cluster.
func (b *backEnd) Watch(stream peerv1.Peer_WatchServer) error {
	for {
		ping, err := stream.Recv()
		if err != nil {
			return err
		}
		b.saw(ping)
		if err := stream.Send(&peerv1.Update{Sequence: ping.GetSequence(), Cluster: ping.GetNamespace()}); err != nil {
			return err
		}
	}
}
