package store

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	firstPause = 20 * time.Millisecond
	// urgentPause is the longest pause while a game depends on the next try. An allocator gives
	// a game's confirmation 5 s to be stored after an outage, so it must stay well under that.
	urgentPause = 3 * time.Second
	// idlePause is the longest pause otherwise. After etcd is restored, the controller waits longer than this for sidecars to write.
	idlePause = 30 * time.Second
)

// outage spaces out the retries of one activity, and logs only when its cause changes.
type outage struct {
	log *slog.Logger
	// afterFailure is the least that ceiling is after a call that failed.
	afterFailure time.Duration
	// ceiling doubles with each pause.
	ceiling time.Duration
	cause   string
}

func newOutage(log *slog.Logger, activity string, afterFailure time.Duration) *outage {
	return &outage{log: log.With("activity", activity), afterFailure: afterFailure}
}

// pause waits at most longest before the next try, and reports whether there should be one.
// A signal on wake cuts the pause short, but not the part of it that the API server asked for.
func (o *outage) pause(ctx context.Context, err error, longest time.Duration, wake <-chan struct{}) bool {
	if ctx.Err() != nil {
		return false
	}
	o.ceiling = max(2*o.ceiling, firstPause)
	if err != nil {
		cause := "failure " + string(apierrors.ReasonForError(err))
		if cause != o.cause {
			o.log.Warn("the API server call failed; retrying until it works", "error", err)
		}
		o.cause, o.ceiling = cause, max(o.ceiling, o.afterFailure)
	}
	seconds, _ := apierrors.SuggestsClientDelay(err)
	asked := min(time.Duration(max(seconds, 0))*time.Second, longest)
	o.ceiling = min(max(o.ceiling, 2*asked), longest)

	// Sidecars lose their API server in the same instant, and must not come back in one.
	least := max(o.ceiling/2, asked)
	pause := least + rand.N(o.ceiling-least+1)
	return sleep(ctx, asked, nil) && sleep(ctx, pause-asked, wake)
}

func (o *outage) end() {
	if o.cause != "" {
		o.log.Info("the API server answers again")
	}
	o.cause, o.ceiling = "", 0
}

// sleep reports whether ctx outlasted it.
func sleep(ctx context.Context, duration time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

// signal leaves one signal in a channel that has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func drain(c <-chan struct{}) {
	select {
	case <-c:
	default:
	}
}
