package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/keys"
)

// peerAPI is billet.peer.v1.Peer. Only Claim counts against a rate: the other calls finish work that was already accepted.
type peerAPI struct {
	peerv1.UnsafePeerServer
	session
}

func (p peerAPI) Claim(ctx context.Context, r *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return p.claim(ctx, r, p.peer.Claim)
}

func (p peerAPI) ClaimStrictly(ctx context.Context, r *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	return p.claim(ctx, r, p.peer.ClaimStrictly)
}

func (p peerAPI) AwaitGame(ctx context.Context, r *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error) {
	namespace := r.GetClaim().GetAllocation().GetNamespace()
	if err := p.authorize(ctx, access.Peer, namespace, func() error { return request.AwaitGame(r) }); err != nil {
		return nil, err
	}
	return p.peer.AwaitGame(ctx, r)
}

// claimMethod is the back end's Claim or ClaimStrictly.
type claimMethod func(context.Context, *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error)

func (p peerAPI) claim(ctx context.Context, r *peerv1.ClaimRequest, serve claimMethod) (*peerv1.ClaimResponse, error) {
	err := p.authorizeAndLimit(ctx, access.Peer, r.GetAllocation().GetNamespace(), func() error { return request.Claim(r) })
	if billetv1.FailureOf(err).GetReason() == billetv1.Failure_RATE_LIMITED {
		return notDone(err), nil
	} else if err != nil {
		return nil, err
	}
	r.Sender = p.caller.Sender(r.GetSender())
	reply, err := serve(ctx, r)
	// After a replay that succeeded, nobody can take the attempt back.
	if reply.GetServer() == nil && reply.GetReplayed() != nil && !p.isRegion(r.GetAllocation().GetNamespace()) {
		hideAttempt(reply.GetReplayed())
	}
	return reply, err
}

// notDone answers a Claim that the gateway has no room for. To the sender, Unavailable would mean that a server may have been claimed.
func notDone(refusal error) *peerv1.ClaimResponse {
	return &peerv1.ClaimResponse{
		Outcome: billetv1.Outcome_NOT_DONE, Refusal: billetv1.Failure_OVERLOADED,
		Message: status.Convert(refusal).Message(), RetryAfter: billetv1.FailureOf(refusal).GetRetryAfter(),
	}
}

func (p peerAPI) TakeBack(ctx context.Context, r *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	if err := p.authorize(ctx, access.Peer, r.GetNamespace(), func() error { return request.TakeBack(r) }); err != nil {
		return nil, err
	}
	r.Sender = p.caller.Sender(r.GetSender())
	return p.peer.TakeBack(ctx, r)
}

func (p peerAPI) Check(ctx context.Context, r *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	if err := p.authorize(ctx, access.Peer, r.GetNamespace(), func() error { return request.Check(r) }); err != nil {
		return nil, err
	}
	reply, err := p.peer.Check(ctx, r)
	if reply.GetHolding() != nil && !p.isRegion(r.GetNamespace()) {
		hideAttempt(reply.GetHolding())
	}
	return reply, err
}

func (p peerAPI) UseKey(ctx context.Context, r *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	if err := p.authorize(ctx, access.Peer, r.GetNamespace(), func() error { return request.UseKey(r) }); err != nil {
		return nil, err
	}
	// Any watcher sees key digests, so sending one does not prove that the caller knows the key.
	knowsKey := keys.Sum([]byte(r.GetKeyText())) == claim.IDFrom(r.GetKey())
	if r.GetUse() == peerv1.UseKeyRequest_RELEASE && !knowsKey && !p.isRegion(r.GetNamespace()) {
		return nil, refused(fmt.Errorf("only a region may release by a key's digest; upgrade the calling region, or add the access rule %s",
			access.RegionRule(p.caller, r.GetNamespace())))
	}
	return p.peer.UseKey(ctx, r)
}

func (p peerAPI) ReportDemand(ctx context.Context, r *peerv1.ReportDemandRequest) (*peerv1.ReportDemandResponse, error) {
	if err := p.authorize(ctx, access.Peer, r.GetNamespace(), func() error { return request.ReportDemand(r) }); err != nil {
		return nil, err
	}
	return p.peer.ReportDemand(ctx, r)
}

func (s session) isRegion(namespace string) bool {
	return s.rules.Rules().IsRegion(s.caller, namespace)
}

// hideAttempt keeps a caller from taking back another's attempt. Checking the caller's name would not do,
// because Agones gives regions and matchmakers the same certificate.
func hideAttempt(holding *peerv1.KeyHolding) {
	holding.Attempt = keys.HideAttempt(claim.IDFrom(holding.GetAttempt())).Bytes()
}

func (p peerAPI) Watch(stream peerv1.Peer_WatchServer) error {
	if err := p.rules.Rules().Permit(p.caller, access.Peer, ""); err != nil {
		return refused(err)
	}
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := p.authorize(stream.Context(), access.Peer, first.GetNamespace(), func() error { return request.FirstPing(first) }); err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	guarded := &guardedWatch{Peer_WatchServer: stream, session: p.session, ctx: ctx, end: end, namespace: first.GetNamespace(), unread: first}
	go guarded.followRules()
	err = p.peer.Watch(guarded)
	if cause := context.Cause(ctx); billetv1.FailureOf(cause) != nil {
		return cause
	}
	return err
}

// guardedWatch replays the ping that was read to authorise it, and ends when the rules stop allowing it.
type guardedWatch struct {
	peerv1.Peer_WatchServer
	session   session
	ctx       context.Context
	end       context.CancelCauseFunc
	namespace string
	unread    *peerv1.Ping
	// toldRule is set once the watcher has heard which rule it lacks.
	toldRule bool
}

func (w *guardedWatch) Context() context.Context { return w.ctx }

func (w *guardedWatch) Recv() (*peerv1.Ping, error) {
	if first := w.unread; first != nil {
		w.unread = nil
		return first, nil
	}
	ping, err := w.Peer_WatchServer.Recv()
	if err == nil {
		ping.Namespace = "" // only the first one was authorised
	}
	return ping, err
}

// followRules ends a stream that is no longer allowed, even if it has nothing to send.
func (w *guardedWatch) followRules() {
	for changed := w.session.rules.Changed(); changed != nil && w.endIfRefused() == nil; changed = w.session.rules.Changed() {
		select {
		case <-changed:
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *guardedWatch) endIfRefused() error {
	if err := w.session.rules.Rules().Permit(w.session.caller, access.Peer, w.namespace); err != nil {
		w.end(refused(err))
		return context.Cause(w.ctx)
	}
	return nil
}

func (w *guardedWatch) Send(update *peerv1.Update) error {
	if err := w.endIfRefused(); err != nil {
		return err
	}
	if !w.session.isRegion(w.namespace) {
		for _, holding := range update.GetKeysAdded() {
			hideAttempt(holding)
		}
		if !w.toldRule {
			update.MissingRule, w.toldRule = access.RegionRule(w.session.caller, w.namespace), true
		}
	}
	return w.Peer_WatchServer.Send(update)
}
