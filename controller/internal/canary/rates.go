package canary

import "math"

const (
	// doubt is the most that bad luck may explain a rollback. It is small because the question is asked again after every match.
	doubt = 0.001
	// fewestFailures is the least evidence against a release, unless no failure at all is allowed.
	fewestFailures = 3
)

// sample is some matches of one version.
type sample struct{ failed, of int64 }

func (s sample) rate() float64 { return float64(s.failed) / float64(max(s.of, 1)) }

// clearlyFails reports whether a release fails more often than is allowed, and than the old version does, beyond bad luck.
func clearlyFails(release, old sample, allowed float64) bool {
	switch {
	case release.rate() <= max(allowed, old.rate()):
		return false
	case allowed > 0 && (release.failed < fewestFailures || chanceAtRate(release, allowed) > doubt):
		return false
	}
	return old.failed == 0 || chanceIfAlike(release, old) <= doubt
}

// acceptable reports whether a release fails no more often than is allowed, or than the old version does, give or take a standard error.
// A release that is neither acceptable nor clearly fails needs more matches.
func acceptable(release, old sample, allowed float64) bool {
	usual := old.rate()
	return release.rate() <= max(allowed, usual+math.Sqrt(usual*(1-usual)/float64(max(release.of, 1))))
}

// chanceAtRate is the binomial chance of this many failures or more.
func chanceAtRate(s sample, rate float64) float64 {
	return tail(s.failed, s.of, func(k int64) float64 {
		return logChoose(s.of, k) + float64(k)*math.Log(rate) + float64(s.of-k)*math.Log1p(-rate)
	})
}

// chanceIfAlike is Fisher's exact test: the chance that the release would get this many of all failures or more, if both were alike.
func chanceIfAlike(release, old sample) float64 {
	failed := release.failed + old.failed
	return tail(release.failed, min(release.of, failed), func(k int64) float64 {
		return logChoose(release.of, k) + logChoose(old.of, failed-k) - logChoose(release.of+old.of, failed)
	})
}

// tail sums chances from above their mean upwards, for as long as they matter.
func tail(from, to int64, logChance func(int64) float64) (sum float64) {
	for k := from; k <= to; k++ {
		chance := math.Exp(logChance(k))
		if sum += chance; chance <= sum*1e-9 {
			break
		}
	}
	return sum
}

func logChoose(n, k int64) float64 {
	logFactorial := func(n int64) float64 {
		value, _ := math.Lgamma(float64(n + 1))
		return value
	}
	return logFactorial(n) - logFactorial(k) - logFactorial(n-k)
}
