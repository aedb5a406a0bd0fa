package gateway

import (
	"context"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/access"
)

func (b billetAPI) ListMatches(ctx context.Context, r *billetv1.ListMatchesRequest) (*billetv1.ListMatchesResponse, error) {
	if err := b.authorizeAndLimit(ctx, access.List, r.GetNamespace(), func() error { return request.ListMatches(r) }); err != nil {
		return nil, err
	}
	return b.allocator.ListMatches(b.confine(ctx, access.List, r.GetNamespace()), r)
}

func (b billetAPI) WatchMatches(r *billetv1.WatchMatchesRequest, stream billetv1.Allocator_WatchMatchesServer) error {
	validate := func() error { return request.WatchMatches(r) }
	if err := b.authorizeAndLimit(stream.Context(), access.Watch, r.GetNamespace(), validate); err != nil {
		return err
	}
	return b.keepWatch(stream.Context(), access.Watch, r.GetNamespace(), func(ctx context.Context) error {
		return b.allocator.WatchMatches(r, streamUnder[billetv1.WatchMatchesResponse]{stream, ctx})
	})
}

func (p peerAPI) PageMatches(ctx context.Context, r *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	if err := p.authorize(ctx, access.Peer, r.GetNamespace(), func() error { return request.PageMatches(r) }); err != nil {
		return nil, err
	}
	return p.peer.PageMatches(ctx, r)
}

func (p peerAPI) StreamMatches(r *peerv1.StreamMatchesRequest, stream peerv1.Peer_StreamMatchesServer) error {
	if err := p.authorize(stream.Context(), access.Peer, r.GetNamespace(), func() error { return request.StreamMatches(r) }); err != nil {
		return err
	}
	return p.keepWatch(stream.Context(), access.Peer, r.GetNamespace(), func(ctx context.Context) error {
		return p.peer.StreamMatches(r, streamUnder[peerv1.MatchUpdate]{stream, ctx})
	})
}

func (p peerAPI) FindEnd(ctx context.Context, r *peerv1.FindEndRequest) (*peerv1.FindEndResponse, error) {
	if err := p.authorize(ctx, access.Peer, r.GetNamespace(), func() error { return request.FindEnd(r) }); err != nil {
		return nil, err
	}
	return p.peer.FindEnd(ctx, r)
}
