package sizing

import (
	"slices"
	"sort"
	"time"
)

const (
	// resolution is about the least time between the samples that are kept.
	resolution = 250 * time.Millisecond
	// Samples older than detailFor are thinned out to one in each coarseResolution.
	detailFor        = 5 * time.Minute
	coarseResolution = 5 * time.Second
	// keepSpareFor is how long servers that are no longer needed wait to be taken, before they are removed.
	keepSpareFor = 2 * time.Minute
)

// Observation is a Fleet at one moment.
type Observation struct {
	Time time.Time
	// InUse counts its Allocated and Reserved servers.
	InUse int32
	// Taken, Unserved and SecondChoice are running counts, from any origin: of its servers that were put to use,
	// of the requests that wanted it and got none, and of those that had it as second choice.
	Taken, Unserved, SecondChoice int64
	// Waiting is how many requests waited for it at WaitingAt.
	Waiting   int32
	WaitingAt time.Time
	// StartTime is zero until it has been measured.
	StartTime time.Duration
}

// History is what a Demand policy knows of a Fleet's recent past. Its owner adds to it; a policy only reads it.
type History struct {
	latest Observation
	// samples start at the first observation or reach back past memory, and end with the latest.
	samples []sample
	thinned time.Time
	// rateBefore, in requests a second, stands for the time before the first sample.
	rateBefore float64
	// riseBefore is added to it for the last riseFor of that time.
	riseBefore float64
	riseFor    time.Duration
	// The last times at which a request wanted the Fleet, had it as second choice, and waited for it.
	lastWanted, lastSecondChoice, lastWaiting time.Time
	// inherited is the spare servers that the Fleet had at first. They are replaced until the demand has had time to show.
	inherited      int32
	inheritedUntil time.Time
	// kept is the spare servers that recent decisions asked for, oldest and most first.
	kept []keptSpare
}

// sample has counts that start from 0 and never fall.
type sample struct {
	time                          time.Time
	taken, unserved, secondChoice int64
	waiting                       int32
}

// keptSpare says that until a time, the spare servers may fall below some number only by being taken.
type keptSpare struct {
	until time.Time
	// withTaken is that number, plus the count of taken servers when it was decided.
	withTaken int64
}

// NewHistory goes on from a known rate, in requests a second, and from the spare servers that the Fleet has.
func NewHistory(first Observation, rate float64, spare int32) *History {
	h := &History{latest: first, rateBefore: rate, thinned: first.Time, inherited: spare, inheritedUntil: first.Time.Add(keepSpareFor)}
	h.samples = []sample{{time: first.Time, waiting: first.Waiting}}
	if rate > 0 || spare > 0 {
		h.lastWanted = first.Time
	}
	h.Observe(first)
	return h
}

// ResumeRise says that a new History began during a sudden rise to some rate, which had lasted for a time.
func (h *History) ResumeRise(rate float64, lasted time.Duration) {
	h.riseBefore, h.riseFor, h.lastWanted = max(rate-h.rateBefore, 0), lasted, h.latest.Time
}

// Observe adds the present. A running count that falls has begun again, and counts from there.
func (h *History) Observe(now Observation) {
	before, next := h.latest, h.samples[len(h.samples)-1]
	if now.Time.Before(before.Time) {
		now.Time = before.Time
	}
	h.latest = now
	taken, unserved := max(now.Taken-before.Taken, 0), max(now.Unserved-before.Unserved, 0)
	secondChoice := max(now.SecondChoice-before.SecondChoice, 0)
	if now.Waiting > 0 || before.Waiting > 0 {
		h.lastWaiting = now.Time
	}
	if taken+unserved > 0 || now.Waiting > 0 {
		h.lastWanted = now.Time
	}
	if secondChoice > 0 {
		h.lastSecondChoice = now.Time
	}
	if taken+unserved+secondChoice == 0 && now.Waiting == next.waiting {
		return
	}
	next = sample{now.Time, next.taken + taken, next.unserved + unserved, next.secondChoice + secondChoice, now.Waiting}
	if n := len(h.samples); n > 2 && now.Time.Sub(h.samples[n-2].time) < resolution {
		h.samples = h.samples[:n-1]
	}
	h.samples = append(h.samples, next)
	if now.Time.Sub(h.thinned) > detailFor {
		h.thin(now.Time)
	}
}

func (h *History) thin(now time.Time) {
	h.thinned = now
	h.samples = h.samples[max(h.indexAt(now.Add(-memory)), 0):]
	kept := h.samples[:1]
	for i, s := range h.samples[1:] {
		last := i+2 == len(h.samples)
		if last || now.Sub(s.time) < detailFor || h.samples[i+2].time.Sub(kept[len(kept)-1].time) > coarseResolution {
			kept = append(kept, s)
		}
	}
	h.samples = kept
}

// Keep notes how many spare servers were just asked for, so that a later decision does not throw them away at once.
func (h *History) Keep(spare int32) {
	now := h.latest.Time
	if spare > 0 && h.lastWanted.IsZero() && h.lastSecondChoice.IsZero() {
		h.lastWanted = now // a Fleet that was left with spare servers is not idle yet
	}
	next := keptSpare{until: now.Add(keepSpareFor), withTaken: int64(spare) + h.present().taken}
	for len(h.kept) > 0 && h.kept[len(h.kept)-1].withTaken <= next.withTaken {
		h.kept = h.kept[:len(h.kept)-1]
	}
	h.kept = append(slices.DeleteFunc(h.kept, func(k keptSpare) bool { return !k.until.After(now) }), next)
}

// stillKept is how many of the spare servers that were lately asked for have not been taken since.
func (h *History) stillKept() int32 {
	for _, k := range h.kept {
		if k.until.After(h.latest.Time) {
			return toReplicas(k.withTaken - h.present().taken)
		}
	}
	return 0
}

func (h *History) stillInherited() int32 {
	if h.latest.Time.Before(h.inheritedUntil) {
		return h.inherited
	}
	return 0
}

// stillWaiting takes from the count of waiting requests those that may have been served since it was made.
// Otherwise each would get a second server while the news is on its way.
func (h *History) stillWaiting() int32 {
	served := h.present().taken - h.at(h.latest.WaitingAt.Add(-reportLag)).taken
	return toReplicas(int64(h.latest.Waiting) - served)
}

// knownFor is how far back the demand is known. The time before a new autoscaler need not have been quiet.
func (h *History) knownFor() time.Duration {
	if h.rateBefore > 0 {
		return memory
	}
	return h.latest.Time.Sub(h.samples[0].time)
}

func (h *History) present() sample { return h.samples[len(h.samples)-1] }

func (h *History) at(t time.Time) sample { return h.samples[max(h.indexAt(t), 0)] }

// indexAt is that of the last sample not after t, or -1.
func (h *History) indexAt(t time.Time) int {
	return sort.Search(len(h.samples), func(i int) bool { return h.samples[i].time.After(t) }) - 1
}

// requests is a History read as one running count of requests.
type requests struct {
	*History
	// standby is the weight of a request that had the Fleet as second choice.
	standby float64
	// onArrival counts a request that waits from when it came, and not from when it was answered.
	onArrival bool
}

// countBefore counts the requests in the window that ended with the last of them.
func (r requests) countBefore(last time.Time, window time.Duration) float64 {
	return r.until(0) - r.until(r.latest.Time.Sub(last)+window)
}

// until is the count at some time ago.
func (r requests) until(ago time.Duration) float64 {
	t := r.latest.Time.Add(-ago)
	s := r.at(t)
	count := float64(s.taken+s.unserved) + r.standby*float64(s.secondChoice)
	if r.onArrival {
		count += float64(s.waiting)
	}
	unseen := max(s.time.Sub(t), 0)
	return count - r.rateBefore*unseen.Seconds() - r.riseBefore*min(unseen, r.riseFor).Seconds()
}
