//go:build compat

package compat

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/sandbox"
)

const (
	// A short match lasts for this many retries of its request, so that calls are in flight whenever a process stops.
	retriesPerMatch = 10
	retryEvery      = 100 * time.Millisecond
)

// load is one matchmaker at each region's load balancer, playing short matches in each region by turns. Any error ends it.
type load struct {
	federation *sandbox.Federation
	group      *errgroup.Group
	failed     context.Context
	stopping   atomic.Bool
	played     map[string]*atomic.Int64

	// betweenMatches is held for reading during each match, and guards cut.
	betweenMatches sync.RWMutex
	// cut is the region that cannot reach the others, and so plays only its own.
	cut *sandbox.Region
}

func startLoad(t *testing.T, f *sandbox.Federation) *load {
	l := &load{federation: f, played: map[string]*atomic.Int64{}}
	l.group, l.failed = errgroup.WithContext(t.Context())
	for _, entry := range f.Regions {
		via, played := matchmaker(t, f, entry.Endpoint.Addr()), new(atomic.Int64)
		l.played[entry.Name] = played
		l.group.Go(func() error {
			for ; !l.stopping.Load(); played.Add(1) {
				if err := l.play(l.failed, via, entry, f.Regions[int(played.Load())%len(f.Regions)]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	t.Cleanup(func() {
		if err := l.group.Wait(); err != nil && !errors.Is(err, context.Canceled) {
			t.Errorf("the load failed: %v", err)
		}
	})
	return l
}

func (l *load) play(ctx context.Context, via *client.Client, entry, in *sandbox.Region) error {
	l.betweenMatches.RLock()
	defer l.betweenMatches.RUnlock()
	if entry == l.cut {
		in = entry
	}
	m, err := startMatch(ctx, l.federation, via, request(newKey(), in.Name))
	if err != nil {
		return err
	}
	pace := time.Tick(retryEvery)
	for range retriesPerMatch {
		<-pace
		if err := m.retry(ctx, via, m.request); err != nil {
			return err
		}
	}
	if err := m.running(ctx); err != nil {
		return err
	}
	return sandbox.Say(m.server, "EXIT")
}

// pause lets the present matches end, and starts no more until resume, which is told what region is cut off, if any.
func (l *load) pause() (resume func(cut *sandbox.Region)) {
	l.betweenMatches.Lock()
	return func(cut *sandbox.Region) {
		l.cut = cut
		l.betweenMatches.Unlock()
	}
}

// awaitRound waits until each matchmaker has finished another match in each region.
func (l *load) awaitRound(t *testing.T) {
	t.Helper()
	wanted := map[string]int64{}
	for name, played := range l.played {
		wanted[name] = played.Load() + int64(len(l.federation.Regions))
	}
	err := sandbox.Await(l.failed, "the load", func(context.Context) error {
		for name, played := range l.played {
			if played.Load() < wanted[name] {
				return errors.New("the matchmaker in " + name + " has not played its round")
			}
		}
		return nil
	})
	require.NoError(t, context.Cause(l.failed))
	require.NoError(t, err)
}

func (l *load) stop(t *testing.T) {
	t.Helper()
	l.stopping.Store(true)
	require.NoError(t, l.group.Wait())
	for name, played := range l.played {
		t.Logf("%s took %d matches under load, each allocated %d times", name, played.Load(), 1+retriesPerMatch)
	}
}
