package store

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
)

const (
	// steadyWatch is how long a watch must last to end an outage. One that breaks right after its first event does not.
	steadyWatch = 3 * time.Second
	// firstWatchPause spreads out the sidecars that an API server drops together.
	firstWatchPause = 500 * time.Millisecond
	// confirmWithinAnnotation has a server shut down unless its game confirms each match in time.
	confirmWithinAnnotation = claim.Prefix + "confirm-within"
)

// API is the GameServer in its API server.
type API interface {
	Get(ctx context.Context) (*agonesv1.GameServer, error)
	Patch(ctx context.Context, mergePatch []byte) (*agonesv1.GameServer, error)
	Watch(ctx context.Context, report func(server *agonesv1.GameServer, deleted bool)) error
}

// Connect reads the server, trying until it can or ctx ends.
// After a burst, labels, annotations, counters and lists are written once per writeInterval.
func Connect(ctx context.Context, api API, writeInterval time.Duration, log *slog.Logger) (*Store, error) {
	reading := newOutage(log, "reading the GameServer", firstPause)
	for {
		server, err := api.Get(ctx)
		if err == nil {
			reading.end()
			s := NewLocal(server, log)
			s.api, s.pace = api, rate.NewLimiter(rate.Every(writeInterval), writeBurst)
			return s, nil
		}
		// The game cannot call until this works, and an SDK gives up on a sidecar that stays silent.
		if !reading.pause(ctx, err, urgentPause, nil) {
			return nil, ctx.Err()
		}
	}
}

// follow keeps s.stored current through any outage, with one call for each try while that lasts.
func (s *Store) follow(ctx context.Context) {
	watching := newOutage(s.log, "watching the GameServer", firstWatchPause)
	for err := s.watchOnce(ctx, watching); watching.pause(ctx, err, s.longestWatchPause(), s.answered); {
		drain(s.answered)
		// A watch would not mention a deletion in between, and its events cannot tell a restored version from a late one.
		if err = s.refresh(ctx); err == nil {
			err = s.watchOnce(ctx, watching)
		}
	}
}

func (s *Store) watchOnce(ctx context.Context, watching *outage) error {
	var began time.Time
	err := s.api.Watch(ctx, func(server *agonesv1.GameServer, deleted bool) {
		if began.IsZero() {
			began = time.Now()
		} else if time.Since(began) > steadyWatch {
			watching.end()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.observe(server)
		if deleted && server.UID == s.stored.UID {
			s.markDeleted()
		}
	})
	if !began.IsZero() && time.Since(began) > steadyWatch {
		watching.end()
	}
	drain(s.answered) // an answer from before the watch ended says nothing of now
	return err
}

// longestWatchPause is how late the game may hear of a change after an outage.
// A game that must confirm its next match in time cannot afford to hear of it late.
func (s *Store) longestWatchPause() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stored.Annotations[confirmWithinAnnotation] != "" && !allocationOf(s.stored).active {
		return urgentPause
	}
	return idlePause
}

// refresh reads the live server.
func (s *Store) refresh(ctx context.Context) error {
	s.mu.Lock()
	before := s.stored
	s.mu.Unlock()
	server, err := s.api.Get(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case isMissing(err, before.Name), err == nil && server.UID != s.stored.UID:
		s.markDeleted() // a namesake belongs to another game
	case err != nil:
		return err
	case s.stored != before:
		s.observe(server)
	case wentBack(before, server):
		s.setRestored(server)
	case !reflect.DeepEqual(server, before): // a restored etcd uses versions again
		s.setStored(server)
	}
	return nil
}

// isMissing believes only a 404 that names the server. Any other may be a proxy's, and a game may end its match on a deletion.
func isMissing(err error, name string) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && failure.ErrStatus.Details != nil && failure.ErrStatus.Details.Name == name
}

// observe ignores an older version, since watch events and the answers to writes arrive in any order. It needs s.mu.
func (s *Store) observe(server *agonesv1.GameServer) {
	if server.UID != s.stored.UID || server.ResourceVersion == s.stored.ResourceVersion {
		return
	}
	if order, err := resourceversion.CompareResourceVersion(server.ResourceVersion, s.stored.ResourceVersion); err != nil || order > 0 {
		s.setStored(server)
	}
}

// markDeleted tells the game that its server is gone, and drops what can no longer be stored. It needs s.mu.
func (s *Store) markDeleted() {
	s.call, s.sent, s.unsent = nil, nil, changes{}
	s.announce()
	if s.stored.DeletionTimestamp == nil {
		s.log.Info("the GameServer is deleted")
		gone := s.stored.DeepCopy()
		gone.DeletionTimestamp = &metav1.Time{Time: time.Now()}
		s.setStored(gone)
	}
}
