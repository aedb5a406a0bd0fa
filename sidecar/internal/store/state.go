package store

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
	// regains marks an Allocate that the sidecar makes itself, because a restore of etcd lost the allocation.
	regains bool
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
func (s *Store) Ready() { s.ask(&stateCall{state: agonesv1.StateReady}) }

// Allocate marks the server as in use.
func (s *Store) Allocate() { s.ask(&stateCall{state: agonesv1.StateAllocated}) }

// Shutdown takes the server out of service.
func (s *Store) Shutdown() { s.ask(&stateCall{state: agonesv1.StateShutdown}) }

// Reserve holds the server back, then makes it Ready. A duration of 0 holds it until the next call.
func (s *Store) Reserve(duration time.Duration) {
	s.ask(&stateCall{state: agonesv1.StateReserved, duration: duration})
}

// MarkUnhealthy takes the server out of service because its game stopped pinging.
func (s *Store) MarkUnhealthy(message string) {
	s.ask(&stateCall{state: agonesv1.StateUnhealthy, reason: reasonPingsMissed, message: message})
}

func (s *Store) ask(call *stateCall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked != agonesv1.StateShutdown {
		s.asked = call.state
	}
	if s.call == nil || !s.call.state.Final() {
		call.seen = allocationOf(s.stored)
		call.regains = call.state == agonesv1.StateAllocated && s.regaining()
		s.call = call
	}
	s.submit()
}

// overtaken reports whether the call would undo an allocation that the sidecar had not seen when it came.
//
// A game may have heard of that allocation from its matchmaker, while the watch lagged. Neither a live
// read nor the clocks can tell this from an allocation just after the call, so both count as overtaken:
// a server left Allocated can be freed, and one given to two matches cannot.
func (c *stateCall) overtaken(server *agonesv1.GameServer) bool {
	if c.state != agonesv1.StateReady && c.state != agonesv1.StateReserved {
		return false
	}
	now := allocationOf(server)
	return now.stamp != c.seen.stamp || now.active && !c.seen.active
}

// The methods below need s.mu.

// applyState makes the call's change to next, a copy of s.stored. It reports whether the call was dropped.
func (s *Store) applyState(call *stateCall, next *agonesv1.GameServer) (dropped bool) {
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
		if !s.local() && !reachable(next) {
			state = agonesv1.StateRequestReady
		}
	case agonesv1.StateReserved:
		if call.duration > 0 {
			s.reservedUntil = time.Now().Add(call.duration)
			status.ReservedUntil = &metav1.Time{Time: roundUp(s.reservedUntil)}
		}
	case agonesv1.StateAllocated:
		if !s.local() {
			s.stampAllocation(next)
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
func (s *Store) stampAllocation(next *agonesv1.GameServer) {
	// Repeats share a stamp, so whichever of them is stored is recognised.
	if over := allocationOf(next); s.own.stamp == "" || s.own.over != over {
		s.own = ownAllocation{stamp: time.Now().UTC().Format(time.RFC3339Nano), over: over}
	}
	record, valid := claim.Read(next.Status.State, next.Annotations)
	put(&next.Annotations, agonesv1.LastAllocatedAnnotation, s.own.stamp)
	delete(next.Annotations, claim.Annotation)
	if valid {
		record.Sealed = true
		record.Write(next.Annotations)
	}
}

// noticeOwnAllocation makes sure that the game's own Allocate does not cancel the state call that followed it.
func (s *Store) noticeOwnAllocation() {
	now := allocationOf(s.stored)
	if s.own.stamp == "" || s.own.stamp != now.stamp {
		return
	}
	if s.call != nil && s.call.seen == s.own.over {
		s.call.seen = now
	}
	s.own = ownAllocation{}
}

// reservationEnd reads the stored server, so a reservation survives a restart of the sidecar, and any other state cancels it.
func (s *Store) reservationEnd() (time.Time, bool) {
	status := s.stored.Status
	if status.State != agonesv1.StateReserved || status.ReservedUntil == nil || s.stored.DeletionTimestamp != nil {
		return time.Time{}, false
	}
	if roundUp(s.reservedUntil).Equal(status.ReservedUntil.Time) {
		return s.reservedUntil, true
	}
	return status.ReservedUntil.Time, true
}

func roundUp(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second) }
