// Package store holds one GameServer on behalf of its game: the newest stored
// version, and the changes that the game asked for and that are not stored yet.
//
// No call waits for the API server, no change is applied twice, and no late
// Ready or Reserve undoes an allocation that the sidecar had not seen.
package store

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

const (
	// writeBurst is how many writes of data go at once before they are paced.
	writeBurst = 10
	// watchBacklog is how far a watcher may lag before it misses versions.
	watchBacklog = 32
)

// Store is safe for concurrent use. The servers it returns must not be changed.
type Store struct {
	log  *slog.Logger
	api  API // nil in local mode
	pace *rate.Limiter
	wake chan struct{}
	// answered tells a watch that is waiting out an outage that a write has got through.
	answered chan struct{}

	mu     sync.Mutex
	stored *agonesv1.GameServer
	// shown is what the game sees. It is stored, except while regaining.
	shown *agonesv1.GameServer
	// call is the last state call, until it is stored or dropped.
	call *stateCall
	// sent holds changes that were sent at least once and are not known to be stored, oldest first.
	sent []batch
	// unsent collects changes for the next write.
	unsent changes
	// unsure means that a write on the stored version may yet take effect.
	unsure bool
	own    ownAllocation
	// reservedUntil is the last reservation's exact end. The stored one is rounded up to a second.
	reservedUntil time.Time
	// asked is the last state that the game asked for.
	asked    agonesv1.State
	watchers map[chan *agonesv1.GameServer]struct{}
	// progress is closed and replaced whenever stored or the pending work changes.
	progress chan struct{}
}

// NewLocal keeps a server in memory, where each change takes effect at once.
func NewLocal(server *agonesv1.GameServer, log *slog.Logger) *Store {
	return &Store{
		log:      log,
		stored:   server,
		shown:    server,
		answered: make(chan struct{}, 1),
		wake:     make(chan struct{}, 1),
		watchers: map[chan *agonesv1.GameServer]struct{}{},
		progress: make(chan struct{}),
	}
}

// Run stores changes, follows the server and ends reservations, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	if !s.local() {
		following.Go(func() { s.follow(ctx) })
	}
	s.writeLoop(ctx)
}

// Stored returns the newest version seen, without pending changes.
func (s *Store) Stored() *agonesv1.GameServer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown
}

// Replace swaps a local server for another, as when its file is saved.
func (s *Store) Replace(server *agonesv1.GameServer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setStored(server)
}

// Watch sends the stored server and each later version, until ctx ends or send fails.
// A slow watcher misses the oldest versions, never the newest, and delays nobody.
func (s *Store) Watch(ctx context.Context, send func(*agonesv1.GameServer) error) error {
	versions := make(chan *agonesv1.GameServer, watchBacklog)
	s.mu.Lock()
	versions <- s.shown
	s.watchers[versions] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, versions)
	}()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case server := <-versions:
			if err := send(server); err != nil {
				return err
			}
		}
	}
}

// Flush stops pacing writes and waits until nothing is pending.
func (s *Store) Flush(ctx context.Context) error {
	if s.local() {
		return nil
	}
	s.pace.SetLimit(rate.Inf)
	s.nudge()
	return s.await(ctx, func() bool { return s.call == nil && len(s.sent) == 0 && s.unsent.empty() })
}

// AwaitShutdown waits until the game has called Shutdown or its server is in that state.
// It returns at once for a game that never made a state call.
func (s *Store) AwaitShutdown(ctx context.Context) error {
	return s.await(ctx, func() bool {
		return s.asked == "" || s.asked == agonesv1.StateShutdown || s.stored.Status.State == agonesv1.StateShutdown
	})
}

func (s *Store) await(ctx context.Context, done func() bool) error {
	for {
		s.mu.Lock()
		finished, progress := done(), s.progress
		s.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-progress:
		}
	}
}

func (s *Store) local() bool { return s.api == nil }

func (s *Store) nudge() { signal(s.wake) }

// The methods below need s.mu.

// announce tells the game's watchers of a new version, and waiters of any progress.
func (s *Store) announce() {
	if s.shown != s.stored && !s.regaining() {
		s.shown = s.stored
		for versions := range s.watchers {
			if len(versions) == cap(versions) {
				select {
				case <-versions:
				default:
				}
			}
			versions <- s.shown
		}
	}
	close(s.progress)
	s.progress = make(chan struct{})
}

// setStored takes a newer version, and forgets the pending changes that it already holds.
func (s *Store) setStored(server *agonesv1.GameServer) {
	if from, to := s.stored.Status.State, server.Status.State; from != to {
		s.log.Info("state changed", "from", from, "to", to)
	}
	s.stored, s.unsure = server, false
	written := slices.IndexFunc(s.sent, func(b batch) bool { return b.id == server.Annotations[writeAnnotation] })
	s.sent = slices.Delete(s.sent, 0, written+1)
	s.noticeOwnAllocation()
	s.announce()
	s.nudge()
}

// submit starts storing what a call has just recorded.
func (s *Store) submit() {
	if !s.local() {
		s.announce()
		s.nudge()
		return
	}
	next := s.stored.DeepCopy()
	s.unsent.applyTo(next)
	if s.call != nil {
		s.applyState(s.call, next)
	}
	s.call, s.unsent = nil, changes{}
	s.setStored(next)
}

// pending lists the changes not yet in s.stored, oldest first.
func (s *Store) pending() []*changes {
	all := make([]*changes, 0, len(s.sent)+1)
	for i := range s.sent {
		all = append(all, &s.sent[i].changes)
	}
	return append(all, &s.unsent)
}
