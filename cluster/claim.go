package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/index"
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

	// The pool's lock guards the rest.

	// users counts the call and any write that serves it.
	users   int
	key     *scopedKey // set while the attempt has the use of its key
	tries   int
	noShare bool // a shared write was refused, and it may have been another request's fault
}

func (a *attempt) namespace() string { return a.request.GetAllocation().GetNamespace() }

// Claim allocates one server, or returns the one that the request's key already holds.
//
// If the key holds a server that cannot be sealed just now, the answer is NOT_DONE with Replayed
// set: asking another cluster would give the key a second server.
func (p *Pool) Claim(ctx context.Context, request *peerv1.ClaimRequest) *peerv1.ClaimResponse {
	a := &attempt{request: request, query: index.NewQuery(request.GetAllocation()), users: 1, entry: claim.Entry{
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
	if refusal := p.admit(a); refusal != nil {
		return refusal
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.release(a)
	}()

	if a.entry.Key != (claim.ID{}) {
		key := scopedKey{a.namespace(), a.entry.Key}
		if p.takeKey(a.wanted, key) != nil {
			return a.unwanted("while an earlier request with its key was still being written")
		}
		a.key = &key
	}
	for {
		if response := p.try(ctx, a); response != nil {
			return response
		}
	}
}

func (p *Pool) admit(a *attempt) *peerv1.ClaimResponse {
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
	case len(p.attempts) >= p.limits.claims:
		return notDone(billetv1.Failure_OVERLOADED, fmt.Sprintf("%d claims are already in progress; try again shortly", len(p.attempts)))
	}
	p.attempts[a.entry.Attempt] = a
	return nil
}

// release ends one user's part in an attempt. Its key stays in use until the last has gone, so
// that a retry waits to learn what a write in doubt did.
func (p *Pool) release(a *attempt) {
	if a.users--; a.users == 0 {
		delete(p.attempts, a.entry.Attempt)
		if a.key != nil {
			p.freeKey(*a.key)
		}
	}
}

// try makes one pass: replay, or choose and write. It returns nil if the pool changed under it.
func (p *Pool) try(ctx context.Context, a *attempt) *peerv1.ClaimResponse {
	if a.stale() {
		return a.unwanted("before a write started")
	}
	p.mu.Lock()
	next := p.plan(ctx, a)
	p.mu.Unlock()
	return next()
}

// plan decides under the lock what an attempt does next, and returns the part to do without it.
func (p *Pool) plan(ctx context.Context, a *attempt) func() *peerv1.ClaimResponse {
	n := p.namespaces[a.namespace()]
	if !p.running() {
		return answer(notDone(billetv1.Failure_NOT_READY, errNotRunning.Error()))
	}
	if n == nil {
		return answer(full(fmt.Sprintf("namespace %q has no game servers", a.namespace())))
	}
	if held, ok := n.holderOf(a.entry.Key, a.request.GetAbandoned()); ok {
		window := n.servers[held.server].confirmWindow(a.request)
		return func() *peerv1.ClaimResponse { return p.replay(a, held, window) }
	}
	if a.request.GetReplayOnly() {
		return answer(full("the key holds no server here"))
	}
	best, selector := n.index.Choose(a.query)
	if best == nil {
		l := n.laneThatMayFree(a.query)
		if l == nil {
			return answer(full("no game server matches the request"))
		}
		moved := l.nextMove()
		return func() *peerv1.ClaimResponse {
			select {
			case <-moved:
				return nil
			case <-a.wanted.Done():
				return a.unwanted("while the only matching servers were being written")
			}
		}
	}
	if a.tries == 0 && n.lanes[best.Name] == nil && n.overloaded() {
		return answer(notDone(billetv1.Failure_OVERLOADED, fmt.Sprintf("%d writes are waiting for the cluster's API server; try again shortly", len(n.queue))))
	}
	a.tries++
	t := n.board(a, best, selector)
	return func() *peerv1.ClaimResponse { return p.await(ctx, t) }
}

func (p *Pool) await(ctx context.Context, t *ticket) *peerv1.ClaimResponse {
	select {
	case result := <-t.result:
		return p.conclude(t, result)
	case <-t.wanted.Done():
	}
	p.mu.Lock()
	withdrawn := t.withdraw()
	p.mu.Unlock()
	if withdrawn {
		return t.unwanted("before a write started")
	}
	// Expiry only stops writes from starting. A caller who is still here gets the result.
	select {
	case result := <-t.result:
		return p.conclude(t, result)
	case <-ctx.Done():
		return unknown(fmt.Sprintf("the call ended (%v) while GameServer %s was being written", context.Cause(ctx), t.lane.name))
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

func answer(response *peerv1.ClaimResponse) func() *peerv1.ClaimResponse {
	return func() *peerv1.ClaimResponse { return response }
}
