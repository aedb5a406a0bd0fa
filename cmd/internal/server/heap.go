package server

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// heapFloor is the least heap at which to collect garbage. A pool of a few thousand servers is past it anyway.
	heapFloor = 16 << 20
	// Go itself never collects below 4 MB times the percentage, so a higher one would overshoot the floor.
	usualPercent, highestPercent = 100, 100 * heapFloor / (4 << 20)
)

// keepHeapFloor makes collections rarer while the heap is small, until ctx ends. Go collects whenever the heap has doubled,
// which for an entry point is every hundred or so requests. An operator who has set GOGC or GOMEMLIMIT gets exactly that.
func keepHeapFloor(ctx context.Context) {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		setGCPercent(ctx)
	}
}

// setGCPercent runs again after each collection, so a heap that grows is soon back at the usual percentage.
func setGCPercent(ctx context.Context) {
	if ctx.Err() != nil {
		debug.SetGCPercent(usualPercent)
		return
	}
	sizes := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(sizes)
	debug.SetGCPercent(percentToFloor(sizes[0].Value.Uint64(), sizes[1].Value.Uint64()+sizes[2].Value.Uint64()))
	runtime.AddCleanup(new(*byte), setGCPercent, ctx) // garbage from the start, so the next collection finds it
}

// percentToFloor solves Go's rule, that the goal is the live heap plus a percentage of that and of the roots.
func percentToFloor(live, roots uint64) int {
	room := heapFloor - min(live, heapFloor)
	return int(min(max(100*room/max(live+roots, 1), usualPercent), highestPercent))
}
