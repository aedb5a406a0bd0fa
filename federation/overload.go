package federation

import (
	"cmp"
	"context"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/admission"
	"github.com/billet-project/billet/policy"
)

const (
	// For each attempt that may be in flight to a cluster, a replica holds this many requests, of which this many may wait for a server.
	heldPerSlot    = 20
	waitersPerSlot = 8
	// longestQueue stands in for the deadline of a request that has none, as over REST.
	longestQueue = 2 * time.Minute
)

// slots is one request's way through the limit on attempts in flight to each cluster.
type slots struct {
	queues *admission.Queues[peers.Place]
	client admission.Client
	// busy has the places that were too busy for the request, each with the end of the pause that it asked for.
	busy map[peers.Place]time.Time
	// held is a slot at heldAt that the request has queued for, and not used yet.
	held   *admission.Slot
	heldAt peers.Place
	// retryAfter is what to tell a caller for whom the queue was too long.
	retryAfter time.Duration
}

// take returns a slot for an attempt, or nil if the place is too busy just now.
func (s *slots) take(ctx context.Context, place peers.Place) (slot *admission.Slot) {
	switch {
	case s.held != nil && s.heldAt == place:
		slot, s.held = s.held, nil
	case s.pauseAt(place) == 0:
		if slot = s.queues.TryEnter(ctx, place, s.client); slot == nil {
			s.noteBusy(place, 0)
		}
	}
	return slot
}

// leave frees a slot. If the cluster was overloaded it stays empty for a pause, or those in the queue would all run into that refusal.
func (s *slots) leave(place peers.Place, slot *admission.Slot, reply *peerv1.ClaimResponse) {
	if pause := s.hear(place, reply); pause > 0 {
		slot.LeaveAfter(pause)
	} else {
		slot.Leave()
	}
}

// hear notes whether a cluster's reply asks for a pause, and returns it.
func (s *slots) hear(place peers.Place, reply *peerv1.ClaimResponse) time.Duration {
	if reply.GetRefusal() != billetv1.Failure_OVERLOADED {
		delete(s.busy, place)
		return 0
	}
	pause := min(max(reply.GetRetryAfter().AsDuration(), admission.ShortestPause), longestQueue)
	pause += rand.N(pause / 2)
	s.noteBusy(place, pause)
	return pause
}

func (s *slots) noteBusy(place peers.Place, pause time.Duration) {
	if s.busy == nil {
		s.busy = map[peers.Place]time.Time{}
	}
	s.busy[place] = time.Now().Add(pause)
}

func (s *slots) pauseAt(place peers.Place) time.Duration {
	if until, ok := s.busy[place]; ok {
		return max(0, time.Until(until))
	}
	return 0
}

// queueAt waits out any pause, and then for a slot. It reports false if the request could not finish before ctx ends.
func (s *slots) queueAt(ctx context.Context, place peers.Place) bool {
	s.release()
	if pause := s.pauseAt(place); pause > 0 {
		if deadline, _ := ctx.Deadline(); time.Until(deadline) < pause {
			s.retryAfter = pause
			return false
		}
		sleep(ctx, pause)
	}
	s.heldAt = place
	s.held, s.retryAfter = s.queues.Enter(ctx, place, s.client)
	return s.held != nil && ctx.Err() == nil
}

// heldFirst moves the place that the request has queued for to the front, or its slot would stand empty while others are asked.
func (s *slots) heldFirst(table *peers.Table, steps []policy.Step) []policy.Step {
	if s.held == nil {
		return steps
	}
	i := slices.IndexFunc(steps, func(step policy.Step) bool { return table.Routes[step.Index].Place() == s.heldAt })
	if i < 0 || steps[i].Outlook != policy.Open {
		return steps
	}
	return slices.Concat(steps[i:i+1], steps[:i], steps[i+1:])
}

// release frees a slot that the request turned out not to need.
func (s *slots) release() {
	if s.held != nil {
		s.held.Leave()
		s.held = nil
	}
}

// clientNumber tells another cluster whose claim this is, without naming the caller.
func clientNumber(client admission.Client) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(client.Namespace + "/" + client.Caller))
	return hash.Sum64()
}

// queueLimit is how long a request may queue for busy clusters.
func queueLimit(caller context.Context) time.Duration {
	if deadline, ok := caller.Deadline(); ok {
		return time.Until(deadline)
	}
	return longestQueue
}

// searchFromQueue is for a request that only busy clusters could serve. It queues for the least busy, and searches anew in its turn.
func (c *call) searchFromQueue(ctx context.Context, timeout time.Duration) (won *attempt, err error) {
	for won == nil && err == nil && c.search.Overloaded() && c.slots.queueAt(ctx, c.leastBusy()) {
		c.search.ForgetStale()
		searching, cancel := context.WithTimeout(ctx, timeout)
		won, err = c.searchInRounds(searching)
		cancel()
	}
	return won, err
}

// leastBusy returns, of the places that were too busy in the last search, the one with the shortest pause and then the shortest queue.
func (c *call) leastBusy() (best peers.Place) {
	s, found := &c.slots, false
	compare := func(a, b peers.Place) int {
		return cmp.Or(cmp.Compare(s.pauseAt(a), s.pauseAt(b)), s.queues.Ahead(a, s.client)-s.queues.Ahead(b, s.client))
	}
	for place := range s.busy {
		if result, _ := c.search.Result(place.Cluster); result.Overloaded() && (!found || compare(place, best) < 0) {
			best, found = place, true
		}
	}
	return best
}
