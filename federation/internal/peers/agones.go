package peers

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// agonesInvalid is the code that Agones gives a request that fails validation.
const agonesInvalid codes.Code = 422

// agonesPeer offers this caller only the Agones service: it is stock Agones, or refuses us the peer service.
type agonesPeer struct{ conn *channel }

func (p agonesPeer) Claim(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	if request.GetReplayOnly() || request.GetConfirmWithin() != nil || isStrict(request) {
		return &peerv1.ClaimResponse{
			Outcome: billetv1.Outcome_NOT_DONE, Refusal: billetv1.Failure_NOT_ALLOWED, Message: p.unsupported().Error(),
		}, nil
	}
	server, err := allocation.NewAllocationServiceClient(p.conn).Allocate(ctx, request.GetAllocation())
	switch {
	case err == nil && server.GetGameServerName() != "":
		return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: server}, nil
	case err == nil, status.Code(err) == codes.ResourceExhausted, isAgonesNoServer(err):
		return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_FULL}, nil
	}
	return outcomeOf(err)
}

// isAgonesNoServer recognises "no server" under whichever code the peer is configured to give it.
func isAgonesNoServer(err error) bool {
	return status.Convert(err).Message() == "there is no available GameServer to allocate"
}

// Check passes every probe. Agones has no such call, so the heartbeat must do, and the next claim is the trial.
func (p agonesPeer) Check(_ context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	if request.GetProbe() {
		return &peerv1.CheckResponse{}, nil
	}
	return nil, p.unsupported()
}

func (p agonesPeer) AwaitGame(context.Context, *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error) {
	return nil, p.unsupported()
}

func (p agonesPeer) UseKey(context.Context, *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	return nil, p.unsupported()
}

func (p agonesPeer) TakeBack(context.Context, *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	return nil, p.unsupported()
}

func (p agonesPeer) unsupported() error {
	if refusal := p.conn.View().peerRefusal; refusal != "" {
		return errors.New("it refuses this region the peer service: " + refusal)
	}
	return errors.New("it offers only the Agones service, which has neither keys nor confirm-within")
}

func (agonesPeer) Capacity(string) *peerv1.Capacity { return nil }

func (agonesPeer) Fleets(string) *peerv1.Fleets { return nil }

func (p agonesPeer) ReportDemand(context.Context, *peerv1.ReportDemandRequest) (*peerv1.ReportDemandResponse, error) {
	return nil, p.unsupported()
}

func (agonesPeer) KeepsKeys() bool { return false }

func (p agonesPeer) Describe() (reason, message string) {
	address := p.conn.config.Endpoint
	if refusal := p.conn.View().peerRefusal; refusal != "" {
		return "PeerServiceRefused", address + " is called as stock Agones, with no keys or taking back, because it says: " + Clip(refusal)
	}
	return "AgonesOnly", address + " offers only the Agones service: no capacity, keys or taking back"
}
