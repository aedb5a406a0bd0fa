// Package peers reaches the clusters that policies name. It keeps a warm connection to each endpoint, knows at every
// moment whether it answers, what it offers and which keys it holds, and gives every kind of cluster one interface.
package peers

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
)

// Cluster is what can be asked of a cluster. It has three forms: this cluster, a Billet peer and a stock Agones peer.
type Cluster interface {
	MatchSource
	// Claim puts every outcome in its reply. The error is nil, or wraps ErrNotSent.
	Claim(context.Context, *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error)
	AwaitGame(context.Context, *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error)
	Check(context.Context, *peerv1.CheckRequest) (*peerv1.CheckResponse, error)
	UseKey(context.Context, *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error)
	TakeBack(context.Context, *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error)
	// Capacity is nil if the cluster does not say.
	Capacity(namespace string) *peerv1.Capacity
	// Fleets is nil if the cluster does not say, and so takes no reports of demand.
	Fleets(namespace string) *peerv1.Fleets
	ReportDemand(context.Context, *peerv1.ReportDemandRequest) (*peerv1.ReportDemandResponse, error)
	// KeepsKeys reports whether the cluster remembers keys, and can take an attempt back.
	KeepsKeys() bool
	// Describe says how the cluster is reached, as a condition's reason and message.
	Describe() (reason, message string)
}

// Local is the allocator's own cluster.
type Local interface {
	Cluster
	// Holding is the cluster's hold on a key, from memory, or nil.
	Holding(namespace string, key claim.ID) *peerv1.KeyHolding
	// AwaitKeys returns once Holding knows what other replicas claimed for the requests of ownerOf.
	AwaitKeys(ctx context.Context, namespace, ownerOf string) error
	// APIServerFault says why the cluster's API server counts as down, or is empty.
	APIServerFault() string
}

// billetPeer is another Billet allocator.
type billetPeer struct{ conn *channel }

func (p billetPeer) Claim(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	send, strict := peerv1.PeerClient.Claim, isStrict(request)
	if strict {
		send = peerv1.PeerClient.ClaimStrictly
	}
	reply, err := send(peerv1.NewPeerClient(p.conn), ctx, request)
	if strict && request.GetReplayOnly() && status.Code(err) == codes.Unimplemented { // a replay chooses no server
		if reply, err = peerv1.NewPeerClient(p.conn).Claim(ctx, request); reply.GetServer() != nil && request.GetAcknowledgeWithin() != nil {
			reply.Warnings = append(reply.Warnings, "the key's cluster is too old for acknowledgeWithin, so its game was not waited for")
		}
	}
	switch {
	case strict && status.Code(err) == codes.Unimplemented:
		const why = "its allocator is too old for serverName, allOrNothing and acknowledgeWithin; upgrade it"
		return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Refusal: billetv1.Failure_NOT_ALLOWED, Message: why}, ErrNotSent
	case err != nil:
		return outcomeOf(err)
	}
	return reply, nil
}

// isStrict reports whether a claim has options that Billet's first release, or Agones, would ignore.
func isStrict(request *peerv1.ClaimRequest) bool {
	return request.GetServerName() != "" || request.GetAllOrNothing() || request.GetAcknowledgeWithin() != nil
}

func (p billetPeer) AwaitGame(ctx context.Context, request *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error) {
	return peerv1.NewPeerClient(p.conn).AwaitGame(ctx, request)
}

func (p billetPeer) Check(ctx context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	return peerv1.NewPeerClient(p.conn).Check(ctx, request)
}

func (p billetPeer) UseKey(ctx context.Context, request *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	return peerv1.NewPeerClient(p.conn).UseKey(ctx, request)
}

func (p billetPeer) TakeBack(ctx context.Context, request *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	return peerv1.NewPeerClient(p.conn).TakeBack(ctx, request)
}

func (p billetPeer) Capacity(string) *peerv1.Capacity { return p.conn.View().capacity }

func (p billetPeer) Fleets(string) *peerv1.Fleets { return p.conn.View().fleets }

func (p billetPeer) ReportDemand(ctx context.Context, request *peerv1.ReportDemandRequest) (*peerv1.ReportDemandResponse, error) {
	return peerv1.NewPeerClient(p.conn).ReportDemand(ctx, request)
}

func (billetPeer) KeepsKeys() bool { return true }

func (p billetPeer) Describe() (reason, message string) {
	address := p.conn.config.Endpoint
	if p.conn.View().Phase == Connecting {
		return "Connecting", "connecting to " + address
	}
	return "Connected", "connected to " + address
}

// outcomeOf sorts a failed claim into those that surely did nothing and those that may have claimed.
func outcomeOf(err error) (*peerv1.ClaimResponse, error) {
	failure := status.Convert(err)
	reply := &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Message: failure.Message()}
	if errors.Is(err, ErrNotSent) {
		return reply, err
	}
	switch failure.Code() {
	case codes.InvalidArgument, agonesInvalid:
		reply.Refusal = billetv1.Failure_INVALID_REQUEST
	case codes.PermissionDenied, codes.Unauthenticated:
		reply.Refusal = billetv1.Failure_NOT_ALLOWED
	case codes.Aborted, codes.Unimplemented: // contention, or a peer that has changed kind
	default:
		if refusal := billetv1.FailureOf(err); refusal != nil && !refusal.GetMayHaveAllocated() {
			reply.Refusal = refusal.GetReason()
		} else {
			reply.Outcome = billetv1.Outcome_UNKNOWN
		}
	}
	return reply, nil
}

// Clip bounds text that came from another cluster, and keeps it valid for protobuf.
func Clip(text string) string {
	const most = 300
	if len(text) > most {
		text = text[:most] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
