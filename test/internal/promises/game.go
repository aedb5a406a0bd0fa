package promises

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
)

// wordAnnotation is what the SDK's SetAnnotation("acknowledged", …) writes. It stays when the server returns to Ready.
const wordAnnotation = "agones.dev/sdk-acknowledged"

// startGames has the games of Acknowledging callers load their maps, until stop is called.
func (r *run) startGames(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var loading sync.WaitGroup
	draws := rand.New(rand.NewPCG(r.Seed, 1<<31))
	r.history.locked(func() {
		r.history.loadMap = func(t *tenancy) {
			loadTime := between(draws, 0, acknowledgeWithin/2)
			switch draws.IntN(8) {
			case 0: // it hangs
				return
			case 1: // to race with the window's end
				loadTime = acknowledgeWithin + between(draws, -100*time.Millisecond, 100*time.Millisecond)
			}
			loading.Go(func() { r.acknowledgeAfter(ctx, t, loadTime) })
		}
	})
	return func() {
		r.history.locked(func() { r.history.loadMap = nil })
		cancel()
		loading.Wait()
	}
}

func (r *run) acknowledgeAfter(ctx context.Context, t *tenancy, loadTime time.Duration) {
	if !sleep(ctx, loadTime) {
		return
	}
	game := &caller{run: r, match: &match{id: t.match}}
	game.update(ctx, t.serverID, func(server *agonesv1.GameServer) bool {
		r.history.locked(func() {
			if t.spoke.IsZero() {
				t.spoke = time.Now()
			}
		})
		server.Annotations[wordAnnotation] = "true"
		return true
	})
}

// update writes as the match's sidecar would, if its game still runs.
func (c *caller) update(ctx context.Context, id serverID, edit func(*agonesv1.GameServer) bool) {
	c.insist(ctx, "write "+id.String(), func(ctx context.Context) error {
		return c.world.Update(ctx, id.region, id.name, func(server *agonesv1.GameServer) bool {
			var dead bool
			c.history.locked(func() { _, dead = c.history.killedAt(id, server.Status.NodeName) })
			return !dead && server.Status.State == agonesv1.StateAllocated && server.Annotations[matchAnnotation] == c.id && edit(server)
		})
	})
}

// firstPlayerArrives has the game call SDK Allocate, which renews last-allocated and seals the record.
func (c *caller) firstPlayerArrives(ctx context.Context) {
	made := call{verb: sdkAllocate, server: c.grants[0].serverID, span: span{from: time.Now()}}
	stamp, landed := made.from.UTC().Format(time.RFC3339Nano), false
	seal := func(server *agonesv1.GameServer) bool {
		record, valid := claim.Read(server.Status.State, server.Annotations)
		if landed = server.Annotations[agonesv1.LastAllocatedAnnotation] == stamp || record.Shared(); landed || !valid {
			return false
		}
		record.Sealed, server.Annotations[agonesv1.LastAllocatedAnnotation] = true, stamp
		record.Write(server.Annotations)
		return true
	}
	c.update(ctx, made.server, seal)
	c.update(ctx, made.server, seal) // only a read tells a write that landed from one whose server had gone
	if made.to = time.Now(); landed {
		c.grants = append(c.grants, grant{write: c.grants[0].write, call: len(c.calls)})
		c.calls = append(c.calls, made)
	}
}

// finishGames has each game that was sent players call Ready.
func (c *caller) finishGames(ctx context.Context) {
	for _, told := range c.grants {
		if told.unconfirmed || c.finishOn(told.serverID) != nil {
			continue
		}
		began := time.Now()
		c.update(ctx, told.serverID, func(server *agonesv1.GameServer) bool {
			server.Status.State, server.Status.Counters = agonesv1.StateReady, server.Spec.Counters
			delete(server.Annotations, claim.Annotation)
			return true
		})
		c.finishes = append(c.finishes, finish{told.serverID, span{began, time.Now()}})
	}
}
