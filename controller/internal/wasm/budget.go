package wasm

import (
	"fmt"
	"sync"
)

// Budget is the memory that some modules share. Past it, the largest is ended. Only Linux enforces it.
type Budget struct {
	bytes int

	mu sync.Mutex
	// used is each module's memory when it was last measured.
	used map[*Module]int
}

// NewBudget returns a Budget of that many bytes.
func NewBudget(bytes int) *Budget { return &Budget{bytes: bytes, used: map[*Module]int{}} }

// charge records a module's memory, and ends the largest modules until the rest fit.
func (b *Budget) charge(m *Module, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used[m] = bytes
	if total, _ := b.tally(); total <= b.bytes {
		return
	}
	for other := range b.used { // an idle one may have given memory back
		b.used[other] = privateBytes(other.pid)
	}
	for total, largest := b.tally(); total > b.bytes; total, largest = b.tally() {
		largest.kill(fmt.Errorf("the controller's modules need over %d MiB of memory together, and this is the largest, at %d MiB; "+
			"make it use less, or remove a Wasm policy", b.bytes>>20, b.used[largest]>>20))
	}
}

// tally forgets the modules that have been told to end, so that no second one fails for their memory.
func (b *Budget) tally() (total int, largest *Module) {
	for m, bytes := range b.used {
		if m.life.Err() != nil {
			delete(b.used, m)
			continue
		}
		if total += bytes; largest == nil || bytes > b.used[largest] {
			largest = m
		}
	}
	return total, largest
}
