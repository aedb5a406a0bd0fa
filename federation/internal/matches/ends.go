package matches

import (
	"context"
	"sync"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/federation/internal/peers"
)

// Ending is what the clusters remember of a key.
type Ending struct {
	// Match is nil if none remembers an end.
	Match *billetv1.EndedMatch
	// Remembered is how far back all that answered remember.
	Remembered time.Duration
	// Silent names the clusters that could not say.
	Silent []string
}

// FindEnd asks all sources at once how a key's match ended. Of several, it gives the one that the key asked for last.
func FindEnd(ctx context.Context, sources []Source, key claim.ID, serverName string) Ending {
	replies := make([]*peerv1.FindEndResponse, len(sources))
	var asking sync.WaitGroup
	for i, source := range sources {
		question := &peerv1.FindEndRequest{Namespace: source.Namespace, Key: key.Bytes(), ServerName: serverName}
		asking.Go(func() {
			replies[i], _ = ask(source, func(c peers.Cluster) (*peerv1.FindEndResponse, error) { return c.FindEnd(ctx, question) })
		})
	}
	asking.Wait()
	var ending Ending
	var latest int64
	for i, reply := range replies {
		if reply == nil {
			ending.Silent = append(ending.Silent, sources[i].Cluster)
			continue
		}
		if remembered := reply.GetRemembered().AsDuration(); ending.Remembered == 0 || remembered < ending.Remembered {
			ending.Remembered = remembered
		}
		if reply.GetEnded() != nil && (ending.Match == nil || reply.GetSentAt() > latest) {
			ending.Match, latest = reply.GetEnded(), reply.GetSentAt()
			ending.Match.Cluster = sources[i].Cluster
		}
	}
	return ending
}
