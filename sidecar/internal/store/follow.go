package store

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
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
	reading := newOutage(log, "reading the GameServer")
	for {
		server, err := api.Get(ctx)
		if err == nil {
			reading.end()
			s := NewLocal(server, log)
			s.api, s.pace = api, rate.NewLimiter(rate.Every(writeInterval), writeBurst)
			return s, nil
		}
		if !reading.pause(ctx, err) {
			return nil, ctx.Err()
		}
	}
}

// follow keeps s.stored current through any outage.
func (s *Store) follow(ctx context.Context) {
	watching := newOutage(s.log, "watching the GameServer")
	for {
		began := time.Now()
		err := s.api.Watch(ctx, func(server *agonesv1.GameServer, deleted bool) {
			// A watch that breaks right after its first event must not shorten the pauses.
			if time.Since(began) > maxPause {
				watching.end()
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.observe(server)
			if deleted && server.UID == s.stored.UID {
				s.markDeleted()
			}
		})
		if time.Since(began) > maxPause && err == nil {
			watching.end()
		}
		if !watching.pause(ctx, err) {
			return
		}
		// The next watch would not mention a deletion in between. If this read fails, that watch fails too, and logs why.
		_ = s.refresh(ctx)
	}
}

// refresh reads the live server.
func (s *Store) refresh(ctx context.Context) error {
	before := s.Stored()
	server, err := s.api.Get(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case isMissing(err, before.Name), err == nil && server.UID != s.stored.UID:
		s.markDeleted() // a namesake belongs to another game
	case err != nil:
		return err
	case s.stored == before && server.ResourceVersion != before.ResourceVersion:
		s.setStored(server) // even a lower version, as after etcd is restored
	default:
		s.observe(server)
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

const maxPause = 3 * time.Second

// outage spaces out the retries of one activity, and logs only when its cause changes.
type outage struct {
	log    *slog.Logger
	pauses *backoff.ExponentialBackOff
	cause  string
}

func newOutage(log *slog.Logger, activity string) *outage {
	return &outage{log: log.With("activity", activity), pauses: backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(maxPause), backoff.WithMaxElapsedTime(0))}
}

// pause waits before the next try, and reports whether there should be one.
func (o *outage) pause(ctx context.Context, err error) bool {
	if ctx.Err() != nil {
		return false
	}
	if err != nil {
		cause := "failure " + string(apierrors.ReasonForError(err))
		if cause != o.cause {
			o.log.Warn("the API server call failed; retrying until it works", "error", err)
		}
		o.cause = cause
	}
	select {
	case <-ctx.Done():
		return false
	case <-time.After(o.pauses.NextBackOff()):
		return true
	}
}

func (o *outage) end() {
	if o.cause != "" {
		o.log.Info("the API server answers again")
	}
	o.cause = ""
	o.pauses.Reset()
}
