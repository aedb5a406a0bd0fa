package fleet

import (
	"sync"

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
	if (note.refusal == "") == (refusal == "") {
		return false // each try has a new random name in its text, which is not worth a write
	}
	note.refusal = refusal
	return true
}

func (n *notes) read(fleet *agonesv1.Fleet) (allocations int64, refusal string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	note := n.of(client.ObjectKeyFromObject(fleet))
	if note.uid != fleet.UID {
		if note.uid != "" {
			note.allocations = 0
		}
		note.uid, note.allocations = fleet.UID, note.allocations+fleet.Status.Allocations
	}
	return note.allocations, note.refusal
}

func (n *notes) forget(key types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byFleet, key)
}
