package status

import (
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

func (r Row) describeDisagreements(page *display.Page) {
	if r.Reason == ReasonOtherName {
		page.Gap()
		page.Linef("Note on %s: %s.", r.name(), r.Message)
	}
	if r.Difference.Problem {
		page.Gap()
		page.Linef("A DRAIN IS INCOMPLETE between here and %s: %s.", r.name(), r.Difference.Message)
	} else if r.Difference.Message != "" {
		page.Gap()
		page.Linef("Note: the policies of %s differ, which may be meant: %s.", r.name(), r.Difference.Message)
	}
}
