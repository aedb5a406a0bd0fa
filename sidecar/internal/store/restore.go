package store

import (
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// wentBack reports whether live, which was read after seen was, has lost changes: etcd has been restored from a backup.
// A restore that bumps the revision hides the loss from the version at the next write, but not from the generation.
func wentBack(seen, live *agonesv1.GameServer) bool {
	order, err := resourceversion.CompareResourceVersion(live.ResourceVersion, seen.ResourceVersion)
	return err == nil && order < 0 || live.Generation < seen.Generation
}

// The methods below need s.mu.

// setRestored takes a version that has lost changes, and asks again for the state that the game is in.
// Nobody else knows that a server which is Ready in the backup has had players since.
func (s *Store) setRestored(restored *agonesv1.GameServer) {
	seen := s.stored
	s.log.Warn("the GameServer went back, as after etcd is restored", "was", seen.Status.State, "is", restored.Status.State)
	if s.call == nil || s.call.overtaken(seen) || s.call.state == agonesv1.StateAllocated && allocationOf(seen).active {
		s.call = s.callToRegain(restored)
	}
	// An allocation in the restored version may be a new one, which no call from before may undo.
	if s.call != nil && !allocationOf(restored).active {
		s.call.seen = allocationOf(restored)
	}
	s.setStored(restored)
	if s.call != nil && s.call.regains {
		// With the stamp that it had, the game does not take its match for a new one.
		s.own = ownAllocation{stamp: allocationOf(seen).stamp, over: allocationOf(restored)}
	}
}

// callToRegain returns the call that takes restored to the state last seen, or nil.
func (s *Store) callToRegain(restored *agonesv1.GameServer) *stateCall {
	switch state := s.stored.Status.State; {
	case state == agonesv1.StateAllocated:
		// Even if it is Allocated there too, as the match may have been confirmed since.
		return &stateCall{state: state, regains: true}
	case state == agonesv1.StateShutdown || state == agonesv1.StateUnhealthy:
		return &stateCall{state: state, reason: s.stored.Status.Reason, message: s.stored.Status.Message}
	case allocationOf(restored).active:
		return nil
	case state == agonesv1.StateReserved:
		call := &stateCall{state: state}
		if end, limited := s.reservationEnd(); limited {
			call.duration = max(time.Until(end), time.Nanosecond)
		}
		return call
	case (state == agonesv1.StateReady || state == agonesv1.StateRequestReady) && restored.Status.State != agonesv1.StateReady:
		return &stateCall{state: agonesv1.StateReady}
	default:
		return nil
	}
}

// regaining reports whether the stored version lacks an allocation that is being written again.
// The game is not shown it, or it might end its match, or start it anew when Allocated returns.
func (s *Store) regaining() bool {
	state := s.stored.Status.State
	return s.call != nil && s.call.regains && state != agonesv1.StateAllocated && !state.Final() && s.stored.DeletionTimestamp == nil
}
