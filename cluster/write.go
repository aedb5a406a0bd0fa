package cluster

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/internal/stack"
)

const (
	// patientTries is how many tries a caller waits through before it is told UNKNOWN.
	patientTries = 4
	// After a batch of largeBatch claims or more, the writer waits for as many again: for twice the time
	// that the write took, since answering and reading a batch's calls takes longer than writing it, and maxGather at most.
	largeBatch = 8
	maxGather  = 25 * time.Millisecond
)

// runWriter is one writer. It serves the waiting queues in turn, and ends when there are none.
func (n *namespace) runWriter() {
	stack.Reserve()
	p := n.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(n.waiting) > 0 {
		q := n.waiting[0]
		n.waiting[0], n.waiting = nil, n.waiting[1:]
		if b := q.startBatch(); b != nil {
			p.mu.Unlock()
			started := time.Now()
			outcome, latest := q.write(b)
			p.mu.Lock()
			q.finishBatch(outcome, latest)
			if outcome.written != nil && len(b.claims) >= largeBatch {
				q.gather(len(b.claims), min(2*time.Since(started), maxGather))
			}
		}
		if len(q.claims) == 0 {
			delete(n.queues, q.name)
		} else {
			n.waiting = append(n.waiting, q)
		}
	}
	n.writers--
	n.forgetIfEmpty()
}

// gather releases the lock until more claims are queued. Callers who were just answered tend to
// come straight back, and without the wait they would form two groups that take turns to write.
func (q *serverQueue) gather(more int, patience time.Duration) {
	gathered := make(chan struct{})
	q.gathered, q.expected = gathered, len(q.claims)+more
	q.namespace.pool.mu.Unlock()
	select {
	case <-gathered:
	case <-time.After(patience):
	}
	q.namespace.pool.mu.Lock()
	q.gathered = nil
}

// write sends a batch until it knows whether the batch committed, or the pool stops. It also returns the newest
// version of the server that it saw, if any.
//
// A try with no clear answer can still commit, even after a read that missed it. So the same
// conditional write is repeated until it succeeds or the version has moved on; only then does a
// read settle whether the batch's attempts are in the record.
//
// Once the attempts have expired, their senders may have been told that they hold nothing. From
// then on it repeats a fence instead: a write that moves the version and claims nothing.
func (q *serverQueue) write(b *batchWrite) (result, *server) {
	p, name := q.namespace.pool, q.namespace.nameOf(q.name)
	ctx, span := p.metrics.tracer.Start(trace.ContextWithSpan(p.life, trace.SpanFromContext(b.claims[0].wanted)), "cluster.write",
		trace.WithAttributes(attribute.String("gameserver", q.name), attribute.Int("requests", len(b.claims))))
	defer span.End()

	kind, patch, pauses := writeClaim, b.patch(time.Now()), apiclient.Backoff()
	for try := 1; ; try++ {
		if try > 1 && b.expired(time.Now()) {
			kind, patch = writeFence, b.fence()
		}
		written, err := p.patch(ctx, kind, name, patch)
		if err == nil && kind == writeFence {
			return result{}, newServer(written)
		}
		if err == nil {
			return result{written: written}, newServer(written)
		}
		span.RecordError(err)
		if try == 1 && !lostRace(err) && apiclient.Refused(err) {
			span.SetStatus(codes.Error, "refused")
			return result{refusal: err}, nil
		}
		lastErr := err
		if lostRace(err) || try > 1 && apiclient.RetryAfter(err) == 0 {
			live, latest, err := p.read(ctx, name, b.base)
			if err == nil && latest.version != b.base.version {
				if b.committedIn(latest) {
					return result{written: live}, latest
				}
				return result{}, latest
			}
			lastErr = err
		}
		q.markInDoubt(ctx, b, err, try)
		apiclient.Pause(ctx, pauses, lastErr)
		if ctx.Err() != nil {
			return result{doubt: err}, nil
		}
	}
}

// lostRace reports whether a conditional write failed because somebody else changed or deleted the server.
func lostRace(err error) bool {
	code := apiclient.Code(err)
	return (code == http.StatusConflict || code == http.StatusNotFound) && !apiclient.Denied(err)
}

// markInDoubt stops offering the server. After patientTries it answers the callers UNKNOWN, while the writer goes on trying.
func (q *serverQueue) markInDoubt(ctx context.Context, b *batchWrite, err error, tries int) {
	n := q.namespace
	n.pool.mu.Lock()
	defer n.pool.mu.Unlock()
	if !b.inDoubt {
		b.inDoubt = true
		n.offer(q.name)
		n.pool.log.WarnContext(ctx, "A write is in doubt; its server is not offered until the API server settles it",
			"namespace", n.name, "name", q.name, "error", err)
	}
	if tries == patientTries {
		for _, c := range b.claims {
			c.answer(result{doubt: err})
		}
	}
}

func (p *Pool) hasWriteInDoubt(namespace string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[namespace]; n != nil {
		for _, q := range n.queues {
			if q.batch != nil && q.batch.inDoubt {
				return true
			}
		}
	}
	return false
}

// finishBatch puts a write's result in the pool, and only then tells the callers.
func (q *serverQueue) finishBatch(outcome result, latest *server) {
	n, b := q.namespace, q.batch
	q.batch = nil
	if latest != nil {
		n.learnSince(b.base, latest)
		if b.inDoubt {
			n.pool.log.Info("A write in doubt is settled", "namespace", n.name, "name", q.name, "claimed", outcome.written != nil)
		}
	}
	n.offer(q.name)
	denied := outcome.refusal != nil && apiclient.Denied(outcome.refusal)
	for _, c := range b.claims {
		if outcome.written == nil {
			c.charge.Refund()
		}
		switch {
		case denied && len(b.claims) > 1:
			c.noShare = true
			c.answer(result{})
		case denied:
			n.noteDenial(c.attempt, denial{server: b.base, cause: outcome.refusal})
			c.answer(result{})
		case outcome.written != nil:
			n.setAsideDeniers(c.attempt, c.before)
			c.answer(outcome)
		default:
			c.answer(outcome)
		}
		n.pool.release(c.attempt)
	}
}

// patch makes one try at a conditional write.
func (p *Pool) patch(ctx context.Context, kind writeKind, name apiclient.Name, patch *apiclient.Patch) (*apiclient.GameServer, error) {
	ctx, cancel := context.WithTimeout(ctx, p.limits.callTimeout)
	defer cancel()
	written, err := p.api.Patch(ctx, name, patch)
	p.metrics.wrote(kind, err)
	return written, err
}

// read returns a server as it is now, both as the API server gave it and in the pool's form. The first is nil if it was deleted.
func (p *Pool) read(ctx context.Context, name apiclient.Name, last *server) (*apiclient.GameServer, *server, error) {
	ctx, cancel := context.WithTimeout(ctx, p.limits.callTimeout)
	defer cancel()
	live, err := p.api.Get(ctx, name)
	if apiclient.Code(err) == http.StatusNotFound {
		return nil, vanished(last), nil
	}
	if err != nil {
		return nil, nil, err
	}
	return live, newServer(live), nil
}
