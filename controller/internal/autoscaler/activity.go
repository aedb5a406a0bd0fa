package autoscaler

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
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
	// unscheduled counts the servers that wait for a Node, and nodeWait is the last start of one that was first in that line.
	unscheduled int
	nodeWait    time.Duration
}

// startTimeAfter lets a start time that an earlier controller measured fade. The first starts to be seen are the fastest.
func (a activity) startTimeAfter(earlier time.Duration) time.Duration {
	if earlier == 0 {
		return a.startTime
	}
	return earlier + (a.startTime-earlier)*time.Duration(a.starts)/startsAveraged
}

// startup is a server on its way to Ready.
type startup struct {
	created time.Time
	// queued means that others of its Fleet already waited for a Node, and waited that it did so itself.
	queued, waited bool
}

// finish adds a start to the average. One that queued counts for no longer than the first in its line. Otherwise, on full Nodes,
// a longer line would mean a longer start time, and that more spare servers to join the line.
func (a *activity) finish(s startup, now time.Time) {
	took := min(now.Sub(s.created), longestStart) + reaction
	if s.queued && a.starts > 0 {
		took = min(took, max(a.nodeWait, a.startTime))
	} else if s.waited {
		a.nodeWait = took
	}
	a.starts = min(a.starts+1, startsAveraged)
	a.startTime += (took - a.startTime) / time.Duration(a.starts)
}

// activities follows every Fleet, so that an autoscaler that turns to Demand finds the start time measured.
type activities struct {
	mu       sync.Mutex
	byFleet  map[types.NamespacedName]activity
	starting map[types.UID]startup
}

// created starts a server's clock. It is not for one that is older than this controller, which it may have been waiting for.
func (u *activities) created(server *agonesv1.GameServer, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !hasStarted(server) {
		u.edit(server, func(fleet *activity) { u.starting[server.UID] = startup{created: now, queued: fleet.unscheduled > 0} })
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
	if unscheduled(before) {
		u.edit(before, func(fleet *activity) { fleet.unscheduled-- })
	}
	if after == nil {
		delete(u.starting, before.UID)
		return
	}
	if unscheduled(after) {
		u.edit(after, func(fleet *activity) { fleet.unscheduled++ })
	}
	switch s, timed := u.starting[after.UID]; {
	case timed && hasStarted(after):
		delete(u.starting, after.UID)
		u.edit(after, func(fleet *activity) { fleet.finish(s, now) })
	case timed && unscheduled(after):
		s.waited = true
		u.starting[after.UID] = s
	}
}

func unscheduled(server *agonesv1.GameServer) bool {
	return server != nil && server.Status.Reason == corev1.PodReasonUnschedulable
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

// forget drops a deleted Fleet, unless it still has servers to count down.
func (u *activities) forget(fleet types.NamespacedName) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if last := u.byFleet[fleet]; last.inUse+int32(last.unscheduled) == 0 {
		delete(u.byFleet, fleet)
	}
}
