package cluster

import (
	"slices"

	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/share"
)

// A serverQueue orders the claims on one server: at most one batch is being written, and the other claims wait for the next.
// The index shows the server as it will be after all of them. So a Ready server is promised only once, and
// requests can join a server whose first claim is still being written. The pool's lock guards it.
type serverQueue struct {
	namespace *namespace
	name      string
	batch     *batchWrite // nil unless one is being written
	claims    []*queuedClaim
	changed   chan struct{} // nil unless somebody waits
	// gathered, if it is not nil, is closed once the queue has the expected number of claims.
	gathered chan struct{}
	expected int
}

// A queuedClaim is one attempt's place in a serverQueue.
type queuedClaim struct {
	*attempt
	queue    *serverQueue
	selector *index.Selector
	// before and after are the server without and with this claim.
	before, after *index.Server
	skipped       []index.Skipped
	result        chan result
	// charge is refunded if the claim is not written.
	charge share.Charge

	answered, inBatch bool
}

// result is how a queued claim ended. The zero result sends the attempt back to choose again.
type result struct {
	written *apiclient.GameServer
	refusal error
	doubt   error
}

// answer gives a claim its result, unless it has one.
func (c *queuedClaim) answer(r result) {
	if !c.answered {
		c.answered = true
		c.result <- r
	}
}

// applyTo works out what the claim does to a server.
func (c *queuedClaim) applyTo(before *index.Server) {
	if c.before != before {
		c.before = before
		c.after, c.skipped = before.After(c.request.GetAllocation())
	}
}

// withdraw takes a claim out of its queue, and reports false if its write has already started.
func (c *queuedClaim) withdraw() bool {
	if c.inBatch {
		return false
	}
	if !c.answered {
		c.answered = true
		c.queue.namespace.offer(c.queue.name)
	}
	return true
}

// enqueueClaim puts an attempt in the queue of the server that the index chose for it.
func (n *namespace) enqueueClaim(a *attempt, chosen *index.Server, selector *index.Selector) *queuedClaim {
	q := n.queues[chosen.Name]
	if q == nil {
		q = &serverQueue{namespace: n, name: chosen.Name}
		n.queues[q.name] = q
		n.scheduleWrite(q)
	}
	c := &queuedClaim{attempt: a, queue: q, selector: selector, result: make(chan result, 1), charge: n.splits().Charge(chosen, selector)}
	c.applyTo(chosen)
	q.claims = append(q.claims, c)
	n.index.Set(q.name, c.after)
	if q.gathered != nil && len(q.claims) >= q.expected {
		close(q.gathered)
		q.gathered = nil
	}
	return c
}

// scheduleWrite has a queue wait for a writer, and starts one if the limit allows.
func (n *namespace) scheduleWrite(q *serverQueue) {
	n.waiting = append(n.waiting, q)
	if n.writers < n.pool.limits.writes {
		n.writers++
		n.pool.work.Go(n.runWriter)
	}
}

// project returns the server as it will be once the queue is written, or nil if it must not be offered.
// It sends the claims that no longer match back to choose again.
func (q *serverQueue) project(committed *index.Server) *index.Server {
	projected := committed
	if q.batch != nil && committed != nil {
		projected = q.batch.after()
		if q.batch.inDoubt {
			projected = nil
		}
	}
	q.claims = slices.DeleteFunc(q.claims, func(c *queuedClaim) bool {
		if c.answered || !c.selector.Matches(projected) {
			c.charge.Refund()
			c.answer(result{})
			return true
		}
		c.applyTo(projected)
		projected = c.after
		return false
	})
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
	return projected
}

// nextChange is closed when the result of project may have changed.
func (q *serverQueue) nextChange() <-chan struct{} {
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	return q.changed
}

func anyServer(*index.Server) bool { return true }

// queueThatMayFree returns a queue whose server is eligible, and would match if some of its claims came to nothing.
// While there is one, the namespace is not known to be full.
func (n *namespace) queueThatMayFree(query index.Query, eligible func(*index.Server) bool) *serverQueue {
	matches := func(c *queuedClaim) bool { return query.Matches(c.before) }
	for name, q := range n.queues {
		committed := n.usable[name]
		if committed == nil || !eligible(committed) {
			continue
		}
		if query.Matches(committed) || slices.ContainsFunc(q.claims, matches) {
			return q
		}
		if b := q.batch; b != nil && b.inDoubt && query.Matches(b.after()) {
			return q
		}
	}
	return nil
}
