package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/internal/ending"
)

type takeBackResult = peerv1.TakeBackResponse_Result

// TakeBack shuts down the servers that these attempts claimed, unless somebody may have been told
// of them. The sender vouches that it never passed their answers on.
//
// An item that cannot be settled yet is PENDING. TakeBack returns an error only if it settled no item.
func (p *Pool) TakeBack(ctx context.Context, request *peerv1.TakeBackRequest) (*peerv1.TakeBackResponse, error) {
	if p.options.KeepUnclaimed {
		results := slices.Repeat([]takeBackResult{peerv1.TakeBackResponse_KEPT}, len(request.GetItems()))
		p.metrics.tookBack(results)
		return &peerv1.TakeBackResponse{Results: results}, nil
	}
	if err := p.serves(request.GetNamespace()); err != nil {
		return nil, err
	}
	// The order matters: an attempt that is over, and then absent from a pool that has caught up, holds nothing.
	over := p.stopAttempts(request)
	results := make([]takeBackResult, len(over))
	err := p.takeBackKnown(ctx, request, results)

	undecided := false
	for i, result := range results {
		undecided = undecided || (over[i] && result == peerv1.TakeBackResponse_PENDING)
	}
	if undecided && err == nil {
		feeds, _ := p.feedsOf(request.GetNamespace())
		if err = p.catchUp(ctx, catchUpScope{feeds.servers, request.GetNamespace()}); err == nil {
			err = p.takeBackKnown(ctx, request, results)
		}
		for i := range results {
			if err == nil && over[i] {
				results[i] = cmp.Or(results[i], peerv1.TakeBackResponse_NOTHING_HELD)
			}
		}
		p.expectLateWrites(request, results)
	}
	if err != nil && cmp.Or(results...) == peerv1.TakeBackResponse_PENDING {
		return nil, err
	}
	p.metrics.tookBack(results)
	return &peerv1.TakeBackResponse{Results: results}, nil
}

// stopAttempts keeps the items from starting further writes in this process.
// It reports which are over: not in progress here, and expired, so that no other process starts a write either.
func (p *Pool) stopAttempts(request *peerv1.TakeBackRequest) (over []bool) {
	expired := time.Now().Add(-p.limits.commitGrace).UnixMilli()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, item := range request.GetItems() {
		a := p.attempts[claim.IDFrom(item.GetAttempt())]
		if a != nil && a.entry.Sender == request.GetSender() && a.namespace() == request.GetNamespace() {
			a.giveUp(errTakenBack)
		}
		over = append(over, a == nil && item.GetExpiresAt() < expired)
	}
	return over
}

// takeBackKnown settles the pending items that the pool has a record of.
func (p *Pool) takeBackKnown(ctx context.Context, request *peerv1.TakeBackRequest, results []takeBackResult) error {
	claimed := map[claim.ID][]*server{}
	for i, item := range request.GetItems() {
		if results[i] == peerv1.TakeBackResponse_PENDING {
			claimed[claim.IDFrom(item.GetAttempt())] = nil
		}
	}
	p.findClaimed(request.GetNamespace(), claimed)
	return inParallel(len(results), func(i int) error {
		attempt, result := claim.IDFrom(request.GetItems()[i].GetAttempt()), results[i]
		for _, s := range claimed[attempt] {
			found, err := p.takeBackFrom(ctx, request, attempt, s)
			if err != nil {
				return err
			}
			result = cmp.Or(result, found)
		}
		results[i] = result
		return nil
	})
}

// findClaimed fills in each attempt's servers. Taking back is rare and comes in batches, so a scan costs less than an index would.
func (p *Pool) findClaimed(namespace string, claimed map[claim.ID][]*server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[namespace]; n != nil {
		for _, s := range n.servers {
			for _, entry := range s.entries() {
				if servers, wanted := claimed[entry.Attempt]; wanted {
					claimed[entry.Attempt] = append(servers, s)
				}
			}
		}
	}
}

func (p *Pool) takeBackFrom(ctx context.Context, request *peerv1.TakeBackRequest, attempt claim.ID, s *server) (takeBackResult, error) {
	mayEnd := func(record claim.Record) bool {
		return allowedResult(record, attempt, request.GetSender()) == peerv1.TakeBackResponse_SHUT_DOWN
	}
	if mayEnd(*s.record) {
		message := fmt.Sprintf("Cluster %q claimed the server, and its answer reached nobody", request.GetSender())
		name := apiclient.Name{Namespace: request.GetNamespace(), Name: s.name}
		now, err := p.shutDown(ctx, name, shutDown(writeTakeBack, ending.TakenBack, message, mayEnd))
		switch {
		case now.changed:
			return peerv1.TakeBackResponse_SHUT_DOWN, nil
		case err != nil || now.record == nil:
			return peerv1.TakeBackResponse_PENDING, err
		}
		s = now.server
	}
	return allowedResult(*s.record, attempt, request.GetSender()), nil
}

// allowedResult says what a valid record allows a sender to do about its attempt.
func allowedResult(record claim.Record, attempt claim.ID, sender string) takeBackResult {
	switch entry, found := record.Find(attempt); {
	case !found:
		return peerv1.TakeBackResponse_PENDING
	case entry.Joined:
		return peerv1.TakeBackResponse_JOINED
	case record.Sealed || record.Shared() || entry.Sender == "" || entry.Sender != sender:
		return peerv1.TakeBackResponse_KEPT
	}
	return peerv1.TakeBackResponse_SHUT_DOWN
}

// inParallel does all of n jobs, a few at a time, and returns the first error.
func inParallel(n int, job func(int) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error { return job(i) })
	}
	return group.Wait()
}
