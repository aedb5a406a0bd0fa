package gameserverset

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
)

// drainingCondition is on a set or Fleet only while it has servers on leaving Nodes. It is apart from Ready,
// since those servers are in service, and Helm and Flux would wait for a Fleet that is not Ready.
const drainingCondition = "Draining"

const (
	reasonReplacementBlocked = "ReplacementBlocked"
	reasonPinned             = "Pinned"
	reasonReplacing          = "Replacing"
	reasonMatchesRunning     = "MatchesRunning"
)

// drainingReasons start with those that need a person.
var drainingReasons = []string{reasonReplacementBlocked, reasonPinned, reasonReplacing, reasonMatchesRunning}

// cause says what the drain waits for, if anything. obstacle says what keeps servers from being replaced.
func (d drain) cause(servers []*agonesv1.GameServer, obstacle func() ctrlutil.Cause) ctrlutil.Cause {
	if len(d.onLeavingNode) == 0 {
		return ctrlutil.Cause{}
	}
	remaining := filter(servers, func(s *agonesv1.GameServer) bool { return d.onLeavingNode[s.Name] })
	slices.SortFunc(remaining, func(a, b *agonesv1.GameServer) int { return cmp.Compare(a.Name, b.Name) })
	describe := func(reason, kind string, group []*agonesv1.GameServer, why string) ctrlutil.Cause {
		return ctrlutil.Causef(reason, "%s servers on leaving Nodes: %d, such as %s on %s. %s",
			kind, len(group), group[0].Name, group[0].Status.NodeName, why)
	}
	movable := filter(remaining, d.movable)
	if len(movable) > 0 {
		if blocked := obstacle(); blocked.Reason != ctrlutil.ReasonStarting {
			return describe(reasonReplacementBlocked, "idle", movable, "They cannot be replaced yet ("+blocked.Reason+"): "+blocked.Message)
		}
	}
	if pinned := filter(remaining, func(s *agonesv1.GameServer) bool { return d.pinned[s.Name] != "" }); len(pinned) > 0 {
		return describe(reasonPinned, "idle", pinned, "A replacement could land on the same Node, as "+d.pinned[pinned[0].Name])
	}
	if len(movable) > 0 {
		return describe(reasonReplacing, "idle", movable, "Each goes once its replacement is Ready")
	}
	return describe(reasonMatchesRunning, "Allocated or Reserved", remaining, "They stay until their matches end")
}

// withDraining sets or removes the condition in place.
func withDraining(conditions []metav1.Condition, cause ctrlutil.Cause, generation int64) []metav1.Condition {
	if cause == (ctrlutil.Cause{}) {
		meta.RemoveStatusCondition(&conditions, drainingCondition)
		return conditions
	}
	meta.SetStatusCondition(&conditions, metav1.Condition{
		Type: drainingCondition, Status: metav1.ConditionTrue,
		Reason: cause.Reason, Message: ctrlutil.Brief(cause.Message), ObservedGeneration: generation,
	})
	return conditions
}

// WithDrainingOf gives a Fleet's conditions, in place, the most pressing Draining condition of its sets.
func WithDrainingOf(conditions []metav1.Condition, sets []*agonesv1.GameServerSet, generation int64) []metav1.Condition {
	var cause ctrlutil.Cause
	rank := len(drainingReasons)
	for _, set := range sets {
		if c := meta.FindStatusCondition(set.Status.Conditions, drainingCondition); c != nil && slices.Index(drainingReasons, c.Reason) < rank {
			cause, rank = ctrlutil.Causef(c.Reason, "set %s has %s", set.Name, c.Message), slices.Index(drainingReasons, c.Reason)
		}
	}
	return withDraining(conditions, cause, generation)
}
