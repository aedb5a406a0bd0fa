package canary

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/matches"
)

// mostCounted bounds the names in a status. Further ends wait until some of those servers have gone.
const mostCounted = 2000

// firstEvidence leaves out every match that has begun. The last good version starts with its record so far.
func firstEvidence(facts Facts, healthyAfter time.Duration) *rolloutv1.Evidence {
	evidence := &rolloutv1.Evidence{GotReady: facts.Release.Serving, StartedThrough: metav1.NewMicroTime(facts.Now.Truncate(time.Microsecond))}
	for _, end := range facts.LastGood.Ends {
		if end.Crashed && end.Lasted < healthyAfter {
			evidence.LastGood.Failed++
		} else {
			evidence.LastGood.Passed++
		}
	}
	for _, match := range facts.Release.Matches {
		if match.Server != "" && match.Outcome != "" {
			evidence.Counted = append(evidence.Counted, match.Server)
		}
	}
	return evidence
}

// undecided counts each version's matches that have neither passed nor failed.
type undecided struct{ release, lastGood int64 }

// count adds the outcomes that the evidence lacks. However often it sees a match, and across restarts, it counts it once:
// one that has run for long enough by StartedThrough, and one that has ended by Counted.
func count(evidence *rolloutv1.Evidence, facts Facts, healthyAfter time.Duration) undecided {
	through := evidence.StartedThrough.Time
	counted := map[string]bool{}
	for _, name := range evidence.Counted {
		counted[name] = true
	}
	room := mostCounted - len(counted)
	evidence.Counted = nil

	add := func(counts *rolloutv1.Counts, all []matches.Match) (running int64, lastFailure string) {
		for _, match := range all {
			isNew := match.Start.After(through)
			switch {
			case match.Outcome == matches.Lost:
				continue
			case match.Outcome == "":
				if isNew && facts.Now.Sub(match.Start) < healthyAfter {
					running++
				} else if isNew {
					counts.Passed++
					evidence.StartedThrough.Time = latest(evidence.StartedThrough.Time, match.Start)
				}
				continue
			case counted[match.Server]:
				evidence.Counted = append(evidence.Counted, match.Server)
				continue
			case match.Server != "" && room <= 0:
				continue
			case match.Server != "":
				evidence.Counted, room = append(evidence.Counted, match.Server), room-1
			}
			switch crashed := match.Outcome == matches.Crashed; {
			case crashed && match.Start.IsZero():
				counts.FailedStarts, lastFailure = counts.FailedStarts+1, match.Cause
			case crashed && isNew:
				counts.Failed, lastFailure = counts.Failed+1, match.Cause
			case isNew:
				counts.Passed++
			}
		}
		return running, lastFailure
	}
	var open undecided
	var lastFailure string
	open.release, lastFailure = add(&evidence.Release, facts.Release.Matches)
	open.lastGood, _ = add(&evidence.LastGood, facts.LastGood.Matches)
	evidence.LastFailure = cmp.Or(lastFailure, evidence.LastFailure)
	evidence.GotReady = evidence.GotReady || facts.Release.Serving || evidence.Release.Passed+evidence.Release.Failed > 0
	slices.Sort(evidence.Counted)
	return open
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
