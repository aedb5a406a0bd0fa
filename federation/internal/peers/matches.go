package peers

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

// MatchSource is what can be asked about a cluster's matches.
type MatchSource interface {
	PageMatches(context.Context, *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error)
	// FollowMatches passes on each update of StreamMatches. It returns only with an error.
	FollowMatches(context.Context, *peerv1.StreamMatchesRequest, func(*peerv1.MatchUpdate) error) error
	FindEnd(context.Context, *peerv1.FindEndRequest) (*peerv1.FindEndResponse, error)
}

// APIServerIsDown reports whether the cluster says that its API server does not answer it.
func (e *Endpoint) APIServerIsDown() bool { return e.View().apiServerFault != "" }

func (p billetPeer) PageMatches(ctx context.Context, request *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	return peerv1.NewPeerClient(p.conn).PageMatches(ctx, request)
}

func (p billetPeer) FindEnd(ctx context.Context, request *peerv1.FindEndRequest) (*peerv1.FindEndResponse, error) {
	return peerv1.NewPeerClient(p.conn).FindEnd(ctx, request)
}

// FollowMatches stays on a connection that ages out: to move, the cluster would have to send every match again.
func (p billetPeer) FollowMatches(ctx context.Context, request *peerv1.StreamMatchesRequest, hear func(*peerv1.MatchUpdate) error) error {
	if view := p.conn.Settled(ctx); view.Phase != Up {
		return fmt.Errorf("%w: %s", ErrNotSent, view.Fault.Cause)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := peerv1.NewPeerClient(p.conn.conn.Load()).StreamMatches(ctx, request)
	for err == nil {
		var update *peerv1.MatchUpdate
		if update, err = stream.Recv(); err == nil {
			if !update.GetComplete() {
				p.conn.bulk.Store(true)
			}
			err = hear(update)
		}
	}
	if errors.Is(err, grpc.ErrClientConnClosing) || errors.Is(err, io.EOF) { //nolint:staticcheck // no other way to tell our own Close
		return errSilent
	}
	return err
}

func (p agonesPeer) PageMatches(context.Context, *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	return nil, p.noMatches()
}

func (p agonesPeer) FindEnd(context.Context, *peerv1.FindEndRequest) (*peerv1.FindEndResponse, error) {
	return nil, p.noMatches()
}

func (p agonesPeer) FollowMatches(context.Context, *peerv1.StreamMatchesRequest, func(*peerv1.MatchUpdate) error) error {
	return p.noMatches()
}

func (p agonesPeer) noMatches() error {
	if p.conn.View().peerRefusal != "" {
		return p.unsupported()
	}
	return errors.New("it offers only the Agones service, which does not report matches")
}
