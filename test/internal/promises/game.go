package promises

import (
	"context"
	"slices"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
)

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
		if told.unconfirmed || slices.ContainsFunc(c.finishes, func(f finish) bool { return f.serverID == told.serverID }) {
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
