package local

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

// replicaTimeout is how long the other replicas get to answer from memory.
const replicaTimeout = time.Second

// checkCurrent refuses to speak of matches while what is known of them may be out of date.
func (c *Cluster) checkCurrent() error {
	if fault := c.apiServer.Fault(); fault != "" {
		return status.Error(codes.Unavailable, "its API server is down: "+fault)
	}
	return nil
}

// PageMatches goes to the owner, which has seen its own claims. Any replica will do if that one is older, or fails.
func (c *Cluster) PageMatches(ctx context.Context, request *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	if owners := c.group.PreferredOwners(request.GetNamespace()); len(owners) > 0 && !c.forwarded {
		ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
		defer cancel()
		if page, err := owners[0].Cluster().PageMatches(ctx, request); err == nil {
			return page, nil
		}
	}
	if err := c.checkCurrent(); err != nil {
		return nil, err
	}
	return c.pool.PageMatches(ctx, request)
}

// StreamMatches implements peerv1.PeerServer.
func (c *Cluster) StreamMatches(request *peerv1.StreamMatchesRequest, stream peerv1.Peer_StreamMatchesServer) error {
	return c.FollowMatches(stream.Context(), request, stream.Send)
}

// FollowMatches is served by any replica, since each sees every match.
func (c *Cluster) FollowMatches(ctx context.Context, request *peerv1.StreamMatchesRequest, send func(*peerv1.MatchUpdate) error) error {
	if err := c.checkCurrent(); err != nil {
		return err
	}
	// The watcher will take any match that it knows of, and that the opening lacks, to have ended.
	if request.GetResumeFrom() != 0 || request.GetEndedWithinMs() != 0 {
		if err := c.pool.CatchUp(ctx, request.GetNamespace()); err != nil {
			return catchUpError{err}
		}
	}
	return c.pool.StreamMatches(ctx, request, func(update *peerv1.MatchUpdate) error {
		select {
		case <-c.closing:
			return status.Error(codes.Unavailable, "the allocator is stopping")
		default:
		}
		if err := c.checkCurrent(); err != nil {
			return err
		}
		return send(update)
	})
}

// FindEnd asks every replica: this one may have started since the match ended, or have yet to see it end.
func (c *Cluster) FindEnd(ctx context.Context, request *peerv1.FindEndRequest) (*peerv1.FindEndResponse, error) {
	best, err := c.pool.FindEnd(request)
	if err != nil || c.forwarded {
		return best, err
	}
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
	defer cancel()
	others := c.group.Reachable()
	replies := make(chan *peerv1.FindEndResponse, len(others))
	for _, other := range others {
		go func(other peers.Cluster) {
			reply, _ := other.FindEnd(ctx, request) // one that is older or silent adds nothing
			replies <- reply
		}(other.Cluster())
	}
	for range others {
		reply := <-replies
		if reply.GetEnded() != nil && (best.GetEnded() == nil || reply.GetSentAt() > best.GetSentAt()) {
			best.Ended, best.SentAt = reply.GetEnded(), reply.GetSentAt()
		}
		if reply.GetRemembered().AsDuration() > best.GetRemembered().AsDuration() {
			best.Remembered = reply.GetRemembered()
		}
	}
	return best, nil
}
