package cluster

import (
	"context"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-project/billet/cluster/internal/kube"
)

const (
	// patientTries is how many tries a caller waits through before it is told UNKNOWN.
	patientTries = 4
	// crowd is how many joins must have shared a write for the next to wait, up to maxGather, for as many.
	crowd     = 8
	maxGather = 10 * time.Millisecond
)

// writeQueue is one writer. It serves the waiting lanes in turn, and ends when there are none.
func (n *namespace) writeQueue() {
	p := n.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(n.queue) > 0 {
		l := n.queue[0]
		n.queue[0], n.queue = nil, n.queue[1:]
		if f := l.takeOff(); f != nil {
			p.mu.Unlock()
			started := time.Now()
			outcome, latest := l.write(f)
			p.mu.Lock()
			l.land(outcome, latest)
			if outcome.written != nil && len(f.tickets) >= crowd {
				l.gather(len(f.tickets), min(time.Since(started), maxGather))
			}
		}
		if len(l.tickets) == 0 {
			delete(n.lanes, l.name)
		} else {
			l.queuedAt = time.Now()
			n.queue = append(n.queue, l)
		}
	}
	n.writers--
	n.forgetIfEmpty()
}

// gather releases the lock until more tickets have come. Callers who were just answered tend to
// come straight back, and without the wait they would form two groups that take turns to write.
func (l *lane) gather(more int, patience time.Duration) {
	gathered := make(chan struct{})
	l.gathered, l.expected = gathered, len(l.tickets)+more
	l.namespace.pool.mu.Unlock()
	select {
	case <-gathered:
	case <-time.After(patience):
	}
	l.namespace.pool.mu.Lock()
	l.gathered = nil
}

// write carries a flight to a definite end, unless the pool stops. It also returns the newest
// version of the server that it saw, if any.
//
// A try with no clear answer can still commit, even after a read that missed it. So the same
// conditional write is repeated until it succeeds or the version has moved on; only then does a
// read settle whether the flight's attempts are in the record.
//
// Once the attempts have expired, their senders may have been told that they hold nothing. From
// then on the write repeated is a fence, which moves the version and claims nothing.
func (l *lane) write(f *flight) (result, *server) {
	p, name := l.namespace.pool, l.namespace.nameOf(l.name)
	ctx, span := p.metrics.tracer.Start(trace.ContextWithSpan(p.life, trace.SpanFromContext(f.tickets[0].wanted)), "cluster.write",
		trace.WithAttributes(attribute.String("gameserver", l.name), attribute.Int("requests", len(f.tickets))))
	defer span.End()

	kind, patch, pauses := writeClaim, f.patch(time.Now()), kube.Backoff()
	for try := 1; ; try++ {
		if try > 1 && f.expired(time.Now()) {
			kind, patch = writeFence, f.fence()
		}
		written, err := p.patch(ctx, kind, name, patch)
		if err == nil && kind == writeFence {
			return result{}, newServer(written)
		}
		if err == nil {
			return result{written: written}, newServer(written)
		}
		span.RecordError(err)
		lostRace := kube.Code(err) == http.StatusConflict || kube.Code(err) == http.StatusNotFound
		if try == 1 && !lostRace && kube.Refused(err) {
			span.SetStatus(codes.Error, "refused")
			return result{refusal: err}, nil
		}
		if try > 1 || lostRace {
			if live, latest, err := p.read(ctx, name, f.base); err == nil && latest.version != f.base.version {
				if f.landedOn(latest) {
					return result{written: live}, latest
				}
				return result{}, latest
			}
		}
		l.doubt(ctx, f, err, try)
		if !kube.Pause(ctx, pauses) {
			return result{doubt: err}, nil
		}
	}
}

// doubt stops offering the server, and in time lets the callers go.
func (l *lane) doubt(ctx context.Context, f *flight, err error, tries int) {
	n := l.namespace
	n.pool.mu.Lock()
	defer n.pool.mu.Unlock()
	if !f.inDoubt {
		f.inDoubt = true
		n.offer(l.name)
		n.pool.log.WarnContext(ctx, "A write is in doubt; its server is not offered until the API server settles it", "namespace", n.name, "name", l.name, "error", err)
	}
	if tries == patientTries {
		for _, t := range f.tickets {
			t.answer(result{doubt: err})
		}
	}
}

// land puts a write's result in the pool, and only then tells the callers.
func (l *lane) land(outcome result, latest *server) {
	n, f := l.namespace, l.flight
	l.flight = nil
	if latest != nil {
		n.learn(latest)
		if f.inDoubt {
			n.pool.log.Info("A write in doubt is settled", "namespace", n.name, "name", l.name, "claimed", outcome.written != nil)
		}
	}
	n.offer(l.name)
	badContent := []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}
	retryAlone := len(f.tickets) > 1 && slices.Contains(badContent, kube.Code(outcome.refusal))
	for _, t := range f.tickets {
		if retryAlone {
			t.noShare, outcome = true, result{}
		}
		t.answer(outcome)
		n.pool.release(t.attempt)
	}
}

// patch makes one try at a conditional write.
func (p *Pool) patch(ctx context.Context, kind writeKind, name kube.Name, patch *kube.Patch) (*kube.GameServer, error) {
	ctx, cancel := context.WithTimeout(ctx, p.limits.callTimeout)
	defer cancel()
	written, err := p.api.Patch(ctx, name, patch)
	p.metrics.wrote(kind, err)
	return written, err
}

// read returns a server as it is now, whole and in compact form. A deleted one has only the latter.
func (p *Pool) read(ctx context.Context, name kube.Name, last *server) (*kube.GameServer, *server, error) {
	ctx, cancel := context.WithTimeout(ctx, p.limits.callTimeout)
	defer cancel()
	live, err := p.api.Get(ctx, name)
	if kube.Code(err) == http.StatusNotFound {
		return nil, vanished(last), nil
	}
	if err != nil {
		return nil, nil, err
	}
	return live, newServer(live), nil
}
