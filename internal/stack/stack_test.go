package stack

import (
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A compiler that dropped the unused array would make Reserve do nothing.
func TestReserveGrowsTheStack(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection would shrink them again
	const goroutines = 500
	var before, after runtime.MemStats
	var reserved sync.WaitGroup
	reserved.Add(goroutines)
	runtime.ReadMemStats(&before)
	for range goroutines {
		go func() {
			Reserve()
			reserved.Done()
			<-t.Context().Done()
		}()
	}
	reserved.Wait()
	runtime.ReadMemStats(&after)
	assert.InDelta(t, 16<<10, (after.StackInuse-before.StackInuse)/goroutines, 4<<10)
}
