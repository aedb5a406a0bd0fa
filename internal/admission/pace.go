package admission

import (
	"cmp"
	"context"
	"time"
)

// The pause that a refused request is told to make lies between these.
const (
	ShortestPause = time.Second
	longestPause  = 30 * time.Second
)

// allowance is the time that a request has. Its deadline is zero if it has none.
type allowance struct{ came, deadline time.Time }

// allowanceOf keeps the last tenth of ctx's time for the answer's way back.
func allowanceOf(ctx context.Context) allowance {
	now := time.Now()
	if deadline, ok := ctx.Deadline(); ok {
		return allowance{came: now, deadline: deadline.Add(-min(deadline.Sub(now)/10, time.Second))}
	}
	return allowance{came: now}
}

func (a allowance) third() time.Duration { return a.deadline.Sub(a.came) / 3 }

func (a allowance) hasLeft(needed time.Duration) bool {
	return a.deadline.IsZero() || time.Until(a.deadline) > needed
}

// learn takes in how long a request ran, and whether that was in time.
func (q *queue) learn(ran time.Duration, had allowance, bounds Slots) {
	q.meanRun = cmp.Or(q.meanRun, ran)
	q.meanRun += (ran - q.meanRun) / 16
	switch {
	case !had.hasLeft(0):
		q.slots = max(bounds.Least, q.slots*3/4)
	case q.running+1 < q.slots: // a quick request says nothing of slots that were not in use
	case had.deadline.IsZero() || ran < had.third():
		q.slots = min(bounds.Most, q.slots+1)
	}
}

// timeToFinish allows for a slower request than most: one that is cut short may have claimed a server for nobody.
func (q *queue) timeToFinish() time.Duration { return q.meanRun * 3 / 2 }

// isSlowerThan reports whether, at the pace so far, a newcomer would wait longer than this. A burst is
// at its slowest while it arrives, so the pace is believed only once it has lasted for half that time.
func (f *flow) isSlowerThan(patience time.Duration, now time.Time) bool {
	observed := now.Sub(f.since)
	return f.waiters.Len() > 0 && observed > patience/2 && float64(f.waiters.Len())*observed.Seconds() > float64(f.started)*patience.Seconds()
}

// pause is half of the longest wait, after which half of those waiting should have gone.
func (f *flow) pause(refused *waiter) time.Duration {
	longest := time.Since(refused.came)
	if first := f.waiters.Front(); first != nil {
		longest = max(longest, time.Since(first.Value.(*waiter).came))
	}
	return min(max(longest/2, ShortestPause), longestPause)
}
