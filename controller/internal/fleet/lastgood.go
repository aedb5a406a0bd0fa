package fleet

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/gameserverset"
	"github.com/billet-project/billet/internal/release"
)

const (
	// The values of gameserverset.LastGoodAnnotation say what it takes to replace the set.
	byReady, byRollout = "Ready", "FleetRollout"
	// canaryAnnotation marks a set whose release has not completed.
	canaryAnnotation = "billet.dev/canary"
	// untriedAnnotation marks a last good set that became so at zero replicas, and has yet to have a server in service.
	untriedAnnotation = "billet.dev/untried"
)

func templateOf(set *agonesv1.GameServerSet) string {
	if stored := set.Annotations[templateAnnotation]; stored != "" {
		return stored
	}
	return release.Digest(&set.Spec.Template)
}

// findLastGood settles which set the Fleet falls back on. proven reports whether a set has a server in service.
func (f *family) findLastGood(proven func(*agonesv1.GameServerSet) bool) {
	newestOld := func(eligible func(*agonesv1.GameServerSet) bool) *agonesv1.GameServerSet {
		for _, set := range slices.Backward(f.old) {
			if set.DeletionTimestamp == nil && eligible(set) {
				return set
			}
		}
		return nil
	}
	currentIf := func(eligible func(*agonesv1.GameServerSet) bool) *agonesv1.GameServerSet {
		if f.current != nil && eligible(f.current) {
			return f.current
		}
		return nil
	}
	marked := cmp.Or(currentIf(gameserverset.LastGood), newestOld(gameserverset.LastGood))
	f.governed = f.rollout != nil || f.rolloutsUnknown && marked != nil && marked.Annotations[gameserverset.LastGoodAnnotation] == byRollout

	var decided *agonesv1.GameServerSet
	if f.rollout != nil {
		completed := func(set *agonesv1.GameServerSet) bool { return templateOf(set) == f.rollout.Status.LastGoodTemplate }
		decided = cmp.Or(currentIf(completed), newestOld(completed))
	} else if !f.governed {
		decided = currentIf(proven)
	}
	// Sets of the first release, and of Agones, have no mark.
	if f.lastGood = cmp.Or(decided, marked); f.lastGood == nil {
		f.lastGood = cmp.Or(newestOld(func(set *agonesv1.GameServerSet) bool { return set.Spec.Replicas > 0 && proven(set) }), currentIf(proven))
	}
	if good := f.lastGood; good != nil && !proven(good) {
		f.untried = good != marked || good.Annotations[untriedAnnotation] != ""
		// One that turns out not to start is nothing to fall back on, and must not hold up its fix.
		if obstacle := obstacleOf(good); f.untried && obstacle.Reason != "" && !lacksRoom(obstacle) {
			f.lastGood = nil
		}
	}
	if f.governed && f.standsIn && f.lastGood != nil {
		f.goBack()
	}
}

// goBack makes the last good set current, in place of a template that cannot have one.
func (f *family) goBack() {
	f.old = slices.DeleteFunc(f.sets(), func(set *agonesv1.GameServerSet) bool { return set == f.lastGood })
	f.current = f.lastGood
}

// stage says how a Fleet's replicas are divided.
type stage int

const (
	// rolling replaces old servers by the Fleet's strategy.
	rolling stage = iota
	// onTrial keeps the last good set at full size until the current one has a server in service.
	onTrial
	// sharing gives the current set the servers that its share of new matches needs, which may be none.
	sharing
)

// stage returns the share too, if it is sharing.
func (f *family) stage(current version) (stage, float64) {
	if f.lastGood == nil || f.lastGood == f.current {
		return rolling, 0
	}
	if f.governed {
		// The allocator learns of a set from the status, so the set gets no server before it is named there.
		status := cmp.Or(f.rollout, &rolloutv1.FleetRollout{}).Status
		if f.current == nil || status.ReleaseSet == nil || status.ReleaseSet.Name != f.current.Name {
			return sharing, 0
		}
		if status.Step <= status.Steps || status.Phase == rolloutv1.RolledBack {
			return sharing, release.Fraction(status.Share)
		}
	}
	if current.proven() || f.fleet.Spec.Strategy.Type == agonesv1.StrategyRecreate && !f.governed {
		return rolling, 0
	}
	return onTrial, 0
}

// mark writes on a copy of one of the Fleet's sets what findLastGood and plan read. set is nil for one that is to be created.
func (f *family) mark(set, changed *agonesv1.GameServerSet) {
	delete(changed.Annotations, untriedAnnotation)
	switch {
	case set != nil && set == f.lastGood:
		if f.untried {
			metav1.SetMetaDataAnnotation(&changed.ObjectMeta, untriedAnnotation, "true")
		}
		replacedBy := byReady
		if f.governed {
			replacedBy = byRollout
		}
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, gameserverset.LastGoodAnnotation, replacedBy)
		delete(changed.Annotations, canaryAnnotation)
		return
	case set == f.current && f.governed && f.lastGood != nil:
		metav1.SetMetaDataAnnotation(&changed.ObjectMeta, canaryAnnotation, "true")
	}
	delete(changed.Annotations, gameserverset.LastGoodAnnotation)
}
