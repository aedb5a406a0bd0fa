package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

var (
	errSilent = errors.New("the entry region gives no sign of life")
	errClosed = errors.New("the client is closed")
)

// call is one request, to be sent until it has an answer.
type call struct {
	verb, key string
	// wait is how long the request itself asks to be held.
	wait time.Duration
	// load is how long each game has to acknowledge.
	load time.Duration
	// reads means that the call changes nothing, so its outcome is never unknown.
	reads bool
	// recent means that the first release would refuse the call, or ignore a part of it.
	recent bool
	// once ends the call after a try that may have taken effect.
	once bool
	// unclear, if set, is called after each such try.
	unclear func()
	// linked, if set, hears where each try goes.
	linked func(*entry, *grpc.ClientConn)
	send   func(context.Context, billetv1.AllocatorClient, grpc.CallOption) error
}

// do goes round the entry regions, with a growing pause between rounds. Tries never
// overlap: one key at two regions in the same instant could claim two servers.
func (c *Client) do(ctx context.Context, call call) error {
	failure := &Error{Key: call.key, verb: call.verb}
	if c.life.Err() != nil {
		failure.stopped = errClosed
		return failure
	}
	ctx, cancel := withDefaultDeadline(ctx, call.wait)
	defer cancel()
	deadline, _ := ctx.Deadline()
	defer context.AfterFunc(c.life, cancel)()

	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMultiplier(2), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	stalled := map[*entry]bool{}
	// paused has the regions that asked for a pause, with its end.
	paused, older := map[*entry]time.Time{}, 0
	// inVain is the longest try that waited for games and got none. It tells more than a shorter one.
	var inVain time.Duration
	for ctx.Err() == nil {
		for _, e := range c.order(stalled) {
			if inVain > 0 && time.Until(deadline) < call.load { // another try would only use up a server
				return failure
			}
			if time.Now().Before(paused[e]) {
				continue
			}
			fallback := slices.ContainsFunc(c.entries, func(other *entry) bool {
				return other != e && !stalled[other] && paused[other].Before(deadline)
			})
			began := time.Now()
			sent, err := c.try(ctx, e, call, fallback)
			if err == nil {
				e.answered()
				return nil
			}
			v := judge(err, sent && !call.reads)
			// The server's copy of the deadline can fire before ours.
			cutShort := ctx.Err() != nil || !time.Now().Before(deadline)
			took := time.Since(began)
			failure.note(e.endpoint, v, cutShort, took < inVain)
			inVain = max(inVain, call.spentOnGames(v, took))
			if v.unknown && call.unclear != nil {
				call.unclear()
			}
			if !v.retry {
				e.answered()
				failure.final = true
				return failure
			}
			if pause := v.failure.GetRetryAfter().AsDuration(); pause > 0 {
				paused[e] = time.Now().Add(pause + rand.N(pause/2+1)) // callers that were refused together must not return together
			}
			if v.older {
				paused[e] = deadline.Add(time.Hour) // for the rest of this call
				older++
			}
			if v.unfit && !cutShort {
				stalled[e] = v.cause.Code() == codes.DeadlineExceeded
				e.setAside(v.cause.Message())
			}
			if v.unknown && call.once {
				failure.stopped = ctx.Err()
				return failure
			}
			if cutShort {
				break
			}
		}
		resume := c.firstToResume(paused)
		if resume.After(deadline) {
			failure.final = older == len(c.entries)
			return failure
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(pauses.NextBackOff(), time.Until(resume))):
		}
	}
	failure.stopped = ctx.Err()
	return failure
}

// spentOnGames is the time of a failed try that was long enough for a game to stay silent. For any other it is zero.
func (c call) spentOnGames(v failedTry, took time.Duration) time.Duration {
	if c.load <= 0 || took < c.load || v.failure.GetReason() != billetv1.Failure_CLUSTERS_UNAVAILABLE {
		return 0
	}
	return took
}

// firstToResume is the earliest time at which a region may be asked again. It is past if any has asked for no pause.
func (c *Client) firstToResume(paused map[*entry]time.Time) time.Time {
	return paused[slices.MinFunc(c.entries, func(a, b *entry) int { return paused[a].Compare(paused[b]) })]
}

func withDefaultDeadline(ctx context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, time.Now().Add(defaultTimeout).Add(wait))
}

// order lists the entry regions for one round: those in use, as configured, then those set aside.
// Any that has already stalled this call is left out, unless all have.
func (c *Client) order(stalled map[*entry]bool) []*entry {
	var inUse, aside []*entry
	for _, e := range c.entries {
		switch {
		case stalled[e]:
		case e.isAside():
			aside = append(aside, e)
		default:
			inUse = append(inUse, e)
		}
	}
	if len(inUse)+len(aside) == 0 {
		clear(stalled)
		return c.entries
	}
	return append(inUse, aside...)
}

// try sends the call once. With a fallback, it leaves that time: it ends
// when the region falls silent, and at two thirds of the time in any case.
func (c *Client) try(ctx context.Context, e *entry, call call, fallback bool) (sent bool, err error) {
	link, err := e.connection()
	if err != nil {
		return false, err
	}
	defer link.calls.Done()
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	if fallback {
		deadline, _ := ctx.Deadline()
		left := time.Until(deadline)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-max(left-call.wait, 0)/3))
		defer cancel()
		watching.Go(func() {
			if fallsSilent(ctx, link.conn, min(c.patience, left/2)) {
				abandon(errSilent)
			}
		})
	}

	if call.linked != nil {
		call.linked(e, link.conn)
	}
	if call.recent {
		err = link.requireRecent(ctx)
	}
	var reached peer.Peer // gRPC fills it in only once the request has a stream
	if err == nil {
		err = call.send(withTrace(ctx), billetv1.NewAllocatorClient(link.conn), grpc.Peer(&reached))
	}
	if status.Code(err) == codes.Canceled && errors.Is(context.Cause(ctx), errSilent) {
		err = status.Error(codes.DeadlineExceeded, errSilent.Error())
	}
	return reached.Addr != nil, err
}

// fallsSilent tells a dead region from a busy one by asking for its health while a call is out.
// It returns false when ctx ends. A call that is answered promptly costs no probe.
func fallsSilent(ctx context.Context, conn *grpc.ClientConn, patience time.Duration) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(patience / 4):
		}
		if probe(ctx, conn, patience*3/4) == codes.DeadlineExceeded {
			return ctx.Err() == nil
		}
	}
}
