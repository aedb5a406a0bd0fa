package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/internal/release"
)

// condition returns the one of this type if it has this status, or nil.
func condition(conditions []metav1.Condition, kind string, status metav1.ConditionStatus) *metav1.Condition {
	if found := meta.FindStatusCondition(conditions, kind); found != nil && found.Status == status {
		return found
	}
	return nil
}

func governing(rollouts []*rolloutv1.FleetRollout, namespace, fleet string) *rolloutv1.FleetRollout {
	elsewhere := func(r *rolloutv1.FleetRollout) bool { return r.Namespace != namespace }
	return release.Governing(slices.DeleteFunc(slices.Clone(rollouts), elsewhere), fleet)
}

func (e *exam) checkFleets(_ context.Context, c *Check) error {
	fleets, err := e.fleets()
	rollouts, _ := e.rollouts() // Rollouts reports the error
	c.Examined = fmt.Sprintf("%d found", len(fleets))
	for _, fleet := range fleets {
		var phase rolloutv1.Phase
		if r := governing(rollouts, fleet.Namespace, fleet.Name); r != nil {
			phase = r.Status.Phase
		}
		e.checkFleet(c, &fleet, phase)
	}
	return err
}

func (e *exam) checkFleet(c *Check, fleet *agonesv1.Fleet, phase rolloutv1.Phase) {
	status, name := fleet.Status, fleet.Namespace+"/"+fleet.Name
	describe := e.run("kubectl describe fleet %s -n %s", fleet.Name, fleet.Namespace)
	if failing := condition(status.Conditions, "MatchesFailing", metav1.ConditionTrue); failing != nil {
		c.find(Problem, "mend the game, or go back to a template that worked; see "+describe,
			"Fleet %s has matches that keep crashing: %s", name, failing.Message)
	}
	// While the last good version serves, Ready tells of the new one. A FleetRollout holds that back on purpose, and judges it itself.
	notReady := condition(status.Conditions, "Ready", metav1.ConditionFalse)
	lastGood := condition(status.Conditions, "ServingLastGood", metav1.ConditionTrue)
	held := phase != "" && phase != rolloutv1.Complete
	mend := "mend the Fleet's template, or revert it; see Servers, and " + describe
	switch {
	case lastGood != nil && notReady != nil && phase != rolloutv1.RolledBack:
		c.find(Warning, mend, "Fleet %s serves its last good version, since the new one is not Ready (%s): %s",
			name, notReady.Reason, notReady.Message)
	case lastGood != nil && !held && e.overdue(lastGood.LastTransitionTime.Time):
		c.find(Warning, mend, "Fleet %s still serves its last good version: %s", name, lastGood.Message)
	case lastGood == nil && notReady != nil:
		severity := Warning
		if status.ReadyReplicas == 0 && e.overdue(notReady.LastTransitionTime.Time) {
			severity = Problem
		}
		c.find(severity, "mend what that names; see Servers, and "+describe,
			"Fleet %s is not Ready (%s): %s", name, notReady.Reason, notReady.Message)
	case status.ReadyReplicas == 0 && status.AllocatedReplicas > 0 && status.AllocatedReplicas >= ptr.Deref(fleet.Spec.Replicas, 0):
		c.find(Warning, "raise its replicas, or its autoscaler's maxReplicas", "Fleet %s is full: every server is Allocated", name)
	}
}

func (e *exam) checkRollouts(_ context.Context, c *Check) error {
	rollouts, err := e.rollouts()
	if components, _ := e.components(); meta.IsNoMatchError(err) { // Components reports its own error
		if len(components.Running(kubeclient.Controller)) > 0 {
			c.find(Warning, e.installCure(), "%s is not defined, so every new template goes to all matches at once", rolloutCRD)
		}
		c.Examined = "they are not defined, and only Billet's controller would use them"
		return nil
	}
	c.Examined = fmt.Sprintf("%d found", len(rollouts))
	for _, r := range rollouts {
		e.checkRollout(c, r, governing(rollouts, r.Namespace, r.Spec.FleetName))
	}
	return err
}

func (e *exam) checkRollout(c *Check, r, governs *rolloutv1.FleetRollout) {
	status, name := r.Status, r.Namespace+"/"+r.Name
	switch {
	case governs != r:
		c.find(Warning, "keep one of the two: "+e.run("kubectl delete fleetrollout %s -n %s", r.Name, r.Namespace),
			"FleetRollout %s governs nothing, since %s governs Fleet %s", name, governs.Name, r.Spec.FleetName)
	case status.Phase == "" && status.Reason != "":
		c.find(Warning, "create Fleet "+r.Spec.FleetName+", or replace this FleetRollout with one that names the right Fleet",
			"FleetRollout %s governs nothing (%s): %s", name, status.Reason, status.Message)
	case status.Phase == "" && e.overdue(r.CreationTimestamp.Time):
		c.find(Problem, "run Billet's controller, and upgrade it if it is older than FleetRollouts; see Components and Permissions",
			"FleetRollout %s governs nothing, since no controller has read it", name)
	case status.Phase == rolloutv1.RolledBack:
		severity := Problem
		if status.Reason == "Aborted" { // somebody knows already
			severity = Warning
		}
		c.find(severity, "apply a mended template or the last good one, or try this one again with "+
			e.run("billet rollout retry fleet/%s -n %s", r.Spec.FleetName, r.Namespace),
			"FleetRollout %s has rolled back release %s (%s): %s", name, status.Release, status.Reason, status.Message)
	case status.Phase == rolloutv1.Waiting:
		e.checkWait(c, r)
	case status.Federation != nil:
		for _, other := range status.Federation.Clusters {
			if other.Silence == rolloutv1.NoPolicy {
				c.find(Warning, silenceCures[other.Silence], "FleetRollout %s has %s in a wave, and no policy names that cluster", name, other.Name)
			}
		}
	}
}

var silenceCures = map[rolloutv1.Silence]string{
	rolloutv1.NoPolicy:    "correct its name in the waves, or give it a policy, which may have weight 0",
	rolloutv1.Unreachable: "mend the link to it (see Peers), or take it out of the waves",
	rolloutv1.StockAgones: "install Billet there, or take it out of the waves",
	rolloutv1.Older:       "upgrade Billet there, or take it out of the waves",
	rolloutv1.NoRollout:   "apply the Fleet and the FleetRollout there, or take it out of the waves",
}

// checkWait passes over a wait for clusters that are at work, and for one that may only have yet to get the manifests.
func (e *exam) checkWait(c *Check, r *rolloutv1.FleetRollout) {
	waits := fmt.Sprintf("FleetRollout %s/%s holds release %s", r.Namespace, r.Name, r.Status.Release)
	skip := "; to go on without it, " + e.run("billet rollout promote fleet/%s -n %s", r.Spec.FleetName, r.Namespace)
	since := r.CreationTimestamp.Time
	if unfinished := condition(r.Status.Conditions, "Complete", metav1.ConditionFalse); unfinished != nil {
		since = unfinished.LastTransitionTime.Time
	}
	federation := r.Status.Federation
	if federation == nil || federation.Cluster == "" {
		if e.overdue(since) {
			c.find(Problem, "run the allocator with the chart's clusterName set, and see Components and Permissions"+skip,
				"%s, since no allocator has told it this cluster's name", waits)
		}
		return
	}
	for _, other := range federation.Clusters {
		earlier := release.WaveOf(r.Spec.Waves, other.Name) < release.WaveOf(r.Spec.Waves, federation.Cluster)
		if earlier && other.Silence != "" && (other.Silence != rolloutv1.NoRollout || e.overdue(since)) {
			c.find(Problem, cmp.Or(silenceCures[other.Silence], "take it out of the waves")+skip,
				"%s for cluster %s, which is silent (%s): %s", waits, other.Name, other.Silence, other.Message)
		}
	}
}
