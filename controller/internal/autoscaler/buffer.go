package autoscaler

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// target is a policy's result.
type target struct {
	replicas int32
	// limited is true when a minimum or maximum decided it.
	limited bool
}

// bufferSize is an amount to keep spare, or a percentage of the whole.
type bufferSize struct {
	value   int64
	percent bool
}

func parseBufferSize(size intstr.IntOrString) (bufferSize, error) {
	if size.Type == intstr.Int && size.IntVal > 0 {
		return bufferSize{value: int64(size.IntVal)}, nil
	}
	percent, err := strconv.ParseInt(strings.TrimSuffix(size.StrVal, "%"), 10, 64)
	if err != nil || percent < 1 || percent > 99 {
		return bufferSize{}, fmt.Errorf("%q is neither a positive count nor 1%% to 99%%", size.String())
	}
	return bufferSize{value: percent, percent: true}, nil
}

// spare is how much to keep free beside what is used.
func (s bufferSize) spare(used int64) int64 {
	if !s.percent {
		return s.value
	}
	return ceilDiv(min(used, math.MaxInt64/100)*s.value, 100-s.value)
}

// sizeByBuffer keeps spare servers beside the Allocated ones. Reserved servers count as spare.
func sizeByBuffer(policy *autoscalingv1.Buffer, size bufferSize, allocated int32) target {
	wanted := int64(allocated) + size.spare(int64(allocated))
	replicas := min(max(wanted, int64(policy.MinReplicas)), int64(policy.MaxReplicas))
	return target{replicas: toReplicas(replicas), limited: replicas != wanted}
}

// ceilDiv is for a >= 0 and b > 0.
func ceilDiv(a, b int64) int64 {
	return a/b + min(a%b, 1)
}

func toReplicas(n int64) int32 {
	if n > math.MaxInt32 {
		return math.MaxInt32
	}
	if n < 0 {
		return 0
	}
	return int32(n)
}
