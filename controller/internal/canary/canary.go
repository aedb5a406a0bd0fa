// Package canary decides how far a release may go in this cluster, and when it has failed.
// It reads no clock and no cluster: a FleetRollout and some facts go in, and its next status comes out.
package canary

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/matches"
)

// The reasons of a FleetRollout that governs no Fleet.
const (
	ReasonFleetNotFound = "FleetNotFound"
	ReasonFleetTaken    = "FleetTaken"
)

const (
	reasonEarlierWave   = "EarlierWave"
	reasonNoAllocator   = "NoAllocator"
	reasonMatches       = "Matches"
	reasonFailureRate   = "FailureRate"
	reasonReplacing     = "Replacing"
	reasonMatchesFailed = "MatchesFailed"
	reasonNeverReady    = "NeverReady"
	reasonAborted       = "Aborted"

	// remembered is how many rolled-back releases are, and how many good ones before the last.
	remembered = 10
)

// Facts are what the cluster shows of a Fleet.
type Facts struct {
	Now time.Time
	// Release is the Fleet's template. LastGood is nil if there is no old version to protect.
	Release  Version
	LastGood *Version
	// Invalid says why the template cannot run.
	Invalid error
	// Crashing is the message of the Fleet's MatchesFailing condition, if it has that.
	Crashing string
	// Replicas is the Fleet's size, and OldReplicas what its other sets are still asked for.
	Replicas, OldReplicas int32
	// TriedFor is how long the release has had a fair chance to start a server.
	TriedFor time.Duration
}

// Version is one of a Fleet's templates, with its servers.
type Version struct {
	Name, Template string
	// Set is nil until there is one.
	Set *rolloutv1.Set
	// Servers counts those that are starting or in service, and Serving means that one is in service.
	Servers int32
	Serving bool
	// Obstacle is why its servers do not start, if they are held up.
	Obstacle ctrlutil.Cause
	Matches  []matches.Match
	Ends     []matches.End
}

// decision is a status in the making.
type decision struct {
	*rolloutv1.FleetRolloutStatus
	namespace string
	spec      *rolloutv1.FleetRolloutSpec
	facts     Facts
	// action is the operator's, if it still fits.
	action rolloutv1.Action
}

// Next returns a FleetRollout's status, apart from its conditions. Given the same facts again it changes nothing, or takes the next step.
func Next(rollout *rolloutv1.FleetRollout, facts Facts) rolloutv1.FleetRolloutStatus {
	d := &decision{FleetRolloutStatus: rollout.Status.DeepCopy(), namespace: rollout.Namespace, spec: &rollout.Spec, facts: facts}
	if d.Template != facts.Release.Template {
		d.NameReused = d.Release == facts.Release.Name
		d.begin()
	}
	d.takeCommand()
	d.Steps, d.Needed = int32(len(d.spec.Steps)), 0
	d.ReleaseSet, d.LastGoodSet, d.LastGood, d.LastGoodTemplate = nil, nil, "", ""
	if good := facts.LastGood; good != nil {
		d.ReleaseSet, d.LastGoodSet, d.LastGood, d.LastGoodTemplate = facts.Release.Set, good.Set, good.Name, good.Template
	}
	if d.ReleaseSet == nil {
		d.LastGoodSet = nil
	}

	switch failure := d.failure(); {
	case d.LastGoodTemplate == d.Template:
		d.complete()
	case facts.Invalid != nil:
		d.Step, d.Evidence = 0, nil
		d.say(rolloutv1.RolledBack, "0%", ctrlutil.Causef(ctrlutil.ReasonInvalidSpec, "release %s cannot run: %v", d.Release, facts.Invalid))
	case facts.LastGood == nil:
		d.install()
	case failure != nil:
		d.stayRolledBack(*failure)
	default:
		d.proceed()
	}
	return *d.FleetRolloutStatus
}

// begin forgets the progress of the release before.
func (d *decision) begin() {
	d.Progress, d.Evidence = rolloutv1.Progress{Release: d.facts.Release.Name, Template: d.facts.Release.Template}, nil
}

func (d *decision) takeCommand() {
	command := d.Command
	d.Command = nil
	switch {
	case command == nil:
	case command.Action == rolloutv1.Pause, command.Action == rolloutv1.Resume:
		d.Paused = command.Action == rolloutv1.Pause
	case command.Template != d.Template, command.Action == rolloutv1.Promote && command.Step != d.Step:
	case command.Action == rolloutv1.Retry && d.failure() != nil:
		d.RolledBack = slices.DeleteFunc(d.RolledBack, d.isThis)
		d.begin()
	default:
		d.action = command.Action
	}
}

func (d *decision) isThis(failure rolloutv1.Failure) bool { return failure.Template == d.Template }

func (d *decision) failure() *rolloutv1.Failure {
	if i := slices.IndexFunc(d.RolledBack, d.isThis); i >= 0 {
		return &d.RolledBack[i]
	}
	return nil
}

// install gives a first release everything. It vouches for it to later waves only once it runs, or is not asked to.
func (d *decision) install() {
	if d.facts.Release.Serving || d.facts.Replicas == 0 {
		d.complete()
		return
	}
	d.Step, d.Evidence = d.Steps+1, nil
	d.say(rolloutv1.Canary, "100%", d.awaitFirstServer())
}

// proceed judges a release that is under way, and takes it at most one step on.
func (d *decision) proceed() {
	rules := rulesOf(d.spec)
	var open undecided
	if d.Evidence == nil {
		d.Step = 0 // it may have begun as a first install, before an older version got Ready
	} else {
		open = count(d.Evidence, d.facts, rules.healthyAfter)
		d.Passed, d.Failed = d.Evidence.Release.Passed, d.Evidence.Release.Failed
	}
	if cause := d.verdict(rules, open); cause.Reason != "" {
		failure := rolloutv1.Failure{Template: d.Template, Reason: cause.Reason, Message: ctrlutil.Brief(cause.Message)}
		d.RolledBack = append(d.RolledBack[max(len(d.RolledBack)-remembered+1, 0):], failure)
		d.stayRolledBack(failure)
		return
	}

	d.Step = min(d.Step, d.Steps+1)
	promoted := d.action == rolloutv1.Promote || d.action == rolloutv1.PromoteFully
	d.Paused = d.Paused && d.action != rolloutv1.PromoteFully
	urgent := d.spec.UrgentRelease == d.Release && d.Release != d.LastGood
	switch done := d.awaited(rules) == (ctrlutil.Cause{}); {
	case d.Step > d.Steps && (done && !d.held() || promoted && d.facts.Replicas == 0):
		d.complete()
		return
	case d.action == rolloutv1.PromoteFully, urgent && !d.Paused, d.goesBack():
		d.goTo(d.Steps+1, rules)
	case d.action == rolloutv1.Promote, done && !d.Paused:
		d.goTo(min(d.Step+1, d.Steps+1), rules)
	}
	d.report(rules)
}

func (d *decision) goesBack() bool { return slices.Contains(d.EarlierTemplates, d.Template) }

// held lets a revert through, as people pause a bad build and then go back.
func (d *decision) held() bool { return d.Paused && !d.goesBack() }

func (d *decision) goTo(step int32, rules rules) {
	if d.Evidence == nil {
		d.Evidence = firstEvidence(d.facts, rules.healthyAfter)
	}
	d.Step, d.Evidence.PassedBeforeStep = step, d.Evidence.Release.Passed
}

func (d *decision) report(rules rules) {
	phase, share := rolloutv1.Canary, "100%"
	switch {
	case d.Step == 0:
		phase, share = rolloutv1.Waiting, "0%"
	case d.Step <= d.Steps:
		share, d.Needed = strings.ReplaceAll(d.spec.Steps[d.Step-1].Share, " ", ""), d.needed()
	}
	cause := cmp.Or(d.awaited(rules), ctrlutil.Causef(reasonReplacing, "release %s gets every new match", d.Release))
	if named := d.spec.UrgentRelease; d.Step <= d.Steps && named != d.Release && resembles(named, d.Release) {
		cause.Message += fmt.Sprintf(". spec.urgentRelease names %s, and not this release", named)
	}
	if d.held() {
		phase = rolloutv1.Paused
		cause = ctrlutil.Causef(string(phase), "release %s is paused at %s of new matches; go on with: %s", d.Release, share, d.command("resume"))
	}
	d.say(phase, share, cause)
}

func resembles(a, b string) bool {
	return strings.EqualFold(strings.TrimLeft(a, "vV"), strings.TrimLeft(b, "vV"))
}

func (d *decision) stayRolledBack(failure rolloutv1.Failure) {
	d.Evidence = nil
	d.say(rolloutv1.RolledBack, "0%", ctrlutil.Causef(failure.Reason,
		"release %s was rolled back: %s. %s takes new matches. Apply a fixed template, or try this one again with: %s",
		d.Release, failure.Message, d.LastGood, d.command("retry")))
}

func (d *decision) complete() {
	if i := slices.Index(d.EarlierTemplates, d.Template); i >= 0 {
		d.EarlierTemplates = d.EarlierTemplates[:i] // the later ones were gone back from, and have earned no short cut
	} else if d.LastGoodTemplate != d.Template && d.LastGoodTemplate != "" {
		d.EarlierTemplates = append(d.EarlierTemplates[max(len(d.EarlierTemplates)-remembered+1, 0):], d.LastGoodTemplate)
	}
	d.LastGood, d.LastGoodTemplate, d.Step = d.Release, d.Template, d.Steps
	d.ReleaseSet, d.LastGoodSet, d.Evidence = nil, nil, nil
	cause := ctrlutil.Causef(string(rolloutv1.Complete), "release %s takes every new match", d.Release)
	if d.facts.Crashing != "" {
		cause.Reason = ctrlutil.MatchesFailingCondition
		cause.Message += ", and " + d.facts.Crashing + ". Apply a fix, or an earlier template"
	}
	if d.Paused {
		cause.Message += "; the next will not begin until: " + d.command("resume")
	}
	d.say(rolloutv1.Complete, "100%", cause)
}

func (d *decision) say(phase rolloutv1.Phase, share string, cause ctrlutil.Cause) {
	d.Phase, d.Share, d.Reason, d.Message = phase, share, cause.Reason, cause.Message
}

// command names this cluster as the context, since it is read from other regions too, and would act on those.
func (d *decision) command(verb string) string {
	command := fmt.Sprintf("billet rollout %s %s -n %s", verb, d.spec.FleetName, d.namespace)
	if d.Federation != nil && d.Federation.Cluster != "" {
		command += " --context " + d.Federation.Cluster
	}
	return command
}
