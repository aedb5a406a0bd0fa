package ping

import (
	"net/netip"
	"time"
)

// generation is how many sources one table holds. Two tables are kept: a few MiB in all.
const generation = 1 << 15

// limiter gives each source a token bucket, in bounded memory. A flood of new sources
// pushes out the quietest ones, and never locks a player out.
type limiter struct {
	// interval is what one packet costs. 0 allows none.
	interval time.Duration
	burst    time.Duration
	// Each table holds the time at which a source's bucket is full again.
	recent, older map[netip.AddrPort]time.Duration
}

func newLimiter(perSecond float64) *limiter {
	l := &limiter{recent: map[netip.AddrPort]time.Duration{}, older: map[netip.AddrPort]time.Duration{}}
	if perSecond > 0 {
		perSecond = max(1e-6, min(perSecond, 1e9)) // keeps the durations in range
		l.interval = time.Duration(float64(time.Second) / perSecond)
		l.burst = l.interval * time.Duration(max(1, perSecond))
	}
	return l
}

func (l *limiter) allow(source netip.AddrPort, now time.Duration) bool {
	if l.interval == 0 {
		return false
	}
	full, known := l.recent[source]
	if !known {
		full = l.older[source]
		if len(l.recent) == generation {
			l.recent, l.older = l.older, l.recent
			clear(l.recent)
		}
	}
	full = max(full, now)
	allowed := full+l.interval <= now+l.burst
	if allowed {
		full += l.interval
	}
	l.recent[source] = full
	return allowed
}
