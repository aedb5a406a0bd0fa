package sizing

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
)

// bufferSizer is the Buffer policy.
type bufferSizer struct {
	policy *autoscalingv1.Buffer
	buffer BufferSize
}

func newBufferSizer(path string, policy *autoscalingv1.Buffer) (sizer, error) {
	buffer, err := ParseBufferSize(policy.BufferSize)
	if err != nil {
		return nil, invalid("%s.buffer.bufferSize: %v", path, err)
	}
	return bufferSizer{policy, buffer}, nil
}

func (b bufferSizer) size(in Inputs) (Target, time.Time, error) {
	return sizeByBuffer(b.policy, b.buffer, in.Fleet.Status.AllocatedReplicas), time.Time{}, nil
}

// BufferSize is an amount to keep spare, or a percentage of the whole.
type BufferSize struct {
	Value   int64
	Percent bool
}

// ParseBufferSize reads a positive count, or a percentage from 1 to 99.
func ParseBufferSize(size intstr.IntOrString) (BufferSize, error) {
	if size.Type == intstr.Int && size.IntVal > 0 {
		return BufferSize{Value: int64(size.IntVal)}, nil
	}
	percent, err := strconv.ParseInt(strings.TrimSuffix(size.StrVal, "%"), 10, 64)
	if err != nil || percent < 1 || percent > 99 {
		return BufferSize{}, fmt.Errorf("%q is neither a positive count nor 1%% to 99%%", size.String())
	}
	return BufferSize{Value: percent, Percent: true}, nil
}

// spare is how much to keep free beside what is used.
func (s BufferSize) spare(used int64) int64 {
	if !s.Percent {
		return s.Value
	}
	return ceilDiv(min(used, math.MaxInt64/100)*s.Value, 100-s.Value)
}

// sizeByBuffer keeps spare servers beside the Allocated ones. Reserved servers count as spare.
func sizeByBuffer(policy *autoscalingv1.Buffer, size BufferSize, allocated int32) Target {
	wanted := int64(allocated) + size.spare(int64(allocated))
	replicas := min(max(wanted, int64(policy.MinReplicas)), int64(policy.MaxReplicas))
	return Target{Replicas: toReplicas(replicas), Limited: replicas != wanted, Max: policy.MaxReplicas}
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
