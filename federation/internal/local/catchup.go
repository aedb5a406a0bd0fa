package local

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
)

const (
	// A stand-in cannot tell when the owner is serving too, so it catches up this often.
	standInTrust  = time.Second
	maxNamespaces = 1024
	// silentAfter this long without an answer, the API server counts as cut off, like a silent region.
	silentAfter  = time.Second
	probeTimeout = 5 * time.Second
	retryEvery   = 250 * time.Millisecond
)

// moment is a time, and the epoch of the replica group at that time.
type moment struct {
	epoch uint64
	at    time.Time
}

// upToDate reports whether the pool has surely seen the keys that other replicas stored in a namespace,
// for requests that go to the owner of ownerOf. It also returns the present moment.
func (c *Cluster) upToDate(namespace, ownerOf string) (moment, bool) {
	now := moment{epoch: c.group.Epoch(), at: time.Now()}
	if now.epoch == 0 {
		return now, true
	}
	c.mu.Lock()
	last := c.caughtUp[namespace]
	c.mu.Unlock()
	return now, last.epoch == now.epoch && (now.at.Sub(last.at) < standInTrust || len(c.group.PreferredOwners(ownerOf)) == 0)
}

// catchUpForKey brings the pool up to date before it answers for a key.
// Without a key it does nothing: compare-and-swap already covers a stale pool.
func (c *Cluster) catchUpForKey(ctx context.Context, namespace string, key []byte) error {
	if len(key) == 0 {
		return nil
	}
	if now, ok := c.upToDate(namespace, namespace); !ok {
		return c.catchUp(ctx, namespace, now)
	}
	return nil
}

// catchUpToDeny also catches up before the pool says that a key holds nothing, if a second owner may just have claimed for it.
func (c *Cluster) catchUpToDeny(ctx context.Context, namespace string, key []byte) error {
	if len(key) > 0 && c.group.MayBeSplit() && c.pool.Holding(namespace, claim.IDFrom(key)) == nil {
		return c.catchUp(ctx, namespace, moment{epoch: c.group.Epoch(), at: time.Now()})
	}
	return c.catchUpForKey(ctx, namespace, key)
}

func (c *Cluster) catchUp(ctx context.Context, namespace string, now moment) error {
	if err := c.pool.CatchUp(ctx, namespace); err != nil {
		return catchUpError{err}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.caughtUp) >= maxNamespaces {
		clear(c.caughtUp)
	}
	c.caughtUp[namespace] = now
	return nil
}

// catchUp is one that runs in the background until it succeeds, for all the requests that are to be planned.
type catchUp struct {
	epoch uint64
	done  chan struct{}
	// answered is when it began, or when the API server last answered a probe.
	answered atomic.Pointer[time.Time]
}

// AwaitKeys returns once Holding knows the keys that other replicas stored in a namespace, while they served
// the requests of ownerOf. It does not wait for a silent API server, which would stop requests for every region.
func (c *Cluster) AwaitKeys(ctx context.Context, namespace, ownerOf string) error {
	now, ok := c.upToDate(namespace, ownerOf)
	for !ok {
		run := c.startCatchUp(namespace, now)
		patience := silentAfter - time.Since(*run.answered.Load())
		if patience <= 0 {
			return nil
		}
		select {
		case <-time.After(patience):
		case <-ctx.Done():
			return status.Error(codes.Unavailable, "this replica is still catching up with its API server")
		case <-run.done:
			ok = run.epoch >= now.epoch
		}
	}
	return nil
}

func (c *Cluster) startCatchUp(namespace string, now moment) *catchUp {
	c.mu.Lock()
	defer c.mu.Unlock()
	if run := c.catchUps[namespace]; run != nil {
		return run
	}
	run := &catchUp{epoch: now.epoch, done: make(chan struct{})}
	run.answered.Store(new(time.Now()))
	c.catchUps[namespace] = run
	ctx, stop := context.WithCancel(c.life)
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		if _, err := c.pool.Check(ctx, &peerv1.CheckRequest{Namespace: namespace, Probe: true}); err == nil {
			run.answered.Store(new(time.Now()))
		}
	}, retryEvery)
	go func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if c.catchUp(ctx, namespace, now) == nil {
				stop()
			}
		}, retryEvery)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.catchUps, namespace)
		close(run.done)
	}()
	return run
}
