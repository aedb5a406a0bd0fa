package fleet

import (
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// notes hold what belongs in Fleets' statuses and cannot be read from any object.
type notes struct {
	mu      sync.Mutex
	byFleet map[types.NamespacedName]*note
}

type note struct {
	// uid is empty until the count has been added to the one in the Fleet's status.
	uid         types.UID
	allocations int64
	// refusal is why the last write to one of the Fleet's sets was turned down.
	refusal string
	// lowered is the last time that anybody but an autoscaler lowered spec.replicas.
	lowered lowering
	// round is the present one of a release that replaces old servers.
	round round
}

func (n *notes) of(key types.NamespacedName) *note {
	if n.byFleet[key] == nil {
		n.byFleet[key] = &note{}
	}
	return n.byFleet[key]
}

// observe counts an allocation, also of a server that was Allocated already.
func (n *notes) observe(change serverindex.Change) {
	before, after := change.Old, change.New
	if before == nil || after == nil || after.Status.State != agonesv1.StateAllocated || after.Labels[agonesv1.FleetLabel] == "" {
		return
	}
	if change.Entered() || before.Annotations[agonesv1.LastAllocatedAnnotation] != after.Annotations[agonesv1.LastAllocatedAnnotation] {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.of(types.NamespacedName{Namespace: after.Namespace, Name: after.Labels[agonesv1.FleetLabel]}).allocations++
	}
}

// setRefusal reports whether the refusal is news.
func (n *notes) setRefusal(key types.NamespacedName, refusal string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byFleet[key] == nil && refusal == "" {
		return false
	}
	note := n.of(key)
	// The API server's words may differ at each try, as does the name of a new set. A write would cause the next try at once.
	was, _, _ := strings.Cut(note.refusal, ": ")
	is, _, _ := strings.Cut(refusal, ": ")
	if was == is || strings.HasPrefix(note.refusal, creatingSet) && strings.HasPrefix(refusal, creatingSet) {
		return false
	}
	note.refusal = refusal
	return true
}

// setLowered takes 0 for a putBack that is not known. The watch and the roller tell of one lowering in either order.
func (n *notes) setLowered(fleet *agonesv1.Fleet, putBack int32, now time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	note := n.of(client.ObjectKeyFromObject(fleet))
	if putBack > 0 || note.lowered.generation != fleet.Generation {
		note.lowered = lowering{to: *fleet.Spec.Replicas, putBack: putBack, generation: fleet.Generation, at: now}
	}
}

// dropLowered leaves a later lowering in place, and one that is about to be put back.
func (n *notes) dropLowered(fleet *agonesv1.Fleet) {
	n.mu.Lock()
	defer n.mu.Unlock()
	note := n.of(client.ObjectKeyFromObject(fleet))
	if l := note.lowered; l.generation < fleet.Generation || l.generation == fleet.Generation && l.putBack == 0 {
		note.lowered = lowering{}
	}
}

func (n *notes) read(fleet *agonesv1.Fleet) note {
	n.mu.Lock()
	defer n.mu.Unlock()
	note := n.of(client.ObjectKeyFromObject(fleet))
	if note.uid != fleet.UID {
		if note.uid != "" {
			note.allocations, note.lowered = 0, lowering{}
		}
		note.uid, note.allocations = fleet.UID, note.allocations+fleet.Status.Allocations
	}
	return *note
}

func (n *notes) forget(key types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byFleet, key)
}
