package demand

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// reportTick is also how long a request waits before it is reported. Most that may wait are served sooner.
	reportTick = 100 * time.Millisecond
	// retryWithin is how long a refused request with a key still counts as waiting, since its caller is likely to ask again.
	retryWithin = 10 * time.Second
	// A key that was counted as missed is not counted again, for one to two of these.
	missedKeysFor = 10 * time.Minute
	// maxWaiting bounds the requests that count as waiting, and maxMissedKeys each generation of missed keys.
	maxWaiting, maxMissedKeys = 32_000, 50_000
)

// Request is a request as a Reporter knows it.
type Request struct {
	// ID is the same for each try with one key.
	ID uint64
	// HasServer is nil for a request with no key. It is true once a try, perhaps at another entry point, has been served.
	HasServer func() bool
	// Choices gives those of the moment.
	Choices func() []Choice
}

type waiter struct {
	Request
	since time.Time
	// givesUp is set between the tries of a request with a key.
	givesUp time.Time
}

// Reporter counts one replica's requests, and tells the clusters where they were wanted.
type Reporter struct {
	log *slog.Logger
	// added wakes Run.
	added chan struct{}

	mu      sync.Mutex
	waiting map[uint64]waiter
	// missed holds keys in two generations, the younger first.
	missed        [2]map[uint64]bool
	generationEnd time.Time
	outboxes      map[destination]*outbox
}

// NewReporter returns a Reporter that sends nothing until it is run.
func NewReporter(log *slog.Logger) *Reporter {
	return &Reporter{log: log, added: make(chan struct{}, 1), waiting: map[uint64]waiter{}, outboxes: map[destination]*outbox{}}
}

// Wait notes that a request waits for a server. Answer or Forget must follow.
func (r *Reporter) Wait(request Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepWaiting(request, time.Time{})
}

// keepWaiting reports whether there was room.
func (r *Reporter) keepWaiting(request Request, givesUp time.Time) bool {
	before, known := r.waiting[request.ID]
	most := maxWaiting
	if !givesUp.IsZero() {
		most /= 2 // a flood of refusals must leave room for those that really wait
	}
	if !known && len(r.waiting) >= most {
		return false
	}
	r.waiting[request.ID] = waiter{Request: request, since: cmp.Or(before.since, time.Now()), givesUp: givesUp}
	signal(r.added)
	return true
}

// Answer counts a request that was served or refused.
func (r *Reporter) Answer(request Request, server Server) {
	choices := request.Choices()
	r.mu.Lock()
	defer r.mu.Unlock()
	// Keeping the choices alone lets the request's memory go.
	kept := Request{ID: request.ID, HasServer: request.HasServer, Choices: func() []Choice { return choices }}
	mayRetry := server == (Server{}) && request.HasServer != nil && slices.ContainsFunc(choices, Choice.isFleet)
	if !mayRetry || !r.keepWaiting(kept, time.Now().Add(retryWithin)) {
		r.settle(kept, server)
	}
}

// Forget drops a request that is no new demand: its key has a server, or another replica takes it over.
func (r *Reporter) Forget(request Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.waiting, request.ID)
}

// settle counts a request, unless an earlier try was.
func (r *Reporter) settle(request Request, server Server) {
	delete(r.waiting, request.ID)
	r.ageMissed()
	counted := r.missed[0][request.ID] || r.missed[1][request.ID]
	if request.HasServer != nil && server == (Server{}) {
		r.missed[0][request.ID] = true
	} else if counted {
		delete(r.missed[0], request.ID)
		delete(r.missed[1], request.ID)
	}
	if !counted {
		assign(request.Choices(), server, r.count)
	}
}

func (r *Reporter) ageMissed() {
	now := time.Now()
	if now.Before(r.generationEnd) && len(r.missed[0]) < maxMissedKeys {
		return
	}
	if now.Sub(r.generationEnd) > missedKeysFor {
		r.missed[0] = nil
	}
	r.missed, r.generationEnd = [2]map[uint64]bool{{}, r.missed[0]}, now.Add(missedKeysFor)
}

func (r *Reporter) count(choice Choice, as outcome) {
	if choice.isFleet() {
		r.outboxOf(choice).count(choice.name(), as)
		signal(r.added)
	}
}

// Run sends reports until ctx ends. It sleeps while there is nothing to tell.
func (r *Reporter) Run(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	repeat(ctx, r.added, reportTick, func() bool {
		waiters := r.allotWaiters()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sendReports(ctx, waiters, &sending)
		return len(r.waiting)+len(r.outboxes) > 0
	})
}

// repeat calls work after each wake, and then at a pace until it reports that nothing is left. Work takes at most a tenth of the time.
func repeat(ctx context.Context, wake <-chan struct{}, pace time.Duration, work func() (more bool)) {
	for more := false; ; {
		if !more {
			select {
			case <-wake:
			case <-ctx.Done():
				return
			}
		}
		began := time.Now()
		more = work()
		select {
		case <-time.After(max(pace, min(9*time.Since(began), time.Second))):
		case <-ctx.Done():
			return
		}
	}
}

// allotted is a waiting request with the Fleet that should start its server.
type allotted struct {
	id     uint64
	choice Choice
}

// allotWaiters goes by the facts of the moment, so requests move on as their Fleets reach a maximum or their clusters go down.
func (r *Reporter) allotWaiters() []allotted {
	now := time.Now()
	r.mu.Lock()
	for _, w := range r.waiting {
		if !w.givesUp.IsZero() && now.After(w.givesUp) {
			r.settle(w.Request, Server{})
		}
	}
	waiters := slices.Collect(maps.Values(r.waiting))
	r.mu.Unlock()

	slices.SortFunc(waiters, func(a, b waiter) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.ID, b.ID)) })
	var all []allotted
	taken := allotment{}
	for _, w := range waiters {
		if now.Sub(w.since) < reportTick {
			break
		}
		if !w.givesUp.IsZero() && w.HasServer() {
			r.Forget(w.Request)
		} else if choice, found := taken.allot(w.Choices()); found {
			all = append(all, allotted{w.ID, choice})
		}
	}
	return all
}
