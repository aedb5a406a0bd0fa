package cluster

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-project/billet/cluster/internal/apiclient"
)

const catchUpTimeout = 30 * time.Second

type catchUpScope struct {
	feed      *apiclient.Feed
	namespace string
}

// catchUp exists while a scope is catching up, which it does in rounds. A round that began before a call
// may miss a change that the caller needs, so all who call during one round share the next.
type catchUp struct{ next *round }

type round struct {
	done chan struct{}
	err  error
}

// CatchUp returns once the pool reflects everything committed in the namespace before the call.
// Concurrent calls share the work. If the API server asks for a longer pause than ctx allows, apierrors.SuggestsClientDelay reads it
// from the error.
func (p *Pool) CatchUp(ctx context.Context, namespace string) error {
	select {
	case <-p.synced:
	case <-ctx.Done():
	}
	if err := p.serves(namespace); err != nil {
		return err
	}
	feeds, _ := p.feedsOf(namespace)
	group, ctx := errgroup.WithContext(ctx)
	for _, scope := range []catchUpScope{{feeds.servers, namespace}, {feeds.pods, namespace}, {p.nodeFeed, ""}} {
		group.Go(func() error { return p.catchUp(ctx, scope) })
	}
	return group.Wait()
}

func (p *Pool) catchUp(ctx context.Context, scope catchUpScope) error {
	for {
		if err := p.awaitRound(ctx, scope); !apiclient.AwaitRetry(ctx, err) {
			return err
		}
	}
}

func (p *Pool) awaitRound(ctx context.Context, scope catchUpScope) error {
	r := p.nextRound(scope)
	if r == nil {
		return errNotRunning
	}
	var err error
	select {
	case <-r.done:
		err = r.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("catching up with the cluster's API server: %w", err)
	}
	return nil
}

func (p *Pool) nextRound(scope catchUpScope) *round {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.running() {
		return nil
	}
	c := p.catchUps[scope]
	if c == nil {
		c = &catchUp{}
		p.catchUps[scope] = c
		p.work.Go(func() { p.runRounds(scope, c) })
	}
	if c.next == nil {
		c.next = &round{done: make(chan struct{})}
	}
	return c.next
}

func (p *Pool) runRounds(scope catchUpScope, c *catchUp) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c.next != nil {
		r, size := c.next, 0
		c.next = nil
		if n := p.namespaces[scope.namespace]; n != nil {
			size = len(n.servers)
		}
		p.mu.Unlock()
		ctx, cancel := context.WithTimeout(p.life, catchUpTimeout)
		r.err = scope.feed.CatchUp(ctx, scope.namespace, size)
		cancel()
		close(r.done)
		p.mu.Lock()
	}
	delete(p.catchUps, scope)
}
