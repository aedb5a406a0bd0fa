package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/internal/admission"
)

var (
	errExpired   = errors.New("the attempt expired")
	errTakenBack = errors.New("the sender took the attempt back")
)

// attempt is a Claim in progress. It outlives the call while its write is in doubt.
type attempt struct {
	request *peerv1.ClaimRequest
	entry   claim.Entry
	query   index.Query
	// wanted ends when no further write may start: the caller left, the attempt expired, or it was taken back.
	wanted context.Context
	giveUp context.CancelCauseFunc
	// slot is the right to start a write. It is kept if the attempt has to choose again, and while a write outlives the call.
	slot *admission.Slot

	// The pool's lock guards the rest.

	// users counts the call and any write that serves it.
	users     int
	unlockKey func() // nil unless the attempt has locked its key
	share     admission.Share
	tries     int
	noShare   bool // a shared write was refused, and it may have been another request's fault
	denials   []denial
}

func (a *attempt) namespace() string { return a.request.GetAllocation().GetNamespace() }

func (a *attempt) client() admission.Client {
	return admission.Client{Namespace: a.namespace(), Caller: a.request.GetSender(), OnBehalfOf: a.request.GetClient()}
}

func (a *attempt) leaveSlot() {
	if a.slot != nil {
		a.slot.Leave()
		a.slot = nil
	}
}

// Claim allocates one server, or returns the one that the request's key already holds.
//
// If the key holds a server that cannot be sealed just now, the answer is NOT_DONE with Replayed
// set: asking another cluster would give the key a second server.
func (p *Pool) Claim(ctx context.Context, request *peerv1.ClaimRequest) *peerv1.ClaimResponse {
	query := newQuery(request.GetAllocation(), request.GetServerName(), request.GetAllOrNothing())
	a := &attempt{request: request, query: query, users: 1, entry: claim.Entry{
		Attempt: claim.IDFrom(request.GetAttempt()), Sender: request.GetSender(), SentAt: cmp.Or(request.GetSentAt(), time.Now().UnixMilli()),
		Key: claim.IDFrom(request.GetKey()), Request: claim.IDFrom(request.GetRequest()),
	}}
	a.wanted, a.giveUp = context.WithCancelCause(ctx)
	defer a.giveUp(nil)
	if expiry := request.GetExpiresAt(); expiry != 0 {
		var cancel context.CancelFunc
		a.wanted, cancel = context.WithDeadlineCause(a.wanted, time.UnixMilli(expiry), errExpired)
		defer cancel()
	}
	if refusal := p.register(a); refusal != nil {
		return refusal
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.release(a)
	}()

	if a.entry.Key != (claim.ID{}) {
		unlock, err := p.keyLocks.Lock(a.wanted, scopedKey{a.namespace(), a.entry.Key})
		if err != nil {
			return a.unwanted("while an earlier request with its key was still being written")
		}
		a.unlockKey = unlock
	}
	for {
		if response := p.try(ctx, a); response != nil {
			return response
		}
	}
}

// register adds an attempt to those in progress, or returns the answer that refuses it.
func (p *Pool) register(a *attempt) *peerv1.ClaimResponse {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch err := p.serves(a.namespace()); {
	case errors.Is(err, errNotRunning):
		return notDone(billetv1.Failure_NOT_READY, err.Error())
	case err != nil:
		return notDone(billetv1.Failure_NOT_ALLOWED, err.Error())
	case a.entry.Attempt == claim.ID{}:
		return notDone(billetv1.Failure_INVALID_REQUEST, "attempt: give 16 random bytes, new for every send")
	case len(a.request.GetKey()) > 0 && a.entry.Key == claim.ID{}:
		return notDone(billetv1.Failure_INVALID_REQUEST, "key: give the 16 bytes of the key's digest, or none")
	case p.attempts[a.entry.Attempt] != nil:
		return unknown("this attempt is already in progress; give every send a new id")
	}
	var ok bool
	if a.share, ok = p.held.Take(a.client(), proto.Size(a.request)); !ok {
		return overloaded("this caller's claims fill its share of the allocator's memory", admission.ShortestPause)
	}
	p.attempts[a.entry.Attempt] = a
	return nil
}

// release ends one user's part in an attempt. Its key stays locked until the last has gone, so
// that a retry waits to learn what a write in doubt did.
func (p *Pool) release(a *attempt) {
	if a.users--; a.users == 0 {
		delete(p.attempts, a.entry.Attempt)
		a.share.Release()
		a.leaveSlot()
		if a.unlockKey != nil {
			a.unlockKey()
		}
	}
}

// try makes one pass: replay, or choose and write. It returns nil if the attempt must choose again.
func (p *Pool) try(ctx context.Context, a *attempt) *peerv1.ClaimResponse {
	if a.stale() {
		return a.unwanted("before a write started")
	}
	p.mu.Lock()
	next := p.decide(a)
	p.mu.Unlock()
	if !next.ownWrite {
		a.leaveSlot()
	}
	switch {
	case next.needsSlot:
		return p.awaitSlot(a)
	case next.replay != nil:
		return p.replay(a, *next.replay, next.replayed)
	case next.queued != nil:
		return p.await(ctx, next.queued)
	case next.retryAfter != nil:
		select {
		case <-next.retryAfter:
			return nil
		case <-a.wanted.Done():
			return a.unwanted("while the only matching servers were being written")
		}
	}
	return next.answer
}

// A decision is what an attempt does next. Exactly one of answer, replay, queued, needsSlot and retryAfter is set.
type decision struct {
	answer *peerv1.ClaimResponse
	// replay is the hold that the request's key already has, and replayed the server that it holds.
	replay   *holder
	replayed *server
	// queued is the attempt's claim on the chosen server, which awaits its write. ownWrite means that no other claim was there.
	queued   *queuedClaim
	ownWrite bool
	// needsSlot means that there is a server, and that too many writes are in flight.
	needsSlot bool
	// retryAfter is closed when a matching server, now promised to others, may have become free.
	retryAfter <-chan struct{}
}

// decide needs the pool's lock, and never waits. If it chooses a server it also queues the claim, so that no other attempt gets it.
func (p *Pool) decide(a *attempt) decision {
	n := p.namespaces[a.namespace()]
	if !p.running() {
		return decision{answer: notDone(billetv1.Failure_NOT_READY, errNotRunning.Error())}
	}
	if n == nil && a.request.GetServerName() != "" {
		return decision{answer: full(new(namespace).whyNotNamed(a))}
	}
	if n == nil {
		return decision{answer: full(fmt.Sprintf("namespace %q has no game servers", a.namespace()))}
	}
	if held, ok := n.holderOf(a.entry.Key, a.request.GetAbandoned()); ok {
		return decision{replay: &held, replayed: n.servers[held.Where.server]}
	}
	if a.request.GetReplayOnly() {
		return decision{answer: full("the key holds no server here")}
	}
	best, selector := n.choose(a)
	if best == nil {
		if q := n.queueThatMayFree(a.query, a.mayTry); q != nil {
			return decision{retryAfter: q.nextChange()}
		}
		return decision{answer: n.noServer(a)}
	}
	ownWrite := n.queues[best.Name] == nil
	if ownWrite && a.slot == nil {
		if a.slot = p.writeSlots.TryEnter(a.wanted, n.name, a.client()); a.slot == nil {
			return decision{needsSlot: true}
		}
	}
	a.tries++
	return decision{queued: n.enqueueClaim(a, best, selector), ownWrite: ownWrite}
}

// awaitSlot returns nil once the attempt may write. It holds no server meanwhile, and so chooses again.
func (p *Pool) awaitSlot(a *attempt) *peerv1.ClaimResponse {
	var retryAfter time.Duration
	a.slot, retryAfter = p.writeSlots.Enter(a.wanted, a.namespace(), a.client())
	switch {
	case a.slot != nil:
		return nil
	case errors.Is(a.wanted.Err(), context.Canceled):
		return a.unwanted("before a write started")
	case p.hasWriteInDoubt(a.namespace()): // a fault, which senders must not take for mere load
		return notDone(0, "earlier writes are still waiting for a clear answer from the cluster's API server")
	}
	return overloaded("too many writes are waiting for the cluster's API server for this one to finish in time", retryAfter)
}

func (p *Pool) await(ctx context.Context, c *queuedClaim) *peerv1.ClaimResponse {
	select {
	case result := <-c.result:
		return p.conclude(c, result)
	case <-c.wanted.Done():
	}
	p.mu.Lock()
	withdrawn := c.withdraw()
	p.mu.Unlock()
	if withdrawn {
		return c.unwanted("before a write started")
	}
	// Expiry only stops writes from starting. A caller who is still here gets the result.
	select {
	case result := <-c.result:
		return p.conclude(c, result)
	case <-ctx.Done():
		return unknown(fmt.Sprintf("the call ended (%v) while GameServer %s was being written", context.Cause(ctx), c.queue.name))
	}
}

// stale reads the clock too, because a timer can be late, as after the process was frozen.
func (a *attempt) stale() bool {
	deadline, ok := a.wanted.Deadline()
	return a.wanted.Err() != nil || (ok && !time.Now().Before(deadline))
}

func (a *attempt) unwanted(when string) *peerv1.ClaimResponse {
	return notDone(0, fmt.Sprintf("%v %s", cmp.Or(context.Cause(a.wanted), errExpired), when))
}
