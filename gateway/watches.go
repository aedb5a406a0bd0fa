package gateway

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/internal/access"
)

// watchQuota bounds the open watches of matches. They last, so they are counted here and not among the calls in flight.
type watchQuota struct {
	kind       string
	each, most int

	mu       sync.Mutex
	open     int
	byCaller map[string]int
}

// newWatchQuotas has the limits that docs/limits.md states. Regions have their own, so that callers here cannot blind those elsewhere.
func newWatchQuotas() map[access.Verb]*watchQuota {
	return map[access.Verb]*watchQuota{
		access.Watch: {kind: "caller", each: 256, most: 1024, byCaller: map[string]int{}},
		access.Peer:  {kind: "region", each: 2048, most: 8192, byCaller: map[string]int{}},
	}
}

func (q *watchQuota) labels() metric.AddOption {
	return metric.WithAttributes(attribute.String("kind", q.kind))
}

func (q *watchQuota) take(caller string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.byCaller[caller] >= q.each:
		return fmt.Errorf("this caller has %d watches open at this allocator, which is the limit; close some, or share one", q.each)
	case q.open >= q.most:
		return fmt.Errorf("this allocator has %d watches open, which is the limit; close some, or add replicas", q.most)
	}
	q.open++
	q.byCaller[caller]++
	return nil
}

func (q *watchQuota) giveBack(caller string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open--
	if q.byCaller[caller]--; q.byCaller[caller] == 0 {
		delete(q.byCaller, caller)
	}
}

// keepWatch serves a watch that has been let in, until the rules or the gateway's own end stop it.
func (s session) keepWatch(ctx context.Context, verb access.Verb, namespace string, serve func(context.Context) error) error {
	quota := s.watches[verb]
	if err := quota.take(s.caller.Name); err != nil {
		return retryLater(billetv1.Failure_OVERLOADED, err, inflight.RetryAfter)
	}
	defer quota.giveBack(s.caller.Name)
	s.metrics.watches.Add(ctx, 1, quota.labels())
	defer s.metrics.watches.Add(ctx, -1, quota.labels())

	ctx, end := context.WithCancelCause(s.confine(ctx, verb, namespace))
	defer end(nil)
	go func() { end(s.awaitEndOfWatch(ctx, verb, namespace)) }()
	err := serve(ctx)
	if cause := context.Cause(ctx); billetv1.FailureOf(cause) != nil {
		return cause
	}
	return err
}

func (s session) awaitEndOfWatch(ctx context.Context, verb access.Verb, namespace string) error {
	for {
		changed, rules := s.rules.Changed(), s.rules.Rules()
		if err := rules.Permit(s.caller, verb, namespace); err != nil {
			return refused(err)
		}
		if !slices.Equal(rules.Targets(s.caller, verb, namespace), access.TargetsOf(ctx)) {
			return failure(codes.Unavailable, billetv1.Failure_NOT_READY, "the access rule's targetNamespaces have changed; watch again")
		}
		select {
		case <-changed:
		case <-s.stopping:
			return failure(codes.Unavailable, billetv1.Failure_NOT_READY, "the allocator is stopping; watch again")
		case <-ctx.Done():
			return nil
		}
	}
}

// streamUnder is a stream under another context.
type streamUnder[Reply any] struct {
	grpc.ServerStreamingServer[Reply]
	ctx context.Context
}

func (s streamUnder[Reply]) Context() context.Context { return s.ctx }
