package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/kube"
)

type scopedKey struct {
	namespace string
	key       claim.ID
}

// holder is a keyed entry in a server's valid record.
type holder struct {
	server           string
	attempt, request claim.ID
	sentAt           int64
}

func (h holder) holding(key claim.ID) *peerv1.KeyHolding {
	return &peerv1.KeyHolding{Key: key.Bytes(), Attempt: h.attempt.Bytes(), SentAt: h.sentAt}
}

// rekey follows a change in a server's record.
func (n *namespace) rekey(server string, before, after []claim.Entry) {
	// A record only loses entries and gains them at its end, so one pass pairs up those that stay.
	for _, entry := range before {
		if len(after) > 0 && after[0] == entry {
			after = after[1:]
		} else if entry.Key != (claim.ID{}) {
			n.setHolders(entry.Key, slices.DeleteFunc(n.keys[entry.Key], func(h holder) bool { return h.server == server && h.attempt == entry.Attempt }))
		}
	}
	for _, entry := range after {
		if entry.Key == (claim.ID{}) {
			continue
		}
		holders := append(n.keys[entry.Key], holder{server, entry.Attempt, entry.Request, entry.SentAt}) //nolint:gocritic // setHolders stores it
		// The latest attempt wins. Ties break the same way on every replica.
		slices.SortFunc(holders, func(a, b holder) int {
			return cmp.Or(cmp.Compare(b.sentAt, a.sentAt), bytes.Compare(b.attempt[:], a.attempt[:]), cmp.Compare(b.server, a.server))
		})
		if len(holders) > 1 {
			n.pool.metrics.duplicateKeys.Add(context.Background(), 1)
		}
		n.setHolders(entry.Key, holders)
	}
}

func (n *namespace) setHolders(key claim.ID, holders []holder) {
	_, was := n.keys[key]
	if len(holders) == 0 {
		delete(n.keys, key)
	} else {
		n.keys[key] = holders
	}
	for _, s := range n.pool.subscriptions[n.name] {
		s.keyChanged(key, was, len(holders) > 0)
	}
}

func (n *namespace) holderOf(key claim.ID, abandoned [][]byte) (holder, bool) {
	for _, h := range n.keys[key] {
		if !slices.ContainsFunc(abandoned, func(attempt []byte) bool { return claim.IDFrom(attempt) == h.attempt }) {
			return h, true
		}
	}
	return holder{}, false
}

func (n *namespace) holding(key claim.ID) *peerv1.KeyHolding {
	if h, ok := n.holderOf(key, nil); ok {
		return h.holding(key)
	}
	return nil
}

// Holding returns, from memory, the latest attempt that holds a server for a key, or nil.
func (p *Pool) Holding(namespace string, key claim.ID) *peerv1.KeyHolding {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[namespace]; n != nil {
		return n.holding(key)
	}
	return nil
}

// takeKey waits until nobody else in this process is using a key.
func (p *Pool) takeKey(ctx context.Context, key scopedKey) error {
	for {
		p.mu.Lock()
		freed := p.keysInUse[key]
		if freed == nil {
			p.keysInUse[key] = make(chan struct{})
		}
		p.mu.Unlock()
		if freed == nil {
			return nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p *Pool) freeKey(key scopedKey) {
	close(p.keysInUse[key])
	delete(p.keysInUse, key)
}

// replay answers with the server that a key holds, or returns nil if it turns out to hold it no longer.
func (p *Pool) replay(a *attempt, held holder, window time.Duration) *peerv1.ClaimResponse {
	change := markTold(held.attempt, window)
	mismatch := held.request != a.entry.Request
	ownAttempt := slices.ContainsFunc(a.request.GetUnanswered(), func(id []byte) bool { return claim.IDFrom(id) == held.attempt })
	if mismatch || ownAttempt && window == 0 {
		// The record is only read: this caller will be told nothing, or else is the only one who could take the server back.
		change.applies = func(claim.Record) bool { return false }
	}
	now, err := p.amend(a.wanted, kube.Name{Namespace: a.namespace(), Name: held.server}, change)
	var response *peerv1.ClaimResponse
	switch {
	case err == nil && !now.holds(held.attempt):
		return nil
	case mismatch:
		return notDone(billetv1.Failure_KEY_MISMATCH, "the key was first used with a different request; use a new key for each match")
	case err != nil:
		response = notDone(0, fmt.Sprintf("the key holds a server here, but %v; retry with the same key", err))
	default:
		response = &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: describeAsIs(now.live)}
		if a.request.GetConfirmWithin().AsDuration() > 0 && !now.awaitsConfirm() {
			response.Warnings = []string{"confirm_within has no effect: the key's server is already confirmed or shared, or was claimed without it"}
		}
	}
	response.Replayed = held.holding(a.entry.Key)
	return response
}

// UseKey looks up, confirms or releases the server that a key holds. The first two seal its record.
func (p *Pool) UseKey(ctx context.Context, request *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	key := scopedKey{request.GetNamespace(), claim.IDFrom(request.GetKey())}
	if err := p.serves(key.namespace); err != nil {
		return nil, err
	}
	if err := p.takeKey(ctx, key); err != nil {
		return nil, fmt.Errorf("an earlier request with the key is still being written: %w", err)
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.freeKey(key)
	}()
	if err := p.learnOfHold(ctx, key, request.GetServerName()); err != nil {
		return nil, err
	}
	for {
		held, ok := p.holderOf(key, request.GetServerName())
		if !ok {
			return keyNotFound(), nil
		}
		name := kube.Name{Namespace: key.namespace, Name: held.server}
		if request.GetUse() == peerv1.UseKeyRequest_RELEASE {
			return p.releaseHeld(ctx, name, held.attempt) // never an older holder, which is another match
		}
		// With neither answer nor error, the record was void and the pool has learnt so.
		if response, err := p.sealHeld(ctx, name, held.attempt); response != nil || err != nil {
			return response, err
		}
	}
}

// learnOfHold catches up if the named server holds the key and the pool has yet to see that.
// A caller who hears that the server it named is gone may claim another, so that is never said on a cache's word.
func (p *Pool) learnOfHold(ctx context.Context, key scopedKey, name string) error {
	if _, known := p.holderOf(key, name); known || name == "" {
		return nil
	}
	_, latest, err := p.read(ctx, kube.Name{Namespace: key.namespace, Name: name}, &server{name: name})
	if err != nil {
		return fmt.Errorf("reading GameServer %s: %w", name, err)
	}
	if slices.ContainsFunc(latest.entries(), func(entry claim.Entry) bool { return entry.Key == key.key }) {
		return p.CatchUp(ctx, key.namespace)
	}
	return nil
}

func keyNotFound() *peerv1.UseKeyResponse {
	return &peerv1.UseKeyResponse{Refusal: billetv1.Failure_KEY_NOT_FOUND}
}

// holderOf returns the key's hold on the named server or, with no name, its latest.
func (p *Pool) holderOf(key scopedKey, server string) (holder, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[key.namespace]; n != nil {
		for _, h := range n.keys[key.key] {
			if server == "" || h.server == server {
				return h, true
			}
		}
	}
	return holder{}, false
}

func (p *Pool) sealHeld(ctx context.Context, name kube.Name, attempt claim.ID) (*peerv1.UseKeyResponse, error) {
	now, err := p.amend(ctx, name, seal(attempt))
	if err != nil || !now.holds(attempt) {
		return nil, err
	}
	return &peerv1.UseKeyResponse{Server: describeAsIs(now.live)}, nil
}

func (p *Pool) releaseHeld(ctx context.Context, name kube.Name, attempt claim.ID) (*peerv1.UseKeyResponse, error) {
	now, err := p.shutDown(ctx, name, shutDown(writeRelease, "Released", "The matchmaker released the server", func(record claim.Record) bool {
		_, found := record.Find(attempt)
		return found && !record.Shared()
	}))
	switch {
	case err != nil:
		return nil, err
	case now.changed:
		return &peerv1.UseKeyResponse{Server: describeAsIs(now.live)}, nil
	case now.holds(attempt):
		return &peerv1.UseKeyResponse{Refusal: billetv1.Failure_SERVER_SHARED}, nil
	}
	return keyNotFound(), nil
}
