package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// conformance checks that an SDK made exactly the calls that --test lists.
type conformance struct {
	expected map[string]bool

	mu       sync.Mutex
	received map[string]bool
}

func newConformance(list string) *conformance {
	c := &conformance{expected: map[string]bool{}, received: map[string]bool{}}
	for _, name := range strings.Fields(strings.ReplaceAll(strings.ToLower(list), ",", " ")) {
		c.expected[name] = true
	}
	return c
}

func (c *conformance) record(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received[name] = true
}

func (c *conformance) check(sdkName string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if maps.Equal(c.expected, c.received) {
		return nil
	}
	return fmt.Errorf("SDK %q made the calls %v, and --test expects %v",
		sdkName, slices.Sorted(maps.Keys(c.received)), slices.Sorted(maps.Keys(c.expected)))
}
