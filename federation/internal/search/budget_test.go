package search

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAnOutageCannotMultiplyLoad(t *testing.T) {
	var budget Budget
	now, retries := time.Unix(1_000_000, 0), 0
	for range 10_000 { // ten seconds of requests, each failing for ever
		now = now.Add(time.Millisecond)
		for budget.Earn(); budget.Spend(now); {
			retries++
		}
	}
	assert.InDelta(t, 10_000*retriesPerRequest+mostRetries+10*retriesPerSecond, retries, 2)
}
