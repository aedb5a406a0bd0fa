package game

import (
	"context"
	"time"

	"github.com/billet-project/billet/api/sdk"
)

// acknowledge follows the game's own GameServer, and answers each allocation once its map has loaded.
// It opens a new stream whenever one breaks, so the game survives a restart of its sidecar.
func acknowledge(ctx context.Context, sidecar sdk.SDKClient, mapLoad time.Duration) {
	var answered string
	for ctx.Err() == nil {
		stream, err := sidecar.WatchGameServer(ctx, &sdk.Empty{})
		for err == nil {
			var server *sdk.GameServer
			server, err = stream.Recv()
			// Every allocation and every join changes this annotation.
			allocation := server.GetObjectMeta().GetAnnotations()["agones.dev/last-allocated"]
			if server.GetStatus().GetState() != "Allocated" || allocation == answered {
				continue
			}
			sleep(ctx, mapLoad)
			if _, err = sidecar.SetAnnotation(ctx, &sdk.KeyValue{Key: "acknowledged", Value: "true"}); err == nil {
				answered = allocation
			}
		}
		sleep(ctx, pingInterval)
	}
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
