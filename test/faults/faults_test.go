// Package faults puts the promises to the test on real processes and real API servers.
package faults

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/promises"
)

var (
	seed        = flag.Uint64("seed", 1, "decides the faults and the callers' choices")
	faults      = flag.Int("faults", len(promises.Troubles()), "run until this many faults have been inflicted")
	allocations = flag.Int("allocations", 200, "and this many requests have been answered with a server")
	callers     = flag.Int("callers", 8, "each asks for a little over one server a second")
	// The default leaves room for a machine that runs other tests too.
	endTime = flag.Duration("end-time", 30*time.Second, "how long an end may take to reach a watcher, with no fault in its way")
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

func TestPromisesHoldThroughFaults(t *testing.T) {
	t.Parallel()
	w := startWorld(t)
	began := time.Now()
	report, err := promises.Run(t.Context(), w, promises.Options{
		Seed: *seed, Namespace: sandbox.Namespace, TakeBackGrace: takeBackGrace, ClockAhead: clockAhead,
		Allocations: *allocations, Faults: *faults, Troubles: promises.Troubles(),
		Callers: *callers, Pause: 1500 * time.Millisecond, NewsTime: 2 * time.Second, Logf: t.Logf,
		Watchers: 3, EndTime: *endTime,
	})
	took := time.Since(began).Round(time.Second)
	t.Logf("Seed %d, on real API servers, in %v, with clocks ahead by %v:\n%v", *seed, took, clockAhead, report)
	assert.NoError(t, err)
	for _, finding := range report.Findings {
		t.Error(finding)
	}
	assert.Positive(t, min(w.traces.answers.Load(), w.traces.attempts.Load()), "the traces gave the checker no evidence")
}
