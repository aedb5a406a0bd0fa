package matches

import (
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/ending"
)

// Outcome is how a match or a server ended. The zero value means that it has not.
type Outcome string

// The outcomes, as metrics name them.
const (
	Finished Outcome = "finished"
	Crashed  Outcome = "crashed"
	// Lost says nothing of the game: its Node went, its Pod was evicted, or no player was told of it.
	Lost Outcome = "lost"
)

// OutcomeOf says how a server left service, if it has.
func OutcomeOf(status *agonesv1.GameServerStatus) Outcome {
	switch reason := status.Reason; {
	case !status.State.Final():
		return ""
	case ending.OwnFault(status), status.Reason == ending.TakenBack && status.Message == ending.SilentGame:
		return Crashed
	case status.State == agonesv1.StateShutdown && (reason == "" || reason == ending.GameExited || reason == ending.Released):
		return Finished
	}
	return Lost
}

// storedStart returns when a server's latest match began, or zero if it has had none. Joins move last-allocated, but not the first claim.
func storedStart(server *agonesv1.GameServer) time.Time {
	start, _ := time.Parse(time.RFC3339Nano, server.Annotations[agonesv1.LastAllocatedAnnotation])
	record, _ := claim.Read(agonesv1.StateAllocated, server.Annotations)
	if record.Shared() && !record.Entries[0].Joined {
		return time.UnixMilli(record.Entries[0].SentAt)
	}
	return start
}
