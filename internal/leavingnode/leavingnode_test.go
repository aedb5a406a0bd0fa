package leavingnode_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/billet-project/billet/internal/leavingnode"
)

func TestTaints(t *testing.T) {
	rule, err := leavingnode.NewRule([]string{" Example.com/retiring\r", ""})
	require.NoError(t, err)
	for key, leaving := range map[string]bool{
		"ToBeDeletedByClusterAutoscaler":              true,
		"karpenter.sh/disrupted":                      true,
		"aws-node-termination-handler/spot-itn":       true,
		"cloud.google.com/impending-node-termination": true,
		"example.com/Retiring":                        true,
		"DeletionCandidateOfClusterAutoscaler":        false,
		"example.com/retiring-soon":                   false,
		corev1.TaintNodeUnschedulable:                 false, // it outlasts an uncordon by a moment
	} {
		taints := []corev1.Taint{{Key: "dedicated"}, {Key: key, Value: "1", Effect: corev1.TaintEffectNoSchedule}}
		var want []corev1.Taint
		if leaving {
			want = taints[1:]
		}
		assert.Equal(t, want, rule.Taints(&corev1.NodeSpec{Taints: taints}), key)
	}
	assert.Equal(t, []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}},
		leavingnode.Rule{}.Taints(&corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: "example.com/retiring"}}}))
}

func TestBadKeys(t *testing.T) {
	for key, want := range map[string]string{
		"retiring=true":         "give the taint's key alone",
		"retiring:NoSchedule":   "give the taint's key alone",
		"one two":               "separate several with commas",
		"a/b/c":                 "cannot be a taint's key",
		"example.com/*":         "cannot be a taint's key",
		strings.Repeat("k", 64): "cannot be a taint's key",
	} {
		_, err := leavingnode.NewRule([]string{"fine", key})
		assert.ErrorContains(t, err, want, key)
		assert.ErrorContains(t, err, key)
	}

	var keys []string
	for i := range 64 {
		keys = append(keys, fmt.Sprint("key-", i))
	}
	_, err := leavingnode.NewRule(append(keys, "KEY-0"))
	require.NoError(t, err)
	_, err = leavingnode.NewRule(append(keys, "another"))
	require.ErrorContains(t, err, "more than 64 taints")
}
