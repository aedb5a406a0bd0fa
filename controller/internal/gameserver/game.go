package gameserver

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/ending"
	"github.com/billet-project/billet/internal/liveness"
)

func gameOf(server *agonesv1.GameServer, pod *corev1.Pod) ending.Game {
	return ending.GameOf(pod, server.Spec.Container, liveness.Server{
		CalledReady:    serverindex.InService(server.Status.State) || server.Status.State == agonesv1.StateRequestReady,
		ReadyContainer: server.Annotations[liveness.ReadyContainerAnnotation],
	})
}

// GameOver reports whether a server's Pod shows that its game has ended, whatever the server's status says.
func GameOver(ctx context.Context, reader client.Reader, server *agonesv1.GameServer) bool {
	pod, _ := podOf(ctx, reader, server) // a Pod that cannot be read shows nothing
	return pod != nil && gameOf(server, pod).Condition == liveness.Over
}
