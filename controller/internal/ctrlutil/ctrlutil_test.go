package ctrlutil

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	names "k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestPacerRunsAtOnceAndThenOncePerInterval(t *testing.T) {
	pacer, start := NewPacer(100*time.Millisecond), time.Now()
	var runs []int64
	for _, ms := range []int{0, 10, 90, 110, 500, 1e6} {
		at := time.Duration(ms) * time.Millisecond
		runs = append(runs, (at + pacer.wait(reconcile.Request{}, start.Add(at))).Milliseconds())
	}
	assert.Equal(t, []int64{0, 100, 100, 200, 500, 1e6}, runs)
}

func TestChildNamesFitALabel(t *testing.T) {
	for _, parent := range []string{"a", strings.Repeat("a", 63), strings.Repeat("a", 56) + ".b"} {
		name := ChildName(ChildName(parent))
		assert.Empty(t, names.IsValidLabelValue(name))
		assert.Empty(t, names.IsDNS1123Subdomain(name))
	}
}

func TestAnyCauseMakesAValidCondition(t *testing.T) {
	for _, cause := range []Cause{{}, {"Evicted", strings.Repeat("é", 40000)}, {"OutOfnvidia.com/gpu", "none left"}} {
		conditions := WithReady(nil, cause, 1)
		assert.Empty(t, validation.ValidateConditions(conditions, nil))
		assert.Contains(t, conditions[0].Reason+conditions[0].Message, cause.Reason)
	}
}
