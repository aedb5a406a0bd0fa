package ending

import (
	"cmp"
	"strings"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// The reasons in the status of a server that has left service. A Pod's own reason, such as Evicted, is passed on as it is.
const (
	GameExited = "GameExited"
	podFailed  = "PodFailed"
	PodDeleted = "PodDeleted"
	PodRefused = "PodRefused"
	// pingsMissed is written by the sidecar. Agones's sidecars give no reason.
	pingsMissed = "HealthPingsMissed"

	// The allocator writes these.
	Released     = "Released"
	TakenBack    = "TakenBack"
	NotConfirmed = "NotConfirmed"

	// A set gives these only to servers that have no match.
	ScaledDown  = "ScaledDown"
	NodeLeaving = "NodeLeaving"

	// These say why a server lingers, in place of why it left service.
	DeleteRefused  = "DeleteRefused"
	PodTerminating = "PodTerminating"
)

// OwnFault reports whether a server failed by its game or its template, and not because its Node or Pod was taken away.
func OwnFault(status *agonesv1.GameServerStatus) bool {
	if status.State != agonesv1.StateUnhealthy {
		return status.State == agonesv1.StateError && status.Reason != PodRefused // a quota may be full
	}
	switch status.Reason {
	case "", pingsMissed:
		return true
	case GameExited, podFailed:
		// These are a kubelet's words for the containers that it lost when its Node restarted. See describeExit.
		return !strings.Contains(status.Message, " (Unknown)") && !strings.Contains(status.Message, " (ContainerStatusUnknown)")
	}
	return false
}

// OfMatch says how a match ended, from the status of a server that is no longer Allocated.
func OfMatch(status *agonesv1.GameServerStatus) (reason billetv1.MatchEnd_Reason, message string) {
	switch {
	case !status.State.Final():
		return billetv1.MatchEnd_BACK_TO_READY, "its server became " + string(status.State)
	case status.Reason == ScaledDown, status.Reason == NodeLeaving: // the version that said Ready was missed
		return billetv1.MatchEnd_BACK_TO_READY, "its server became Ready, and has since been shut down"
	case status.Reason == DeleteRefused, status.Reason == PodTerminating:
		return billetv1.MatchEnd_REASON_UNSPECIFIED, "its server is " + string(status.State) + ", and no longer says why"
	case OwnFault(status):
		return billetv1.MatchEnd_CRASHED, cmp.Or(status.Message, "its server became "+string(status.State))
	case status.State != agonesv1.StateShutdown:
		return billetv1.MatchEnd_NODE_LOST, cmp.Or(status.Message, status.Reason)
	case status.Reason == Released:
		return billetv1.MatchEnd_RELEASED, status.Message
	case status.Reason == TakenBack:
		return billetv1.MatchEnd_TAKEN_BACK, status.Message
	case status.Reason == NotConfirmed:
		return billetv1.MatchEnd_UNCONFIRMED, status.Message
	case status.Reason == GameExited:
		return billetv1.MatchEnd_FINISHED, status.Message
	}
	return billetv1.MatchEnd_FINISHED, "the game called Shutdown"
}

// SilentGame is the message of a server that was taken back because of its game, and not its caller.
const SilentGame = "The game did not acknowledge its match in time"
