package cluster

import (
	"slices"
	"time"

	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/kube"
)

// A lane lines up the claims on one server: one write in flight, and the tickets for the next.
// The index shows the server as all of them will leave it, so a Ready server is promised once,
// and joins pile onto a server whose first claim is still being written. The pool's lock guards it.
type lane struct {
	namespace *namespace
	name      string
	flight    *flight
	tickets   []*ticket
	queuedAt  time.Time
	moved     chan struct{} // nil unless somebody waits
	// gathered, unless it is nil, is closed when there are expected tickets.
	gathered chan struct{}
	expected int
}

// A ticket is one attempt's place in a lane.
type ticket struct {
	*attempt
	lane          *lane
	selector      *index.Selector
	before, after *index.Server
	skipped       []index.Skipped
	result        chan result

	answered, inFlight bool
}

// result is how a ticket ended. The zero result sends the attempt back to choose again.
type result struct {
	written *kube.GameServer
	refusal error
	doubt   error
}

// answer gives a ticket its result, unless it has one.
func (t *ticket) answer(r result) {
	if !t.answered {
		t.answered = true
		t.result <- r
	}
}

// follow works out what the ticket does to a server.
func (t *ticket) follow(before *index.Server) {
	if t.before != before {
		t.before = before
		t.after, t.skipped = before.After(t.request.GetAllocation())
	}
}

// withdraw takes a ticket out of its lane, unless it is too late.
func (t *ticket) withdraw() bool {
	if t.inFlight {
		return false
	}
	if !t.answered {
		t.answered = true
		t.lane.namespace.offer(t.lane.name)
	}
	return true
}

// board puts an attempt in the lane of the server that the index chose for it.
func (n *namespace) board(a *attempt, chosen *index.Server, selector *index.Selector) *ticket {
	l := n.lanes[chosen.Name]
	if l == nil {
		l = &lane{namespace: n, name: chosen.Name}
		n.lanes[l.name] = l
		n.enqueue(l)
	}
	t := &ticket{attempt: a, lane: l, selector: selector, result: make(chan result, 1)}
	t.follow(chosen)
	l.tickets = append(l.tickets, t)
	n.index.Set(l.name, t.after)
	if l.gathered != nil && len(l.tickets) >= l.expected {
		close(l.gathered)
		l.gathered = nil
	}
	return t
}

func (n *namespace) enqueue(l *lane) {
	l.queuedAt = time.Now()
	n.queue = append(n.queue, l)
	if n.writers < n.pool.limits.writes {
		n.writers++
		n.pool.work.Go(n.writeQueue)
	}
}

func (n *namespace) overloaded() bool {
	limits, waiting := n.pool.limits, len(n.queue)
	return waiting >= limits.queue || (waiting >= limits.shortQueue && time.Since(n.queue[0].queuedAt) > limits.queueDelay)
}

// project returns the server as the lane will leave it, or nil if it must not be offered.
// Tickets that no longer fit go back to choose again.
func (l *lane) project(committed *index.Server) *index.Server {
	projected := committed
	if l.flight != nil && committed != nil {
		projected = l.flight.after()
		if l.flight.inDoubt {
			projected = nil
		}
	}
	l.tickets = slices.DeleteFunc(l.tickets, func(t *ticket) bool {
		if t.answered || !t.selector.Matches(projected) {
			t.answer(result{})
			return true
		}
		t.follow(projected)
		projected = t.after
		return false
	})
	if l.moved != nil {
		close(l.moved)
		l.moved = nil
	}
	return projected
}

// nextMove is closed when the lane's projection may have changed.
func (l *lane) nextMove() <-chan struct{} {
	if l.moved == nil {
		l.moved = make(chan struct{})
	}
	return l.moved
}

// laneThatMayFree returns a lane whose server would match if some of its claims came to nothing.
// While there is one, the namespace is not known to be full.
func (n *namespace) laneThatMayFree(query index.Query) *lane {
	matches := func(t *ticket) bool { return query.Matches(t.before) }
	for name, l := range n.lanes {
		committed := n.usable[name]
		if committed == nil {
			continue
		}
		if query.Matches(committed) || slices.ContainsFunc(l.tickets, matches) {
			return l
		}
		if f := l.flight; f != nil && f.inDoubt && query.Matches(f.after()) {
			return l
		}
	}
	return nil
}
