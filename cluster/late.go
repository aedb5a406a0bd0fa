package cluster

import (
	"context"
	"errors"
	"maps"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
)

const (
	// lateWriteLimit is longer than the 15 minutes for which Linux resends a write that a dead replica left in its socket.
	lateWriteLimit = 20 * time.Minute
	maxLateWrites  = 100_000
)

// lateWrites remembers the attempts that were ordered taken back while they held nothing, since another
// replica's write for one can still commit. The pool's lock guards it.
type lateWrites struct {
	orders map[claim.ID]takeBackOrder
	// committed are the orders whose attempts have since shown up in a record.
	committed map[claim.ID]takeBackOrder
	nextSweep time.Time
}

type takeBackOrder struct {
	namespace, sender string
	until             time.Time
}

func newLateWrites() lateWrites {
	return lateWrites{orders: map[claim.ID]takeBackOrder{}, committed: map[claim.ID]takeBackOrder{}}
}

// expectLateWrites remembers the items that held nothing. Past maxLateWrites it relies on the sender, which repeats its order.
func (p *Pool) expectLateWrites(request *peerv1.TakeBackRequest, results []takeBackResult) {
	order := takeBackOrder{namespace: request.GetNamespace(), sender: request.GetSender(), until: time.Now().Add(lateWriteLimit)}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, item := range request.GetItems() {
		if results[i] == peerv1.TakeBackResponse_NOTHING_HELD && len(p.late.orders) < maxLateWrites {
			p.late.orders[claim.IDFrom(item.GetAttempt())] = order
		}
	}
	if n := p.namespaces[order.namespace]; n != nil { // one may have committed since it was looked for
		for _, s := range n.servers {
			p.late.notice(s.entries())
		}
	}
}

// notice marks an order as committed if its attempt is first in a server's record. No other entry can be taken back.
func (l *lateWrites) notice(entries []claim.Entry) {
	if len(entries) == 0 {
		return
	}
	if order, ordered := l.orders[entries[0].Attempt]; ordered {
		l.committed[entries[0].Attempt] = order
	}
}

func (l *lateWrites) forget(attempt claim.ID) {
	delete(l.orders, attempt)
	delete(l.committed, attempt)
}

func (l *lateWrites) sweep(now time.Time) {
	if now.After(l.nextSweep) {
		l.nextSweep = now.Add(time.Minute)
		maps.DeleteFunc(l.orders, func(_ claim.ID, order takeBackOrder) bool { return now.After(order.until) })
	}
}

// takeBackLate carries out the orders whose writes have committed.
func (p *Pool) takeBackLate(ctx context.Context) error {
	p.mu.Lock()
	p.late.sweep(time.Now())
	committed := maps.Clone(p.late.committed)
	p.mu.Unlock()

	var failures []error
	for attempt, order := range committed {
		results := make([]takeBackResult, 1)
		err := p.takeBackKnown(ctx, &peerv1.TakeBackRequest{
			Namespace: order.namespace, Sender: order.sender, Items: []*peerv1.TakeBackRequest_Item{{Attempt: attempt.Bytes()}},
		}, results)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		if results[0] == peerv1.TakeBackResponse_SHUT_DOWN {
			p.metrics.tookBack(results)
		}
		p.mu.Lock()
		p.late.forget(attempt)
		p.mu.Unlock()
	}
	return errors.Join(failures...)
}
