package fleet

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/matches"
)

const (
	// failingRecheck lets old crashes expire in a Fleet where nothing else happens.
	failingRecheck = 30 * time.Second
	// endsToForgive is how many matches a controller must see end, before it doubts what the one before it said.
	endsToForgive = 10
)

// sayIfFailing keeps a condition while the matches of a version in use keep crashing, and returns when to look again.
func (r reporter) sayIfFailing(f *family, conditions *[]metav1.Condition) time.Duration {
	now, ended := time.Now(), 0
	said := meta.FindStatusCondition(*conditions, ctrlutil.MatchesFailingCondition)
	for _, set := range f.sets() {
		ends, lastCrash := r.matches.Ends(set.UID)
		recent := matches.Summarize(ends, set.Status.AllocatedReplicas, now)
		if ended += recent.Ended; !recent.Failing || set != f.lastGood && set.Spec.Replicas+set.Status.AllocatedReplicas == 0 {
			continue
		}
		message := ctrlutil.Brief(fmt.Sprintf("%d of the last %d matches to end on set %s crashed. The last was on %s",
			recent.Crashed, recent.Ended, set.Name, lastCrash))
		if said == nil {
			r.Event(f.fleet, corev1.EventTypeWarning, ctrlutil.MatchesFailingCondition, message)
		}
		meta.SetStatusCondition(conditions, metav1.Condition{
			Type: ctrlutil.MatchesFailingCondition, Status: metav1.ConditionTrue, Reason: "Crashing", Message: message,
			ObservedGeneration: f.fleet.Generation,
		})
		return failingRecheck
	}
	if said != nil && said.LastTransitionTime.Time.Before(r.began) && now.Sub(r.began) < matches.Window && ended < endsToForgive {
		return failingRecheck
	}
	meta.RemoveStatusCondition(conditions, ctrlutil.MatchesFailingCondition)
	return 0
}

// sayIfOnLastGood keeps a condition while an older version than the Fleet's template carries its load.
func (f *family) sayIfOnLastGood(stage stage, conditions *[]metav1.Condition) {
	if stage == rolling || stage == onTrial && f.replicas == 0 {
		meta.RemoveStatusCondition(conditions, ctrlutil.LastGoodCondition)
		return
	}
	condition := metav1.Condition{Type: ctrlutil.LastGoodCondition, Status: metav1.ConditionTrue, ObservedGeneration: f.fleet.Generation}
	switch obstacle := obstacleOf(f.lastGood); {
	case obstacle.Reason != "":
		condition.Status, condition.Reason = metav1.ConditionFalse, obstacle.Reason
		condition.Message = ctrlutil.Brief(fmt.Sprintf("set %s, the last good one, cannot grow: %s", f.lastGood.Name, obstacle.Message))
	case stage == onTrial:
		condition.Reason = "NewVersionNotReady"
		condition.Message = fmt.Sprintf("set %s serves and grows until a server of the new template is Ready", f.lastGood.Name)
	case f.rollout == nil:
		condition.Reason = "RolloutUnreadable"
		condition.Message = "the new template is held because the controller cannot read FleetRollouts; run billet doctor"
	default:
		condition.Reason = "FleetRollout"
		condition.Message = fmt.Sprintf("set %s serves and grows until FleetRollout %s completes the new template; "+
			"see: billet rollout status %s -n %s", f.lastGood.Name, f.rollout.Name, f.fleet.Name, f.fleet.Namespace)
	}
	meta.SetStatusCondition(conditions, condition)
}
