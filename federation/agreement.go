package federation

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

const (
	agreeCondition     = "PoliciesAgree"
	reasonWrongCluster = "WrongCluster"
)

// noteDisagreements marks the policies that lead to a cluster of another name, and compares each peer's policies with the table's.
//
// Routing ignores all this. A name cannot show whether the endpoint is wrong or that cluster's --cluster-name,
// and in the second case acting on it would take a sound region out of use.
func noteDisagreements(table *peers.Table, statuses []*billetv1.PolicyStatus) {
	mismatches := table.Mismatches()
	for i, status := range statuses {
		mismatch, found := mismatches[status.GetPolicy()]
		if mismatch.Wrong {
			status.Available, status.Fleets, status.FleetsComplete = nil, nil, false // those are another cluster's
		} else {
			status.Comparison = table.Compare(&table.Routes[i])
		}
		switch {
		case !found, !status.GetReady():
		case mismatch.Wrong:
			status.Ready, status.Reason, status.Message = false, reasonWrongCluster, mismatch.Message
		default:
			status.Reason, status.Message = "OtherName", mismatch.Message
		}
	}
}

// setAgreement sets or removes the condition PoliciesAgree, and reports whether its verdict or its message has changed.
func setAgreement(status *multiclusterv1.PolicyStatus, comparison *billetv1.PolicyComparison) (newVerdict, newWords bool) {
	if comparison == nil {
		return meta.RemoveStatusCondition(&status.Conditions, agreeCondition), false
	}
	agree := metav1.Condition{
		Type: agreeCondition, Status: metav1.ConditionTrue, Reason: comparison.GetReason(), Message: comparison.GetMessage(),
		ObservedGeneration: status.ObservedGeneration,
	}
	if comparison.GetProblem() {
		agree.Status = metav1.ConditionFalse
	}
	was := meta.FindStatusCondition(status.Conditions, agreeCondition)
	newVerdict = was == nil || was.Reason != agree.Reason
	return newVerdict, meta.SetStatusCondition(&status.Conditions, agree)
}
