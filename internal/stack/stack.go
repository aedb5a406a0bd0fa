// Package stack spares a short-lived goroutine the cost of growing its stack by steps.
package stack

// Reserve grows the calling goroutine's stack to 16 kB, which is what serving a call or making a write comes to.
//
// Go doubles a full stack by copying it and adjusting every frame. Left alone, that happens two or three times
// for each request, each time deep in its calls. Done first, it happens once, with hardly a frame to adjust.
func Reserve() { largeFrame(false) }

// largeFrame needs room for its array whether or not it uses it. Not using it saves clearing it.
//
//go:noinline
func largeFrame(use bool) {
	if use {
		var room [10 << 10]byte
		keep(room[:])
	}
}

//go:noinline
func keep([]byte) {}
