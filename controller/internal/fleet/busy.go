package fleet

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// A round lasts from one lowering of a Fleet's old sets to the next.
type round struct {
	set         types.UID
	oldReplicas int32
	began       time.Time
}

// roundBegan starts a new round if the old sets have been lowered, or the current one is another.
func (n *notes) roundBegan(f *family, now time.Time) time.Time {
	next := round{set: f.current.UID, began: now}
	for _, set := range f.old {
		next.oldReplicas += set.Spec.Replicas
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	note := n.of(client.ObjectKeyFromObject(f.fleet))
	if note.round.set == next.set && note.round.oldReplicas <= next.oldReplicas {
		next.began = note.round.began
	}
	note.round = next
	return next.began
}

// busy reports whether a release's servers of this round have started, though later ones are still starting.
// Under load some always are. Waiting for them would keep the old servers for ever, as the allocator prefers the release's.
func (f *fleets) busy(family *family) bool {
	if !family.governed || family.current == nil || family.lastGood == nil || family.current == family.lastGood {
		return false
	}
	began := f.notes.roundBegan(family, time.Now())
	var newestServing, oldestStarting time.Time
	for _, server := range f.servers.Of(family.current.UID) {
		switch created, state := server.CreationTimestamp.Time, server.Status.State; {
		case serverindex.Leaving(server):
		case state == agonesv1.StateReady, state == agonesv1.StateAllocated, state == agonesv1.StateReserved:
			if created.After(newestServing) {
				newestServing = created
			}
		case oldestStarting.IsZero() || created.Before(oldestStarting):
			oldestStarting = created
		}
	}
	return newestServing.After(began) && oldestStarting.After(began)
}
