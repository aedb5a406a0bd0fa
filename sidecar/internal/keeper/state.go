package keeper

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
)

// The values that the sidecar writes to status.reason.
const (
	reasonCallDropped = "SDKCallDropped"
	reasonPingsMissed = "HealthPingsMissed"
)

// stateCall is a wish for a state.
type stateCall struct {
	state agonesv1.State
	// seen is the allocation that the sidecar knew of when the game called.
	seen allocation
	// duration limits a reservation. 0 means no limit.
	duration        time.Duration
	reason, message string
}

// allocation tells one allocation of a server from the next.
type allocation struct {
	stamp  string
	active bool
}

func allocationOf(server *agonesv1.GameServer) allocation {
	return allocation{server.Annotations[agonesv1.LastAllocatedAnnotation], server.Status.State == agonesv1.StateAllocated}
}

// ownAllocation is an SDK Allocate that was sent, and the allocation it was sent on top of.
type ownAllocation struct {
	stamp string
	over  allocation
}

// Ready offers the server for allocation.
func (k *Keeper) Ready() { k.ask(&stateCall{state: agonesv1.StateReady}) }

// Allocate marks the server as in use.
func (k *Keeper) Allocate() { k.ask(&stateCall{state: agonesv1.StateAllocated}) }

// Shutdown takes the server out of service.
func (k *Keeper) Shutdown() { k.ask(&stateCall{state: agonesv1.StateShutdown}) }

// Reserve holds the server back, then makes it Ready. A duration of 0 holds it until the next call.
func (k *Keeper) Reserve(duration time.Duration) {
	k.ask(&stateCall{state: agonesv1.StateReserved, duration: duration})
}

// MarkUnhealthy takes the server out of service because its game stopped pinging.
func (k *Keeper) MarkUnhealthy(message string) {
	k.ask(&stateCall{state: agonesv1.StateUnhealthy, reason: reasonPingsMissed, message: message})
}

func (k *Keeper) ask(call *stateCall) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.asked != agonesv1.StateShutdown {
		k.asked = call.state
	}
	if k.call == nil || !k.call.state.Final() {
		call.seen = allocationOf(k.stored)
		k.call = call
	}
	k.submit()
}

// overtaken reports whether the call would undo an allocation that the sidecar had not seen when it came.
//
// A game may have heard of that allocation by another road, while the watch lagged. Neither a live
// read nor the clocks can tell this from an allocation just after the call, so both count as overtaken:
// a server left Allocated can be freed, and one given to two matches cannot.
func (c *stateCall) overtaken(server *agonesv1.GameServer) bool {
	if c.state != agonesv1.StateReady && c.state != agonesv1.StateReserved {
		return false
	}
	now := allocationOf(server)
	return now.stamp != c.seen.stamp || now.active && !c.seen.active
}

// The methods below need k.mu.

// applyState makes the call's change to next, a copy of k.stored. It reports whether the call was dropped.
func (k *Keeper) applyState(call *stateCall, next *agonesv1.GameServer) (dropped bool) {
	status := &next.Status
	if call.overtaken(next) {
		// The game gets no error: many exit on one, or call again, and either would hurt the match.
		status.Reason = reasonCallDropped
		status.Message = fmt.Sprintf("The game asked for %s before its sidecar had seen the latest allocation, so the server was left %s. "+
			"If that match is over, have the game call again, or delete the server.", call.state, status.State)
		return true
	}

	state := call.state
	status.ReservedUntil, status.Reason, status.Message = nil, call.reason, call.message
	switch state {
	case agonesv1.StateReady:
		delete(next.Annotations, claim.Annotation)
		if !k.local() && !reachable(next) {
			state = agonesv1.StateRequestReady
		}
	case agonesv1.StateReserved:
		if call.duration > 0 {
			k.reservedUntil = time.Now().Add(call.duration)
			status.ReservedUntil = &metav1.Time{Time: roundUp(k.reservedUntil)}
		}
	case agonesv1.StateAllocated:
		if !k.local() {
			k.stampAllocation(next)
		}
	}
	status.State = state
	return false
}

// reachable reports whether the controller has filled in where players connect.
func reachable(server *agonesv1.GameServer) bool {
	return server.Status.Address != "" && (len(server.Status.Ports) > 0 || len(server.Spec.Ports) == 0)
}

// stampAllocation renews last-allocated. A valid claim record is sealed, since the game has begun its match.
func (k *Keeper) stampAllocation(next *agonesv1.GameServer) {
	// Repeats share a stamp, so whichever of them lands is recognised.
	if over := allocationOf(next); k.own.stamp == "" || k.own.over != over {
		k.own = ownAllocation{stamp: time.Now().UTC().Format(time.RFC3339Nano), over: over}
	}
	record, valid := claim.Read(next.Status.State, next.Annotations)
	put(&next.Annotations, agonesv1.LastAllocatedAnnotation, k.own.stamp)
	delete(next.Annotations, claim.Annotation)
	if valid {
		record.Sealed = true
		record.Write(next.Annotations)
	}
}

// noticeOwnAllocation keeps the game's own Allocate from overtaking the call that followed it.
func (k *Keeper) noticeOwnAllocation() {
	now := allocationOf(k.stored)
	if k.own.stamp == "" || k.own.stamp != now.stamp {
		return
	}
	if k.call != nil && k.call.seen == k.own.over {
		k.call.seen = now
	}
	k.own = ownAllocation{}
}

// reservationEnd is read from the stored server, so a restart resumes it and any other state cancels it.
func (k *Keeper) reservationEnd() (time.Time, bool) {
	status := k.stored.Status
	if status.State != agonesv1.StateReserved || status.ReservedUntil == nil || k.stored.DeletionTimestamp != nil {
		return time.Time{}, false
	}
	if roundUp(k.reservedUntil).Equal(status.ReservedUntil.Time) {
		return k.reservedUntil, true
	}
	return status.ReservedUntil.Time, true
}

func roundUp(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second) }
