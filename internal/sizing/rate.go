package sizing

import (
	"math"
	"slices"
	"time"
)

const (
	// The steady rate is counted over the time that holds enoughRequests, within these bounds.
	// A small game needs long to tell its rate from chance, and a large one has more to lose by lagging.
	shortestWindow, longestWindow = 12 * time.Minute, 90 * time.Minute
	enoughRequests                = 300
	// memory holds a window, and the one before it for the trend.
	memory = 2 * longestWindow
	// parts is how many pieces a window is cut into, to tell a burst from a rate.
	parts = 8
	// unseenRequests are added to each window, since a few requests seen do not rule out a higher rate.
	unseenRequests = 1.5
	// trendVariance is how much following a trend multiplies the variance of a count.
	trendVariance = 2.5
	// drift is the standard deviation of the true rate from its trend, as a fraction.
	drift = 0.12

	// A rise is believed once it has lasted shortestRise, and stands riseDeviations above what chance would give.
	shortestRise   = 3 * time.Second
	riseDeviations = 3.5
	// leastThird is the share of a rise that each third of its time must hold.
	leastThird = 0.1
	// Waiting requests must keep coming for shortestWaitingRise. Less is one crowd, which needs a server each and no more.
	shortestWaitingRise = 12 * time.Second
	// A rise is expected to last its own length again for each requestsPerForesight that it has brought, and foresight times at most.
	foresight, requestsPerForesight = 4, 6
)

// estimate is a rate of requests, and what to expect of it within one start time.
type estimate struct {
	// rate is in requests a second, and load in requests.
	rate, load float64
	// doubt is the variance of the estimate of load, as a multiple of the variance that the requests have anyway.
	doubt float64
	// window is the time over which requests were counted.
	window time.Duration
}

// spare widens the Erlang margin by the estimate's own error.
func (e estimate) spare(missRate float64) int32 {
	margin := max(spareFor(e.load, missRate)-e.load, 0)
	return toReplicas(int64(math.Ceil(min(e.load, maxLoad) + margin*math.Sqrt(1+e.doubt))))
}

// steadyEstimate follows the recent past and its trend.
func steadyEstimate(r requests, startTime time.Duration) estimate {
	window := longestWindow
	if count := r.until(0) - r.until(longestWindow); count > enoughRequests {
		window = max(time.Duration(float64(longestWindow)*enoughRequests/count), shortestWindow)
	}
	known := r.knownFor()
	if r.inherited > 0 { // a Fleet in use, whose rate must be known by the time that its inherited servers go
		window = min(window, max(known, keepSpareFor))
	} else {
		window = min(window, max(known, shortestWindow))
	}
	recent, earlier := countWithoutBursts(r, 0, window), countWithoutBursts(r, window, window)
	if recent == 0 {
		return estimate{window: window}
	}
	if known < 2*window {
		earlier = recent
	}
	change := recent - earlier
	// A change no larger than chance would give is mostly ignored.
	trend := change * change * change / (change*change + recent + earlier + 1)
	starts := startTime.Seconds() / window.Seconds()
	count := max(recent+trend*(0.5+starts), recent/2) + unseenRequests
	return estimate{rate: count / window.Seconds(), load: count * starts, doubt: (trendVariance + drift*drift*count) * starts, window: window}
}

// countWithoutBursts counts the requests in a window that ended some time ago. One burst, which may lie across two parts,
// says nothing of the next minute, so no part counts for much more than the third fullest.
func countWithoutBursts(r requests, ago, window time.Duration) (count float64) {
	var counts [parts]float64
	later := r.until(ago)
	for i := range counts {
		earlier := r.until(ago + window*time.Duration(i+1)/parts)
		counts[i], later = max(later-earlier, 0), earlier
	}
	slices.Sort(counts[:])
	third := counts[parts-3]
	for _, part := range counts {
		count += min(part, third+4*math.Sqrt(third+4))
	}
	return count
}

// suddenEstimate looks for a rise above the steady rate that chance cannot explain, and returns the highest.
func suddenEstimate(r requests, steady estimate, startTime time.Duration) (highest estimate) {
	r.onArrival = true
	now := r.until(0) - float64(r.latest.Waiting-r.stillWaiting())
	for span := shortestRise; span < steady.window; span *= 2 {
		if span < shortestWaitingRise && r.latest.Time.Sub(r.lastWaiting) < span+reportLag {
			continue
		}
		first, expected := r.until(span), steady.rate*span.Seconds()
		if deviations(now-first, expected) < riseDeviations {
			continue
		}
		// A rise shows in each third of its span. A single burst does not.
		second, third := r.until(span*2/3), r.until(span/3)
		least := min(second-first, third-second, now-third)
		if deviations(least, expected/3) < riseDeviations/2 || least < leastThird*(now-first) {
			continue
		}
		count := min(now-first, 3*(least+2*math.Sqrt(least)))
		starts := min(startTime.Seconds()/span.Seconds(), foresight, max(count/requestsPerForesight, 1))
		if count*starts > highest.load {
			highest = estimate{rate: count / span.Seconds(), load: count * starts, doubt: min(starts, 1), window: span}
		}
	}
	return highest
}

// deviations is how far a count stands above what was expected. The square root of a Poisson count has a standard deviation of a half.
func deviations(count, expected float64) float64 {
	return 2 * (math.Sqrt(max(count, 0)) - math.Sqrt(expected))
}
