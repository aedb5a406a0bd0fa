package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/ledger"
)

const (
	// matchPause gathers changes under load. After a quiet spell a change goes out at once.
	matchPause = 20 * time.Millisecond
	// resumeMargin allows for replicas whose clocks differ, or that saw an end at different times.
	resumeMargin = 30 * time.Second
)

var errWatchTooSlow = errors.New("the watch fell too far behind this cluster's matches; open it again")

// MatchFilter returns the test that PageMatches makes with these selectors.
func MatchFilter(selectors []*allocation.GameServerSelector) func(*billetv1.Match) bool {
	return index.NewFilter(selectors).AdmitsMatch
}

// ledgerOf returns a namespace's matches. They outlast its servers. The caller holds the lock.
func (p *Pool) ledgerOf(namespace string) *ledger.Ledger {
	l := p.ledgers[namespace]
	if l == nil {
		l = ledger.New()
		p.ledgers[namespace] = l
	}
	return l
}

// PageMatches returns a page of a namespace's running matches, from memory.
func (p *Pool) PageMatches(ctx context.Context, request *peerv1.PageMatchesRequest) (*peerv1.PageMatchesResponse, error) {
	if err := p.serves(request.GetNamespace()); err != nil {
		return nil, err
	}
	p.mu.Lock()
	running := p.ledgerOf(request.GetNamespace()).Snapshot()
	p.mu.Unlock()
	return running.Page(ctx, request)
}

// FindEnd says how a key's match ended, if this pool saw it end lately.
func (p *Pool) FindEnd(request *peerv1.FindEndRequest) (*peerv1.FindEndResponse, error) {
	if err := p.serves(request.GetNamespace()); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ledgerOf(request.GetNamespace()).FindEnd(request, p.syncedAt, time.Now()), nil
}

// StreamMatches sends a namespace's latest ends and running matches, and then each change, until ctx ends or send fails.
func (p *Pool) StreamMatches(ctx context.Context, request *peerv1.StreamMatchesRequest, send func(*peerv1.MatchUpdate) error) error {
	if err := p.serves(request.GetNamespace()); err != nil {
		return err
	}
	now := time.Now()
	since := now.Add(-resumeMargin)
	if from := request.GetResumeFrom(); from != 0 {
		since = time.UnixMilli(from).Add(-resumeMargin)
	} else if within := request.GetEndedWithinMs(); within > 0 {
		since = time.UnixMilli(now.UnixMilli() - within)
	}
	p.mu.Lock()
	matches := p.ledgerOf(request.GetNamespace())
	journal, opening := matches.Open(since)
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		matches.Close(journal)
	}()
	for part := range ledger.Parts(opening.All) {
		if err := send(&peerv1.MatchUpdate{Matches: part}); err != nil {
			return err
		}
	}
	return p.sendChanges(ctx, journal, now, send)
}

// sendChanges gives a time only once all that came before it has been sent, so that a stream can be resumed from it.
func (p *Pool) sendChanges(ctx context.Context, journal *ledger.Journal, sentUpTo time.Time, send func(*peerv1.MatchUpdate) error) error {
	beat := time.NewTicker(time.Second)
	defer beat.Stop()
	for beatDue := true; ; {
		if beatDue {
			if err := send(&peerv1.MatchUpdate{Complete: true, Now: sentUpTo.UnixMilli()}); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-beat.C:
			beatDue = true
		case <-journal.Changed():
			beatDue = false
		}
		sentUpTo = time.Now()
		p.mu.Lock()
		changes, whole := journal.Take()
		p.mu.Unlock()
		if !whole {
			return errWatchTooSlow
		}
		for part := range ledger.Parts(slices.Values(changes)) {
			if err := send(&peerv1.MatchUpdate{Matches: part, Complete: true}); err != nil {
				return err
			}
		}
		time.Sleep(matchPause)
	}
}
