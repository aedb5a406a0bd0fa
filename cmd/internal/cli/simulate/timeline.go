package simulate

import "time"

// mostBins is about one for every two pixels of a plot.
const mostBins = 480

// roundTimes are the widths of a timeline's bins, and the steps of its axis. Each divides a day, or is whole days.
var roundTimes = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 2 * day, 7 * day, 14 * day, 28 * day, 56 * day,
}

// roundTime is the least that cuts a span into at most so many parts.
func roundTime(span time.Duration, parts int) time.Duration {
	for _, step := range roundTimes {
		if span < step*time.Duration(parts) {
			return step
		}
	}
	return roundTimes[len(roundTimes)-1]
}

// timeline is the time from the first match's start to the last one's, in bins of equal width. The last bin is cut short.
type timeline struct {
	from, to time.Time
	width    time.Duration
}

func newTimeline(matches []Match) timeline {
	from, to := matches[0].Start.UTC(), matches[len(matches)-1].Start.UTC()
	return timeline{from, to, roundTime(to.Sub(from), mostBins)}
}

func (t timeline) span() time.Duration { return t.to.Sub(t.from) }

// newSeries has a value for each bin.
func (t timeline) newSeries() []float64 { return make([]float64, t.bin(t.to)+1) }

// bin puts the very end in the bin before it, so that none is empty.
func (t timeline) bin(at time.Time) int {
	return int(min(at.Sub(t.from), max(t.span()-1, 0)) / t.width)
}

// add counts a level, held from one time until another, into each bin's mean.
func (t timeline) add(means []float64, level float64, from, until time.Time) {
	begins, ends := max(from.Sub(t.from), 0), min(until.Sub(t.from), t.span())
	for begins < ends {
		bin := begins / t.width
		binBegins := begins - begins%t.width
		binEnds := min(binBegins+t.width, t.span())
		means[bin] += level * float64(min(ends, binEnds)-begins) / float64(binEnds-binBegins)
		begins = binEnds
	}
}
