// Package home is the allocator's own cluster as callers see it: the pool,
// reached through the replica that owns the namespace.
package home

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/federation/internal/link"
	"github.com/billet-project/billet/federation/internal/replicas"
)

// Home serves the peer protocol from this cluster.
type Home struct {
	peerv1.UnimplementedPeerServer
	*shared
	// direct skips the owner: the call has been forwarded once already.
	direct bool
}

type shared struct {
	name  string
	pool  *cluster.Pool
	group *replicas.Group
	// closing ends the watch streams.
	closing chan struct{}

	mu        sync.Mutex
	tenures   map[string]tenure
	catchUps  map[string]*catchUp
	followers map[string]*follower
}

// New returns the home of the cluster with this name.
func New(name string, pool *cluster.Pool, group *replicas.Group) *Home {
	return &Home{shared: &shared{
		name: name, pool: pool, group: group, closing: make(chan struct{}),
		tenures: map[string]tenure{}, catchUps: map[string]*catchUp{}, followers: map[string]*follower{},
	}}
}

// Direct returns the same home for calls from other replicas, which are never forwarded again.
func (h *Home) Direct() *Home { return &Home{shared: h.shared, direct: true} }

// Capacity is what this replica sees of a namespace.
func (h *Home) Capacity(namespace string) *peerv1.Capacity { return h.pool.Capacity(namespace) }

// Holding is what this replica sees of a key.
func (h *Home) Holding(namespace string, key claim.ID) *peerv1.KeyHolding {
	return h.pool.Holding(namespace, key)
}

// viaOwner makes a call at the first replica that it can be sent to, which may be this one.
func viaOwner[Reply any](h *Home, namespace string, there func(*link.Link) (Reply, error), here func() (Reply, error)) (Reply, error) {
	if !h.direct {
		for _, owner := range h.group.Ahead(namespace) {
			if reply, err := there(owner); !errors.Is(err, link.ErrNotSent) {
				return reply, err
			}
		}
	}
	return here()
}

// Claim implements peerv1.PeerServer. It returns no error: every outcome is in the reply.
func (h *Home) Claim(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	namespace := request.GetAllocation().GetNamespace()
	return viaOwner(h, namespace,
		func(owner *link.Link) (*peerv1.ClaimResponse, error) { return owner.Claim(ctx, request) },
		func() (*peerv1.ClaimResponse, error) {
			if err := h.catchUp(ctx, namespace, request.GetKey()); err != nil {
				return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Message: status.Convert(err).Message()}, nil
			}
			return h.pool.Claim(ctx, request), nil
		})
}

// Check implements peerv1.PeerServer.
func (h *Home) Check(ctx context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	return viaOwner(h, request.GetNamespace(),
		func(owner *link.Link) (*peerv1.CheckResponse, error) {
			return peerv1.NewPeerClient(owner).Check(ctx, request)
		},
		func() (*peerv1.CheckResponse, error) {
			if err := h.catchUp(ctx, request.GetNamespace(), request.GetKey()); err != nil {
				return nil, err
			}
			return h.pool.Check(ctx, request)
		})
}

// UseKey implements peerv1.PeerServer.
func (h *Home) UseKey(ctx context.Context, request *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	return viaOwner(h, request.GetNamespace(),
		func(owner *link.Link) (*peerv1.UseKeyResponse, error) {
			return peerv1.NewPeerClient(owner).UseKey(ctx, request)
		},
		func() (*peerv1.UseKeyResponse, error) {
			if err := h.catchUp(ctx, request.GetNamespace(), request.GetKey()); err != nil {
				return nil, err
			}
			return h.pool.UseKey(ctx, request)
		})
}

// TakeBack implements peerv1.PeerServer. It goes to the owner, which knows of the writes still in flight.
func (h *Home) TakeBack(ctx context.Context, request *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	return viaOwner(h, request.GetNamespace(),
		func(owner *link.Link) (*peerv1.TakeBackResponse, error) {
			return peerv1.NewPeerClient(owner).TakeBack(ctx, request)
		},
		func() (*peerv1.TakeBackResponse, error) { return h.pool.TakeBack(ctx, request) })
}
