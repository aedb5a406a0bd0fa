package gameserverset

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
)

// arrivalPatience is how long a new server may be missing from the cache before the API server is asked about it.
const arrivalPatience = 3 * time.Second

// audit adds an expectation for whatever the cache has missed, such as the last writes of an earlier leader.
func (s scaler) audit(ctx context.Context, set *agonesv1.GameServerSet, known *memory, cached []*agonesv1.GameServer) error {
	current := &agonesv1.GameServerSet{}
	if err := s.Live.Get(ctx, client.ObjectKeyFromObject(set), current); err != nil {
		return client.IgnoreNotFound(err)
	}
	if current.UID != set.UID || current.Generation != set.Generation {
		return nil
	}
	live, err := s.liveVersions(ctx, set)
	if err != nil {
		return err
	}
	for _, server := range cached {
		version, listed := live[server.Name]
		delete(live, server.Name)
		if !listed { // deleted, or only relabelled
			if version, err = s.liveVersion(ctx, server); err != nil {
				return err
			}
		}
		known.expectations.awaitVersion(server.Name, version)
	}
	for name := range live {
		known.expectations.awaitArrival(name, time.Now())
	}
	known.audited.Store(true)
	return nil
}

// forgetLost stops waiting for servers that were never made, or came and went unseen.
func (s scaler) forgetLost(ctx context.Context, set *agonesv1.GameServerSet, known *memory) error {
	overdue := known.expectations.overdue(time.Now(), arrivalPatience)
	if len(overdue) == 0 {
		return nil
	}
	live, err := s.liveVersions(ctx, set)
	if err != nil {
		return err
	}
	for _, name := range overdue {
		if _, exists := live[name]; !exists {
			known.expectations.drop(name)
		}
	}
	return nil
}

func (s scaler) liveVersions(ctx context.Context, set *agonesv1.GameServerSet) (map[string]uint64, error) {
	servers, err := s.ListServerMetadata(ctx, set)
	versions := make(map[string]uint64, len(servers))
	for i := range servers {
		versions[servers[i].Name] = ctrlutil.Version(&servers[i])
	}
	return versions, err
}

func (s scaler) liveVersion(ctx context.Context, cached *agonesv1.GameServer) (uint64, error) {
	server := &agonesv1.GameServer{}
	err := s.Live.Get(ctx, client.ObjectKeyFromObject(cached), server)
	if apierrors.IsNotFound(err) {
		return gone, nil
	}
	return ctrlutil.Version(server), err
}
