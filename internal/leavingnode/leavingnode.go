// Package leavingnode says whether a Node is leaving its cluster: cordoned, or tainted for removal.
// The pool offers such a Node's servers last and the controller replaces its idle ones, so both must mean the same Nodes.
package leavingnode

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const maxAddedTaints = 64

// knownTaints leaves out DeletionCandidateOfClusterAutoscaler, which is only a maybe.
var knownTaints = []string{
	"ToBeDeletedByClusterAutoscaler",
	"karpenter.sh/disrupted",
	"aws-node-termination-handler/spot-itn",
	"cloud.google.com/impending-node-termination",
}

// Rule recognises leaving Nodes. The zero value knows a cordon and the taints of common tools.
type Rule struct{ added []string }

// NewRule returns a Rule that also knows these taint keys. It ignores blanks, surrounding spaces and letter case.
func NewRule(taintKeys []string) (Rule, error) {
	var rule Rule
	for _, typed := range taintKeys {
		key := strings.ToLower(strings.TrimSpace(typed))
		switch {
		case key == "" || slices.Contains(rule.added, key):
			continue
		case strings.ContainsAny(key, "=:"):
			return Rule{}, fmt.Errorf("%.320q has a value or an effect; give the taint's key alone, such as example.com/retiring", typed)
		case len(validation.IsQualifiedName(key)) > 0:
			return Rule{}, fmt.Errorf("%.320q cannot be a taint's key; write it as example.com/retiring, and separate several with commas", typed)
		case len(rule.added) == maxAddedTaints:
			return Rule{}, fmt.Errorf("there are more than %d taints; list only those that announce a Node's removal", maxAddedTaints)
		}
		rule.added = append(rule.added, key)
	}
	return rule, nil
}

// Taints returns the taints that say a Node is leaving, or none if it stays.
// A cordon is given as the taint that the scheduler takes it for, which Kubernetes adds to the Node only later.
func (r Rule) Taints(node *corev1.NodeSpec) []corev1.Taint {
	var found []corev1.Taint
	if node.Unschedulable {
		found = append(found, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	for _, taint := range node.Taints {
		same := func(key string) bool { return strings.EqualFold(key, taint.Key) }
		if slices.ContainsFunc(knownTaints, same) || slices.ContainsFunc(r.added, same) {
			found = append(found, taint)
		}
	}
	return found
}
