package home

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

const (
	// A stand-in cannot tell when the owner is serving too, so it catches up this often.
	standInTrust = time.Second
	maxTenures   = 1024
	// silentAfter this long without an answer, the API server counts as cut off, like a silent region.
	silentAfter = time.Second
)

// tenure is when this replica last caught up on a namespace.
type tenure struct {
	epoch uint64
	at    time.Time
}

// upToDate reports whether the pool has surely seen the keys that other replicas stored in a namespace,
// for requests that go to the owner of ownerOf. It also returns the tenure that catching up now would begin.
func (h *Home) upToDate(namespace, ownerOf string) (tenure, bool) {
	now := tenure{epoch: h.group.Epoch(), at: time.Now()}
	if now.epoch == 0 {
		return now, true
	}
	h.mu.Lock()
	last := h.tenures[namespace]
	h.mu.Unlock()
	return now, last.epoch == now.epoch && (now.at.Sub(last.at) < standInTrust || len(h.group.Ahead(ownerOf)) == 0)
}

// catchUp brings the pool up to date before it answers for a key.
// Without a key it does nothing: compare-and-swap already covers a stale pool.
func (h *Home) catchUp(ctx context.Context, namespace string, key []byte) error {
	if len(key) == 0 {
		return nil
	}
	if now, ok := h.upToDate(namespace, namespace); !ok {
		return h.beginTenure(ctx, namespace, now)
	}
	return nil
}

func (h *Home) beginTenure(ctx context.Context, namespace string, now tenure) error {
	if err := h.pool.CatchUp(ctx, namespace); err != nil {
		return status.Errorf(codes.Unavailable, "catching up with the API server: %v", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.tenures) >= maxTenures {
		clear(h.tenures)
	}
	h.tenures[namespace] = now
	return nil
}

// catchUp is one that runs in the background, for all the requests that are to be planned.
type catchUp struct {
	epoch        uint64
	done, silent chan struct{}
	err          error
}

// AwaitKeys returns once Holding knows the keys that other replicas stored in a namespace, while they served
// the requests of ownerOf. It does not wait for a silent API server, which would stop requests for every region.
func (h *Home) AwaitKeys(ctx context.Context, namespace, ownerOf string) error {
	now, ok := h.upToDate(namespace, ownerOf)
	for !ok {
		c := h.startCatchUp(namespace, now)
		select {
		case <-c.silent:
			return nil
		case <-ctx.Done():
			return status.Error(codes.Unavailable, "this replica is still catching up with its API server")
		case <-c.done:
		}
		ok = c.err != nil || c.epoch >= now.epoch
	}
	return nil
}

func (h *Home) startCatchUp(namespace string, now tenure) *catchUp {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.catchUps[namespace]; c != nil {
		return c
	}
	c := &catchUp{epoch: now.epoch, done: make(chan struct{}), silent: make(chan struct{})}
	h.catchUps[namespace] = c
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		if h.fallsSilent(ctx, namespace) {
			close(c.silent)
		}
	}()
	go func() {
		defer stop()
		c.err = h.beginTenure(ctx, namespace, now) // the pool bounds it
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.catchUps, namespace)
		close(c.done)
	}()
	return c
}

// fallsSilent probes the API server until it fails to answer, or ctx ends.
func (h *Home) fallsSilent(ctx context.Context, namespace string) bool {
	for {
		probing, cancel := context.WithTimeout(ctx, silentAfter)
		_, err := h.pool.Check(probing, &peerv1.CheckRequest{Namespace: namespace, Probe: true})
		if err == nil {
			<-probing.Done()
		}
		cancel()
		if err != nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
	}
}
