// Package keeper holds one GameServer on behalf of its game: the newest stored
// version, and the changes that the game asked for and that are not stored yet.
//
// No call waits for the API server, no change is applied twice, and no late
// Ready or Reserve undoes an allocation that the sidecar had not seen.
package keeper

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

// Keeper is safe for concurrent use. The servers it returns must not be changed.
type Keeper struct {
	log  *slog.Logger
	api  API // nil in local mode
	pace *rate.Limiter
	wake chan struct{}

	mu     sync.Mutex
	stored *agonesv1.GameServer
	// call is the last state call, until it is stored or dropped.
	call *stateCall
	// sent holds changes that were sent at least once and are not known to be stored, oldest first.
	sent []batch
	// unsent collects changes for the next write.
	unsent changes
	// unsure means that a write may still land on the stored version.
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
func NewLocal(server *agonesv1.GameServer, log *slog.Logger) *Keeper {
	return &Keeper{
		log:      log,
		stored:   server,
		wake:     make(chan struct{}, 1),
		watchers: map[chan *agonesv1.GameServer]struct{}{},
		progress: make(chan struct{}),
	}
}

// Run stores changes, follows the server and ends reservations, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	if !k.local() {
		following.Go(func() { k.follow(ctx) })
	}
	k.writeLoop(ctx)
}

// Stored returns the newest version seen, without pending changes.
func (k *Keeper) Stored() *agonesv1.GameServer {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stored
}

// Replace swaps a local server for another, as when its file is saved.
func (k *Keeper) Replace(server *agonesv1.GameServer) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.store(server)
}

// Watch sends the stored server and each later version, until ctx ends or send fails.
// A slow watcher misses the oldest versions, never the newest, and delays nobody.
func (k *Keeper) Watch(ctx context.Context, send func(*agonesv1.GameServer) error) error {
	versions := make(chan *agonesv1.GameServer, watchBacklog)
	k.mu.Lock()
	versions <- k.stored
	k.watchers[versions] = struct{}{}
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.watchers, versions)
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
func (k *Keeper) Flush(ctx context.Context) error {
	if k.local() {
		return nil
	}
	k.pace.SetLimit(rate.Inf)
	k.nudge()
	return k.await(ctx, func() bool { return k.call == nil && len(k.sent) == 0 && k.unsent.empty() })
}

// AwaitShutdown waits until the game has called Shutdown or its server is in that state.
// It returns at once for a game that never made a state call.
func (k *Keeper) AwaitShutdown(ctx context.Context) error {
	return k.await(ctx, func() bool {
		return k.asked == "" || k.asked == agonesv1.StateShutdown || k.stored.Status.State == agonesv1.StateShutdown
	})
}

func (k *Keeper) await(ctx context.Context, done func() bool) error {
	for {
		k.mu.Lock()
		finished, progress := done(), k.progress
		k.mu.Unlock()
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

func (k *Keeper) local() bool { return k.api == nil }

func (k *Keeper) nudge() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// The methods below need k.mu.

func (k *Keeper) announce() {
	close(k.progress)
	k.progress = make(chan struct{})
}

// store takes a newer version, and settles what it shows to have landed.
func (k *Keeper) store(server *agonesv1.GameServer) {
	if from, to := k.stored.Status.State, server.Status.State; from != to {
		k.log.Info("state changed", "from", from, "to", to)
	}
	k.stored, k.unsure = server, false
	landed := slices.IndexFunc(k.sent, func(b batch) bool { return b.id == server.Annotations[writeAnnotation] })
	k.sent = slices.Delete(k.sent, 0, landed+1)
	k.noticeOwnAllocation()

	for versions := range k.watchers {
		if len(versions) == cap(versions) {
			select {
			case <-versions:
			default:
			}
		}
		versions <- server
	}
	k.announce()
	k.nudge()
}

// submit starts storing what a call has just recorded.
func (k *Keeper) submit() {
	if !k.local() {
		k.announce()
		k.nudge()
		return
	}
	next := k.stored.DeepCopy()
	k.unsent.applyTo(next)
	if k.call != nil {
		k.applyState(k.call, next)
	}
	k.call, k.unsent = nil, changes{}
	k.store(next)
}

// pending lists the changes not yet in k.stored, oldest first.
func (k *Keeper) pending() []*changes {
	all := make([]*changes, 0, len(k.sent)+1)
	for i := range k.sent {
		all = append(all, &k.sent[i].changes)
	}
	return append(all, &k.unsent)
}
