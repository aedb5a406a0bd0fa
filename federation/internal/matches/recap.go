package matches

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

const (
	// recapSilence is how long a cluster may take over catching up with its API server, and over each message after that.
	recapSilence = 5 * time.Second
	// maxRecaps run at once, as each holds every match in memory. Others wait, and recapTime bounds a turn.
	maxRecaps = 8
	recapTime = 30 * time.Second
)

var errRecapped = errors.New("the opening is complete")

// Recap sends, for each source, the matches that ended within a time, those that run now, and CLUSTER_FOUND, or else
// CLUSTER_LOST. It uses no feed, since a feed may be behind the stream that its caller has lost.
func (h *Hub) Recap(ctx context.Context, sources []Source, watch Watch, within time.Duration) error {
	select {
	case h.recaps <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer time.AfterFunc(recapTime, func() { end(ErrTooSlow) }).Stop()
	context.AfterFunc(ctx, func() { <-h.recaps }) // Send may be blocked for long after the end
	openings, failures := make([]*peerv1.MatchUpdate, len(sources)), make([]error, len(sources))
	var asking sync.WaitGroup
	for i, source := range sources {
		question := &peerv1.StreamMatchesRequest{Namespace: source.Namespace, EndedWithinMs: max(within.Milliseconds(), 1)}
		asking.Go(func() {
			openings[i], failures[i] = ask(source, func(c peers.Cluster) (*peerv1.MatchUpdate, error) { return opening(ctx, c, question) })
		})
	}
	asking.Wait()
	unsent := &backlog{openings: openings}
	context.AfterFunc(ctx, unsent.drop)

	w := &watcher{Watch: watch, hub: h, ctx: ctx, end: end}
	var failure error
	for i, source := range sources {
		for state, now := unsent.next(i); state != nil; state, now = unsent.next(i) {
			if state.GetMatch() != nil {
				w.tell(recapOf(state, source.Cluster, watch.Admits(state.GetMatch()), now.Add(-within)))
			}
		}
		if ctx.Err() != nil {
			break
		}
		failure = cmp.Or(failure, failures[i])
		switch {
		case slices.ContainsFunc(sources[i+1:], func(s Source) bool { return s.Cluster == source.Cluster }): // another namespace follows
		case failure != nil:
			w.tell(&billetv1.MatchEvent{Type: billetv1.MatchEvent_CLUSTER_LOST, Cluster: source.Cluster, Message: describe(failure)})
			failure = nil
		default:
			w.tell(&billetv1.MatchEvent{Type: billetv1.MatchEvent_CLUSTER_FOUND, Cluster: source.Cluster})
		}
	}
	w.flush()
	return context.Cause(ctx)
}

// backlog holds what a recap has yet to send, so that it can be freed while Send is blocked.
type backlog struct {
	mu       sync.Mutex
	openings []*peerv1.MatchUpdate
}

// next returns one more of a source's matches, or nil, and the time on that source's clock.
func (b *backlog) next(source int) (state *peerv1.MatchState, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	opening := b.openings[source]
	if len(opening.GetMatches()) > 0 {
		state, opening.Matches = opening.Matches[0], opening.Matches[1:]
	}
	return state, time.UnixMilli(opening.GetNow())
}

func (b *backlog) drop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.openings)
}

// opening reads a stream's opening as one update, and closes the stream.
func opening(ctx context.Context, c peers.Cluster, question *peerv1.StreamMatchesRequest) (*peerv1.MatchUpdate, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	silence := time.AfterFunc(recapSilence, func() { end(errSilent) })
	defer silence.Stop()
	whole := &peerv1.MatchUpdate{}
	err := c.FollowMatches(ctx, question, func(update *peerv1.MatchUpdate) error {
		silence.Reset(recapSilence)
		whole.Matches, whole.Now = append(whole.Matches, update.GetMatches()...), update.GetNow()
		if whole.Complete = update.GetComplete(); whole.Complete {
			return errRecapped
		}
		return nil
	})
	if !whole.Complete {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return whole, nil
}

func recapOf(state *peerv1.MatchState, cluster string, admitted bool, startedSince time.Time) *billetv1.MatchEvent {
	match := state.GetMatch()
	event := &billetv1.MatchEvent{Type: billetv1.MatchEvent_PRESENT, Cluster: cluster, Match: match, End: state.GetEnd()}
	switch {
	case !admitted:
		event.Type = billetv1.MatchEvent_DESELECTED
		event.Match = &billetv1.Match{ServerName: match.GetServerName(), Id: match.GetId(), StartedAt: match.GetStartedAt()}
	case state.GetEnd() != nil:
		event.Type = billetv1.MatchEvent_ENDED
	case match.GetStartedAt().AsTime().After(startedSince):
		event.Type = billetv1.MatchEvent_STARTED
	}
	event.Match.Cluster = cluster
	return event
}
