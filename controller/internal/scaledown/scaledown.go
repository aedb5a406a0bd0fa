// Package scaledown decides which servers a shrinking set gives up first.
// It only orders: leaving Allocated and Reserved servers out is the caller's choice.
package scaledown

import (
	"cmp"
	"slices"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// NodeLoad is the number of Ready and Allocated servers on each Node.
type NodeLoad map[string]int

// Add counts one server, if it weighs on a Node.
func (l NodeLoad) Add(server *agonesv1.GameServer) {
	status := &server.Status
	if status.NodeName != "" && (status.State == agonesv1.StateReady || status.State == agonesv1.StateAllocated) {
		l[status.NodeName]++
	}
}

// Order returns the servers with the first to remove in front. Those that are not yet Ready lead. Of the rest,
// Packed empties the least loaded Nodes, so that they can be given back; Distributed removes the oldest.
func Order(
	servers []*agonesv1.GameServer, scheduling agonesv1.SchedulingStrategy, priorities []agonesv1.Priority, load NodeLoad,
) []*agonesv1.GameServer {
	order := slices.Clone(servers)
	slices.SortFunc(order, func(a, b *agonesv1.GameServer) int {
		if order := byProgress(a, b); order != 0 {
			return order
		}
		if scheduling == agonesv1.Distributed {
			return cmp.Or(
				byPriorities(a, b, priorities),
				a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
				cmp.Compare(a.Name, b.Name),
			)
		}
		if nodeA, nodeB := a.Status.NodeName, b.Status.NodeName; nodeA != nodeB {
			return cmp.Or(trueFirst(nodeA == "", nodeB == ""), cmp.Compare(load[nodeA], load[nodeB]), cmp.Compare(nodeA, nodeB))
		}
		return cmp.Or(byPriorities(a, b, priorities), cmp.Compare(a.Name, b.Name))
	})
	return order
}

// stage is how far a server has come towards Ready.
type stage int

const (
	failed stage = iota
	awaitingNode
	// heldUp is on a Node, with a reason why it cannot start there, such as an image that cannot be pulled.
	heldUp
	booting
	requestedReady
	inService
)

func stageOf(server *agonesv1.GameServer) stage {
	switch status := &server.Status; {
	case status.State == agonesv1.StateReady, status.State == agonesv1.StateReserved, status.State == agonesv1.StateAllocated:
		return inService
	case status.State == agonesv1.StateRequestReady:
		return requestedReady
	case status.State.Final():
		return failed
	case status.State != agonesv1.StateScheduled:
		return awaitingNode
	case status.Reason != "":
		return heldUp
	default:
		return booting
	}
}

// byProgress puts the least advanced first, and the newest among those. An autoscaler lowers replicas just after
// a match ends, and should lose the replacement that the set has just created, not a server that is nearly Ready.
func byProgress(a, b *agonesv1.GameServer) int {
	if stageA, stageB := stageOf(a), stageOf(b); stageA != stageB || stageA == inService {
		return cmp.Compare(stageA, stageB)
	}
	return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
}

func byPriorities(a, b *agonesv1.GameServer, priorities []agonesv1.Priority) int {
	for _, priority := range priorities {
		roomA, hasA := room(a, priority)
		roomB, hasB := room(b, priority)
		if priority.Order == agonesv1.Descending {
			roomA, roomB = roomB, roomA
		}
		if order := cmp.Or(trueFirst(hasA, hasB), cmp.Compare(roomA, roomB)); order != 0 {
			return order
		}
	}
	return 0
}

func room(server *agonesv1.GameServer, priority agonesv1.Priority) (int64, bool) {
	if priority.Type == agonesv1.PriorityList {
		list, ok := server.Status.Lists[priority.Key]
		return list.Capacity - int64(len(list.Values)), ok
	}
	counter, ok := server.Status.Counters[priority.Key]
	return counter.Capacity - counter.Count, ok
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
