package canary

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/internal/release"
)

// rules are a spec's thresholds, with their defaults.
type rules struct {
	maxFailureRate            float64
	healthyAfter, readyWithin time.Duration
}

func rulesOf(spec *rolloutv1.FleetRolloutSpec) rules {
	duration := func(text string, unset time.Duration) time.Duration {
		d, _ := time.ParseDuration(strings.TrimSpace(text)) // admission refuses any other text
		return cmp.Or(d, unset)
	}
	r := rules{maxFailureRate: release.Fraction(cmp.Or(spec.MaxFailureRate, "5%")), healthyAfter: duration(spec.HealthyAfter, 10*time.Minute)}
	r.readyWithin = duration(spec.ReadyWithin, max(r.healthyAfter, 30*time.Second))
	return r
}

// verdict says why the release must be rolled back, if it must.
func (d *decision) verdict(rules rules, open undecided) ctrlutil.Cause {
	if d.action == rolloutv1.Abort {
		return ctrlutil.Causef(reasonAborted, "it was aborted by hand")
	}
	e := d.Evidence
	if e == nil {
		return ctrlutil.Cause{}
	}
	// Matches that still run count in its favour, because crashes come sooner than passes.
	fresh, old := sampleOf(e.Release, open.release), sampleOf(e.LastGood, open.lastGood)
	obstacle, starts := d.facts.Release.Obstacle, e.Release.FailedStarts
	switch {
	case clearlyFails(fresh, old, rules.maxFailureRate):
		return ctrlutil.Causef(reasonMatchesFailed, "%d of its %d matches failed, against %d of %d on %s (%s)",
			fresh.failed, fresh.of, old.failed, old.of, d.LastGood, e.LastFailure)
	case starts >= fewestFailures && starts > int64(d.facts.Release.Servers)+fresh.of && starts > e.LastGood.FailedStarts:
		return ctrlutil.Causef(reasonNeverReady, "%d of its servers failed before their first match (%s)", starts, e.LastFailure)
	case !e.GotReady && d.facts.TriedFor >= rules.readyWithin:
		return ctrlutil.Causef(reasonNeverReady, "none of its servers got Ready within %s (%s)",
			rules.readyWithin, cmp.Or(obstacle.Message, "if they need longer, raise spec.readyWithin"))
	}
	return ctrlutil.Cause{}
}

func sampleOf(counts rolloutv1.Counts, running int64) sample {
	return sample{failed: counts.Failed, of: counts.Passed + counts.Failed + running}
}

// awaited says what the present step waits for, if anything.
func (d *decision) awaited(rules rules) ctrlutil.Cause {
	if d.Step == 0 {
		return d.awaitWaves()
	}
	e := d.Evidence
	fresh, old := sampleOf(e.Release, 0), sampleOf(e.LastGood, 0)
	switch {
	case !e.GotReady && d.facts.Replicas == 0:
		return ctrlutil.Causef(release.ReasonAtZero, "the Fleet is at zero, so release %s cannot be tried until servers are wanted; "+
			"to go on untried: %s", d.Release, d.command("promote"))
	case !e.GotReady:
		return d.awaitFirstServer()
	case d.Step > d.Steps && d.facts.OldReplicas > 0:
		return ctrlutil.Causef(reasonReplacing, "release %s is replacing the last idle servers of %s%s", d.Release, d.LastGood, d.obstacle())
	case d.Step > d.Steps:
		return ctrlutil.Cause{}
	case d.Passed < d.needed():
		cause := ctrlutil.Causef(reasonMatches, "waiting for %d more of its matches to end cleanly or run for %s%s",
			d.needed()-d.Passed, rules.healthyAfter, d.obstacle())
		if fresh.of == 0 {
			cause.Message += ". If none will come, as to a drained region, skip the step with: " + d.command("promote")
		}
		return cause
	case !acceptable(fresh, old, rules.maxFailureRate):
		return ctrlutil.Causef(reasonFailureRate, "%d of its %d matches failed, which is above maxFailureRate but may be bad luck; "+
			"waiting for more (%s)", fresh.failed, fresh.of, e.LastFailure)
	}
	return ctrlutil.Cause{}
}

func (d *decision) needed() int64 {
	return d.Evidence.PassedBeforeStep + int64(d.spec.Steps[d.Step-1].Matches)
}

func (d *decision) awaitFirstServer() ctrlutil.Cause {
	return ctrlutil.Causef(ctrlutil.ReasonStarting, "waiting for the first server of release %s to get Ready%s", d.Release, d.obstacle())
}

func (d *decision) obstacle() string {
	if cause := d.facts.Release.Obstacle; cause.Reason != "" {
		return fmt.Sprintf(" (%s: %s)", cause.Reason, cause.Message)
	}
	return ""
}
