package gameserver

import (
	"context"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/liveness"
)

// reasonPingsMissed is written by the sidecar. Agones's sidecars give no reason.
const reasonPingsMissed = "HealthPingsMissed"

// OwnFault reports whether a server failed by its game or its template, and not because its Node or Pod was taken away.
func OwnFault(status *agonesv1.GameServerStatus) bool {
	if status.State != agonesv1.StateUnhealthy {
		return status.State == agonesv1.StateError && status.Reason != reasonPodRefused // a quota may be full
	}
	switch status.Reason {
	case "", reasonPingsMissed:
		return true
	case ReasonGameExited, reasonPodFailed:
		// These are a kubelet's words for the containers that it lost when its Node restarted. See describeExit.
		return !strings.Contains(status.Message, " (Unknown)") && !strings.Contains(status.Message, " (ContainerStatusUnknown)")
	}
	return false
}

// GameOver reports whether a server's Pod shows that its game has ended, whatever the server's status says.
func GameOver(ctx context.Context, reader client.Reader, server *agonesv1.GameServer) bool {
	pod, _ := podOf(ctx, reader, server) // a Pod that cannot be read shows nothing
	return pod != nil && gameOf(server, pod).condition == liveness.Over
}
