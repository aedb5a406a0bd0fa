package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/internal/ending"
)

// A gameWait is one AwaitGame call.
type gameWait struct {
	request *peerv1.AwaitGameRequest
	name    apiclient.Name
	// The pool's lock guards the rest.

	// from is the version before which the server's news says nothing about the claim.
	from apiclient.Version
	// over is closed once there is nothing to wait for, and heard is set if that is because the game has acknowledged.
	over  chan struct{}
	heard bool
}

// attemptIn returns the attempt by which the waiting claim holds the server.
func (w *gameWait) attemptIn(s *server) (claim.Entry, bool) {
	request := w.request.GetClaim()
	own, key := claim.IDFrom(request.GetAttempt()), claim.IDFrom(request.GetKey())
	for _, entry := range slices.Backward(s.entries()) {
		if entry.Attempt == own || key != (claim.ID{}) && entry.Key == key && entry.Request == claim.IDFrom(request.GetRequest()) {
			return entry, true
		}
	}
	// A join drops off a busy server's record, and keeps its seat.
	return claim.Entry{Attempt: own, Joined: true}, w.request.GetLoading().GetJoined() && s != nil && s.record != nil && s.record.Shared()
}

// see takes in a version of the server, which is nil if it is gone.
func (w *gameWait) see(s *server) {
	if closed(w.over) || s != nil && s.version < w.from {
		return
	}
	_, holds := w.attemptIn(s)
	collected := holds && !s.record.Sealed && !uncollected(*s.record)
	if !holds || s.acknowledged || collected {
		w.heard = holds && s.acknowledged
		close(w.over)
	}
}

// AwaitGame returns a claim's server once its game has acknowledged. If that takes too long, it takes the server back or,
// where it may not, returns it with a warning. It holds no slot and no key while it waits.
func (p *Pool) AwaitGame(ctx context.Context, request *peerv1.AwaitGameRequest) (*peerv1.ClaimResponse, error) {
	w := &gameWait{request: request, over: make(chan struct{}), name: apiclient.Name{
		Namespace: request.GetClaim().GetAllocation().GetNamespace(), Name: request.GetLoading().GetServerName(),
	}}
	if err := p.serves(w.name.Namespace); err != nil {
		return nil, err
	}
	timeUp := time.After(request.GetLoading().GetLeft().AsDuration())
	s := p.lookUp(w.name)
	if s == nil || !s.holds(claim.IDFrom(request.GetClaim().GetAttempt())) { // another replica may have made the claim
		if err := p.CatchUp(ctx, w.name.Namespace); err != nil {
			return nil, err
		}
		s = p.lookUp(w.name)
	}
	stop := p.startWait(w, s)
	select {
	case <-w.over:
	case <-timeUp:
	case <-ctx.Done():
	}
	if stop(); ctx.Err() != nil {
		return nil, fmt.Errorf("GameServer %s had yet to acknowledge: %w", w.name.Name, ctx.Err())
	}
	return p.finishWait(ctx, w)
}

func (p *Pool) startWait(w *gameWait, s *server) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.gameWaits[w.name] = append(p.gameWaits[w.name], w)
	if w.see(s); s != nil {
		w.from = s.version
		if n := p.namespaces[w.name.Namespace]; n != nil {
			w.see(n.servers[s.name])
		}
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.gameWaits[w.name] = slices.DeleteFunc(p.gameWaits[w.name], func(other *gameWait) bool { return other == w })
		if len(p.gameWaits[w.name]) == 0 {
			delete(p.gameWaits, w.name)
		}
	}
}

func (p *Pool) finishWait(ctx context.Context, w *gameWait) (*peerv1.ClaimResponse, error) {
	request, s := w.request.GetClaim(), p.lookUp(w.name)
	ended := full(fmt.Sprintf("GameServer %s left its match before it was handed over", w.name.Name))
	entry, holds := w.attemptIn(s)
	if !holds {
		return ended, nil
	}
	if !w.heard {
		due := p.collectionDue(w.name)
		change := shutDown(writeTakeBack, ending.TakenBack, ending.SilentGame, func(record claim.Record) bool {
			// Long after its time, a record may be one that a restore of etcd has brought back, unless the pool has followed it since before.
			current := sentBySameCall(request, entry.Attempt) || time.Now().Before(record.CollectBy) || record.CollectBy.Equal(due)
			_, found := record.Find(entry.Attempt)
			return found && uncollected(record) && !record.CollectBy.IsZero() && current && !p.options.KeepUnclaimed
		})
		change.unlessAcknowledged = true
		if now, err := p.shutDown(ctx, w.name, change); err != nil {
			return nil, err
		} else if now.changed {
			p.metrics.tookBack([]takeBackResult{peerv1.TakeBackResponse_SHUT_DOWN})
			return full(fmt.Sprintf("GameServer %s did not acknowledge in time, and was taken back", w.name.Name)), nil
		}
	}
	now, err := p.amend(ctx, w.name, collect(request, entry.Attempt, s.confirmWindow(request)))
	if err != nil {
		return nil, err
	}
	if still, holds := w.attemptIn(now.server); !holds || still.Attempt != entry.Attempt && !entry.Joined {
		return ended, nil
	}
	response := &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: describeAsIs(now.live)}
	if entry.Attempt != claim.IDFrom(request.GetAttempt()) {
		response.Replayed = &peerv1.KeyHolding{Key: entry.Key.Bytes(), Attempt: entry.Attempt.Bytes(), SentAt: entry.SentAt}
	}
	if !w.heard && !now.acknowledged {
		response.Warnings = []string{"the game did not acknowledge in time; its server was not taken back, as " + whyKept(*now.record)}
	}
	return response, nil
}

func whyKept(record claim.Record) string {
	switch {
	case record.Shared():
		return "it is shared"
	case record.Sealed:
		return "players may know of it"
	}
	return "taking back is off, or its time has passed"
}
