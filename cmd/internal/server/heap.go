package server

import (
	"os"
	"runtime"
)

// heapHeadroom is how much more garbage may gather between collections. It is also what that costs in resident memory.
const heapHeadroom = 4 << 20

// addHeapHeadroom makes collections rarer until its result is called. Go collects whenever the heap has doubled, which with a
// small pool is every hundred or so requests. An array that is never touched counts as heap, though it takes no memory itself.
// An operator who has set GOGC or GOMEMLIMIT gets exactly that.
func addHeapHeadroom() (remove func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast := make([]byte, heapHeadroom)
	return func() { runtime.KeepAlive(ballast) }
}
