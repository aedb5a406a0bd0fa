package server

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func gcPercent() uint64 {
	percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(percent)
	return percent[0].Value.Uint64()
}

func TestPercentToFloor(t *testing.T) {
	const mb = 1 << 20
	assert.Equal(t, 400, percentToFloor(0, 0))
	assert.Equal(t, 400, percentToFloor(1*mb, 1*mb))
	assert.Equal(t, 200, percentToFloor(4*mb, 2*mb))
	assert.Equal(t, 100, percentToFloor(9*mb, 1*mb))
	assert.Equal(t, 100, percentToFloor(100*mb, 1*mb))
}

func TestTheHeapFloorYieldsToTheOperatorAndToALargeHeap(t *testing.T) {
	before := gcPercent()
	for _, settings := range [][2]string{{"100", ""}, {"", "100MiB"}} {
		t.Setenv("GOGC", settings[0])
		t.Setenv("GOMEMLIMIT", settings[1])
		keepHeapFloor(t.Context())
		assert.Equal(t, before, gcPercent(), settings)
	}

	t.Setenv("GOMEMLIMIT", "")
	keepHeapFloor(t.Context())
	awaitRaised := func(want bool) {
		require.Eventually(t, func() bool {
			runtime.GC()
			return gcPercent() > usualPercent == want
		}, time.Minute, 10*time.Millisecond)
	}
	awaitRaised(true)
	large := make([]byte, heapFloor)
	awaitRaised(false)
	runtime.KeepAlive(large)
	awaitRaised(true)
}
