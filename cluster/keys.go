package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/internal/ending"
	"github.com/billet-project/billet/internal/keys"
)

type scopedKey struct {
	namespace string
	key       claim.ID
}

// holder is a keyed entry in a server's valid record.
type holder = keys.Holder[heldServer]

// heldServer is the server that a key holds, with the digest of the request that claimed it.
type heldServer struct {
	server  string
	request claim.ID
}

// byServerName orders the holders of an attempt that claimed two servers, so that every replica prefers the same one.
func byServerName(a, b heldServer) int { return cmp.Compare(b.server, a.server) }

// rekey updates the table of keys after a change in a server's record.
func (n *namespace) rekey(server string, before, after []claim.Entry) {
	// A record only loses entries and gains them at its end, so one pass pairs up those that stay.
	for _, entry := range before {
		if len(after) > 0 && after[0] == entry {
			after = after[1:]
		} else if entry.Key != (claim.ID{}) {
			_, wasHeld := n.keys[entry.Key]
			n.keys.Remove(entry.Key, func(h holder) bool { return h.Where.server == server && h.Attempt == entry.Attempt })
			n.notifyKey(entry.Key, wasHeld)
		}
	}
	for _, entry := range after {
		if entry.Key == (claim.ID{}) {
			continue
		}
		_, wasHeld := n.keys[entry.Key]
		if wasHeld {
			n.pool.metrics.duplicateKeys.Add(context.Background(), 1)
		}
		hold := keys.Hold{Attempt: entry.Attempt, SentAt: entry.SentAt}
		n.keys.AddFunc(entry.Key, holder{Hold: hold, Where: heldServer{server, entry.Request}}, byServerName)
		n.notifyKey(entry.Key, wasHeld)
	}
}

func (n *namespace) notifyKey(key claim.ID, wasHeld bool) {
	_, isHeld := n.keys[key]
	for _, s := range n.pool.subscriptions[n.name] {
		s.keyChanged(key, wasHeld, isHeld)
	}
}

// holderOf returns the key's latest holder that is not among the abandoned attempts.
func (n *namespace) holderOf(key claim.ID, abandoned [][]byte) (holder, bool) {
	for _, h := range n.keys[key] {
		if !hasAttempt(abandoned, h.Attempt) {
			return h, true
		}
	}
	return holder{}, false
}

func hasAttempt(ids [][]byte, attempt claim.ID) bool {
	return slices.ContainsFunc(ids, func(id []byte) bool { return claim.IDFrom(id) == attempt })
}

func (n *namespace) holding(key claim.ID) *peerv1.KeyHolding {
	if h, ok := n.keys.Latest(key); ok {
		return h.Proto(key)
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

// replay answers with the server that a key holds, or returns nil if it turns out to hold it no longer.
func (p *Pool) replay(a *attempt, held holder, known *server) *peerv1.ClaimResponse {
	window := known.confirmWindow(a.request)
	change := markTold(held.Attempt, window)
	mismatch := held.Where.request != a.entry.Request
	ownAttempt := hasAttempt(a.request.GetUnanswered(), held.Attempt)
	loading := known.loading()
	if loading {
		change = disown(held.Attempt)
	} else if uncollected(*known.record) {
		change = collect(a.request, held.Attempt, window)
	}
	if mismatch || ownAttempt && (loading || window == 0 && !uncollected(*known.record)) {
		// No seal is needed. After a mismatch the caller is told of no server, and only its sender can take an attempt back.
		change.applies = func(claim.Record) bool { return false }
	}
	now, err := p.amend(a.wanted, apiclient.Name{Namespace: a.namespace(), Name: held.Where.server}, change)
	var response *peerv1.ClaimResponse
	switch {
	case err == nil && !now.holds(held.Attempt):
		return nil
	case mismatch:
		return notDone(billetv1.Failure_KEY_MISMATCH, "the key was first used with a different request; use a new key for each match")
	case err != nil:
		response = failed(fmt.Sprintf("the key holds a server here, but %v; retry with the same key", err), err)
	case loading:
		response = stillLoading(now.server, held.Attempt)
	default:
		response = &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: describeAsIs(now.live)}
		if a.request.GetConfirmWithin().AsDuration() > 0 && !now.awaitsConfirm() {
			response.Warnings = []string{"confirm_within has no effect: the key's server is already confirmed or shared, or was claimed without it"}
		}
		if a.acknowledgeWithin() > 0 && !now.acknowledged {
			response.Warnings = append(response.Warnings, "the game has not acknowledged; the key's server is kept, as players may know of it")
		}
	}
	response.Replayed = held.Proto(a.entry.Key)
	return response
}

// UseKey looks up, confirms or releases the server that a key holds. The first two seal its record.
func (p *Pool) UseKey(ctx context.Context, request *peerv1.UseKeyRequest) (*peerv1.UseKeyResponse, error) {
	key := scopedKey{request.GetNamespace(), claim.IDFrom(request.GetKey())}
	if err := p.serves(key.namespace); err != nil {
		return nil, err
	}
	unlock, err := p.keyLocks.Lock(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("an earlier request with the key is still being written: %w", err)
	}
	defer unlock()
	if err := p.learnOfHold(ctx, key, request.GetServerName()); err != nil {
		return nil, err
	}
	for {
		held, ok := p.holderOf(key, request.GetServerName())
		if !ok {
			return keyNotFound(), nil
		}
		name := apiclient.Name{Namespace: key.namespace, Name: held.Where.server}
		if request.GetUse() == peerv1.UseKeyRequest_RELEASE {
			return p.releaseHeld(ctx, name, held.Attempt) // never an older holder, which is another match
		}
		if p.isOver(name) {
			return keyNotFound(), nil
		}
		// sealHeld returns neither answer nor error if the record was void. The pool has then dropped that holder.
		if response, err := p.sealHeld(ctx, name, held.Attempt); response != nil || err != nil {
			return response, err
		}
	}
}

// learnOfHold catches up if the named server holds the key and the pool has yet to see that.
// It asks the API server, not the cache, because a caller who hears that its server is gone may claim another.
func (p *Pool) learnOfHold(ctx context.Context, key scopedKey, name string) error {
	if _, known := p.holderOf(key, name); known || name == "" {
		return nil
	}
	latest, err := apiclient.Patiently(ctx, func() (*server, error) {
		_, latest, err := p.read(ctx, apiclient.Name{Namespace: key.namespace, Name: name}, &server{name: name})
		return latest, err
	})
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
			if server == "" || h.Where.server == server {
				return h, true
			}
		}
	}
	return holder{}, false
}

func (p *Pool) sealHeld(ctx context.Context, name apiclient.Name, attempt claim.ID) (*peerv1.UseKeyResponse, error) {
	now, err := p.amend(ctx, name, seal(attempt))
	if err != nil || !now.holds(attempt) {
		return nil, err
	}
	return &peerv1.UseKeyResponse{Server: describeAsIs(now.live)}, nil
}

func (p *Pool) releaseHeld(ctx context.Context, name apiclient.Name, attempt claim.ID) (*peerv1.UseKeyResponse, error) {
	const message = "The matchmaker released the server"
	now, err := p.shutDown(ctx, name, shutDown(writeRelease, ending.Released, message, func(record claim.Record) bool {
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
