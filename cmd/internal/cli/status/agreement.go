package status

import (
	"cmp"
	"regexp"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
)

// The allocator's reasons for a policy that leads to a cluster of another name. Both still get their share.
const (
	reasonWrongCluster = "WrongCluster"
	ReasonOtherName    = "OtherName"

	reasonSame = "Same"
)

// Difference is how the policies of a row's cluster differ from those of the cluster that was asked.
type Difference struct {
	// Problem means that a drain has reached only one of the two. Otherwise the difference may be meant.
	Problem bool   `json:"problem,omitempty"`
	Message string `json:"message"`
}

func differenceFromAllocator(comparison *billetv1.PolicyComparison) Difference {
	if comparison.GetReason() == reasonSame {
		return Difference{}
	}
	return Difference{Problem: comparison.GetProblem(), Message: comparison.GetMessage()}
}

func differenceFromPolicy(resource *multiclusterv1.GameServerAllocationPolicy) Difference {
	agree := meta.FindStatusCondition(resource.Status.Conditions, "PoliciesAgree")
	if agree == nil || agree.Reason == reasonSame || agree.ObservedGeneration != resource.Generation {
		return Difference{}
	}
	return Difference{Problem: agree.Status == metav1.ConditionFalse, Message: agree.Message}
}

// weightGap is a cluster that has a weight in only one of two regions.
type weightGap struct {
	cluster   string
	liveThere bool
	// here and there are the namespaces of the two policies.
	here, there string
}

// weightClause is how the allocator words a difference in weight. A policy's condition has only those words.
var weightClause = regexp.MustCompile(
	`(?:^|; )cluster ("(?:[^"\\]|\\.)*") has weight (\d+) (?:in namespace \S+ )?here and (\d+) in (?:namespace ([a-z0-9-]+) of )?`)

func (r Row) weightGaps() (gaps []weightGap) {
	for _, found := range weightClause.FindAllStringSubmatch(r.Difference.Message, -1) {
		if cluster, err := strconv.Unquote(found[1]); err == nil && (found[2] == "0" || found[3] == "0") {
			gaps = append(gaps, weightGap{cluster, found[2] == "0", r.Namespace, cmp.Or(found[4], r.Namespace)})
		}
	}
	return gaps
}

// SettleDrain returns the commands that finish and undo the row's first incomplete drain. They are empty without contexts.
func (r Row) SettleDrain(contexts string) (finish, undo string) {
	gaps := r.weightGaps()
	if !r.Difference.Problem || len(gaps) == 0 || contexts == "" {
		return "", ""
	}
	cluster, live, drained := display.Word(gaps[0].cluster), gaps[0].here, gaps[0].there
	if gaps[0].liveThere {
		live, drained = drained, live
	}
	return "billet drain " + cluster + " -n " + live + contexts, "billet undrain " + cluster + " -n " + drained + contexts
}

func (r Row) describeDisagreements(page *display.Page, everyContext string) {
	if r.Reason == ReasonOtherName {
		page.Gap()
		page.Linef("Note on %s: %s.", r.name(), r.Message)
	}
	if r.Difference.Problem {
		page.Gap()
		page.Linef("A DRAIN IS INCOMPLETE between here and %s: %s.", r.name(), r.Difference.Message)
		if finish, undo := r.SettleDrain(everyContext); finish != "" {
			page.Linef("  To finish it:  %s", finish)
			page.Linef("  To undo it:    %s", undo)
		}
	} else if r.Difference.Message != "" {
		page.Gap()
		page.Linef("Note: the policies of %s differ, which may be meant: %s.", r.name(), r.Difference.Message)
	}
}
