// Package local is the allocator's own cluster as callers see it: the pool,
// reached through the replica that owns the namespace.
package local

import (
	"context"
	"math/rand/v2"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/federation/internal/demand"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/replicas"
	"github.com/billet-project/billet/federation/internal/rollouts"
)

// Cluster serves the peer protocol from this cluster. It implements peerv1.PeerServer and peers.Local.
type Cluster struct {
	peerv1.UnimplementedPeerServer
	*state
	forwarded bool
}

type state struct {
	name  string
	pool  *cluster.Pool
	group *replicas.Group
	// demand hears of the requests that wanted this cluster's Fleets.
	demand   *demand.Tally
	rollouts *rollouts.Local
	policies *peers.Directory
	// replica tells watchers which of their streams lead to one process. It is never 0.
	replica   uint64
	apiServer *APIServer
	// closing ends the watch streams.
	closing chan struct{}
	// life bounds the work done in the background.
	life context.Context
	stop context.CancelFunc

	mu        sync.Mutex
	caughtUp  map[string]moment
	catchUps  map[string]*catchUp
	followers map[string]*follower
}

// New returns the cluster with this name.
func New(name string, pool *cluster.Pool, group *replicas.Group, apiServer *APIServer, tally *demand.Tally, own *rollouts.Local) *Cluster {
	life, stop := context.WithCancel(context.Background())
	return &Cluster{state: &state{
		name: name, pool: pool, group: group, closing: make(chan struct{}), life: life, stop: stop,
		replica: rand.Uint64() | 1, apiServer: apiServer, demand: tally, rollouts: own,
		caughtUp: map[string]moment{}, catchUps: map[string]*catchUp{}, followers: map[string]*follower{},
	}}
}

// SharePolicies has watchers told of the policies. Call it before serving: the directory needs the Cluster first.
func (c *Cluster) SharePolicies(directory *peers.Directory) { c.policies = directory }

// Close ends the work done in the background.
func (c *Cluster) Close() { c.stop() }

// ForReplicas returns the same cluster for calls from other replicas, which are never forwarded again.
func (c *Cluster) ForReplicas() *Cluster { return &Cluster{state: c.state, forwarded: true} }

// Capacity is what this replica sees of a namespace.
func (c *Cluster) Capacity(namespace string) *peerv1.Capacity { return c.pool.Capacity(namespace) }

// Fleets describes a namespace's Fleets. It is nil until they have been read.
func (c *Cluster) Fleets(namespace string) *peerv1.Fleets { return c.demand.Fleets.Describe(namespace) }

// Holding is what this replica sees of a key.
func (c *Cluster) Holding(namespace string, key claim.ID) *peerv1.KeyHolding {
	return c.pool.Holding(namespace, key)
}

// KeepsKeys is always true.
func (*Cluster) KeepsKeys() bool { return true }

// Describe says that no network is involved.
func (*Cluster) Describe() (reason, message string) { return "Local", "served from this cluster" }

// viaOwner makes one of a cluster's calls at the owner of a namespace.
func viaOwner[Request, Reply any](ctx context.Context, c *Cluster, namespace string, request Request,
	method func(peers.Cluster, context.Context, Request) (Reply, error), here func() (Reply, error),
) (Reply, error) {
	return replicas.ViaOwner(ctx, c.group, replicas.Call[Reply]{
		Subject: namespace, Forwarded: c.forwarded, Here: here,
		There: func(ctx context.Context, owner *peers.Conn) (Reply, error) {
			return method(owner.Cluster(), ctx, request)
		},
	})
}

// Claim returns no error: every outcome is in the reply.
func (c *Cluster) Claim(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	namespace := request.GetAllocation().GetNamespace()
	return viaOwner(ctx, c, namespace, request, peers.Cluster.Claim, func() (*peerv1.ClaimResponse, error) {
		if err := c.catchUpForKey(ctx, namespace, request.GetKey()); err != nil {
			return notCaughtUp(err), nil
		}
		return c.pool.Claim(ctx, request), nil
	})
}

// ClaimStrictly is Claim, which honours every option.
func (c *Cluster) ClaimStrictly(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return c.Claim(ctx, request)
}

// AwaitGame goes to the owner, which has seen the claim and so need not catch up.
func (c *Cluster) AwaitGame(ctx context.Context, request *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error) {
	here := func() (*peerv1.ClaimResponse, error) { return c.pool.AwaitGame(ctx, request) }
	reply, err := viaOwner(ctx, c, request.GetClaim().GetAllocation().GetNamespace(), request, peers.Cluster.AwaitGame, here)
	if status.Code(err) == codes.Unimplemented { // the owner is older
		return here()
	}
	return reply, err
}

// Check asks without claiming.
func (c *Cluster) Check(ctx context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	return viaOwner(ctx, c, request.GetNamespace(), request, peers.Cluster.Check, func() (*peerv1.CheckResponse, error) {
		catchUp := c.catchUpToDeny
		if len(request.GetSelectors()) > 0 { // a search for room, which a claim follows
			catchUp = c.catchUpForKey
		}
		if err := catchUp(ctx, request.GetNamespace(), request.GetKey()); err != nil {
			return nil, err
		}
		return c.pool.Check(ctx, request)
	})
}

// UseKey looks up, confirms or releases.
func (c *Cluster) UseKey(ctx context.Context, request *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	return viaOwner(ctx, c, request.GetNamespace(), request, peers.Cluster.UseKey, func() (*peerv1.UseKeyResponse, error) {
		if err := c.catchUpToDeny(ctx, request.GetNamespace(), request.GetKey()); err != nil {
			return nil, err
		}
		return c.pool.UseKey(ctx, request)
	})
}

// TakeBack goes to the owner, which knows of the writes still in flight.
func (c *Cluster) TakeBack(ctx context.Context, request *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	return viaOwner(ctx, c, request.GetNamespace(), request, peers.Cluster.TakeBack, func() (*peerv1.TakeBackResponse, error) {
		return c.pool.TakeBack(ctx, request)
	})
}

// ReportDemand goes to the owner, so that one replica sums a Fleet's demand and writes it.
func (c *Cluster) ReportDemand(ctx context.Context, request *peerv1.ReportDemandRequest) (*peerv1.ReportDemandResponse, error) {
	here := func() (*peerv1.ReportDemandResponse, error) {
		c.demand.Add(request)
		return &peerv1.ReportDemandResponse{}, nil
	}
	reply, err := viaOwner(ctx, c, request.GetNamespace(), request, peers.Cluster.ReportDemand, here)
	if status.Code(err) == codes.Unimplemented { // the owner is older
		return here()
	}
	return reply, err
}
