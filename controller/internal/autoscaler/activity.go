package autoscaler

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

const (
	// startsAveraged is about how many of the latest starts make the start time.
	startsAveraged = 20
	// longestStart keeps one outage of a Node pool from sizing a Fleet for such waits.
	longestStart = 15 * time.Minute
	// reaction is about how long after a server is taken its replacement is created.
	reaction = 400 * time.Millisecond
)

// activity is what a Fleet's servers show of its demand. The Fleet's status will not do: its count of allocations
// includes joins, and can run ahead of its count of Allocated servers.
type activity struct {
	inUse int32
	// taken is a running count.
	taken     int64
	startTime time.Duration
	starts    int
}

// activities follows every Fleet, so that an autoscaler that turns to Demand finds the start time measured.
type activities struct {
	mu      sync.Mutex
	byFleet map[types.NamespacedName]activity
	// starting has when each server that has yet to call Ready was created.
	starting map[types.UID]time.Time
}

// created starts a server's clock. It is not for one that is older than this controller, which it may have been waiting for.
func (u *activities) created(server *agonesv1.GameServer, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !hasStarted(server) {
		u.starting[server.UID] = now
	}
}

func hasStarted(server *agonesv1.GameServer) bool {
	return server.Status.State == agonesv1.StateRequestReady || serverindex.InService(server.Status.State)
}

// observe notes a change of one server. Either side is nil if it did not exist.
func (u *activities) observe(before, after *agonesv1.GameServer, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if inUse(before) {
		u.edit(before, func(fleet *activity) { fleet.inUse-- })
	}
	if inUse(after) {
		u.edit(after, func(fleet *activity) {
			if fleet.inUse++; before != nil && !inUse(before) {
				fleet.taken++
			}
		})
	}
	if after == nil {
		delete(u.starting, before.UID)
	} else if created, timed := u.starting[after.UID]; timed && hasStarted(after) {
		delete(u.starting, after.UID)
		u.edit(after, func(fleet *activity) {
			fleet.starts = min(fleet.starts+1, startsAveraged)
			took := min(now.Sub(created), longestStart) + reaction
			fleet.startTime += (took - fleet.startTime) / time.Duration(fleet.starts)
		})
	}
}

func inUse(server *agonesv1.GameServer) bool {
	return server != nil && serverindex.Claimed(server.Status.State) && !serverindex.Leaving(server)
}

func (u *activities) edit(server *agonesv1.GameServer, change func(*activity)) {
	if name := server.Labels[agonesv1.FleetLabel]; name != "" {
		key := types.NamespacedName{Namespace: server.Namespace, Name: name}
		fleet := u.byFleet[key]
		change(&fleet)
		u.byFleet[key] = fleet
	}
}

func (u *activities) of(fleet types.NamespacedName) activity {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.byFleet[fleet]
}

// forget drops a deleted Fleet, unless it still has matches to count down.
func (u *activities) forget(fleet types.NamespacedName) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byFleet[fleet].inUse == 0 {
		delete(u.byFleet, fleet)
	}
}
