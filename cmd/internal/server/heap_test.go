package server

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func TestHeapHeadroomYieldsToTheOperatorsSettings(t *testing.T) {
	for _, c := range []struct {
		percent, limit string
		want           float64
	}{{"", "", heapHeadroom}, {"100", "", 0}, {"", "100MiB", 0}} {
		t.Setenv("GOGC", c.percent)
		t.Setenv("GOMEMLIMIT", c.limit)
		before := liveHeap()
		remove := addHeapHeadroom()
		assert.InDelta(t, c.want, liveHeap()-before, heapHeadroom/4, "GOGC=%q GOMEMLIMIT=%q", c.percent, c.limit)
		remove()
	}
}
