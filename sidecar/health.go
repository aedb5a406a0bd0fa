package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// health judges a game by its pings.
type health struct {
	// probed is closed by the kubelet's first probe, which it sends after the game's initial delay.
	probed    chan struct{}
	firstOnce sync.Once

	mu       sync.Mutex
	lastPing time.Time
	failures int32
	// failure says why the game is unhealthy. Once set, it stays.
	failure string
}

func newHealth() *health { return &health{probed: make(chan struct{})} }

func (h *health) ping() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastPing, h.failures = time.Now(), 0
}

// enforce checks once a period from the first probe, and calls fail when too many checks in a row found no ping.
func (h *health) enforce(ctx context.Context, spec agonesv1.Health, fail func(message string)) {
	if spec.Disabled {
		return
	}
	h.ping() // the game could not call until now
	select {
	case <-ctx.Done():
		return
	case <-h.probed:
	}
	period := time.Duration(cmp.Or(max(spec.PeriodSeconds, 0), 5)) * time.Second
	threshold := cmp.Or(max(spec.FailureThreshold, 0), 3)
	for {
		if failure := h.check(period, threshold); failure != "" {
			fail(failure)
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
		}
	}
}

func (h *health) check(period time.Duration, threshold int32) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	silence := time.Since(h.lastPing)
	if silence <= period {
		return ""
	}
	if h.failures++; h.failures >= threshold {
		h.failure = fmt.Sprintf("The game sent no health ping for %s. It must call Health at least every %s (spec.health.periodSeconds).",
			silence.Round(time.Second), period)
	}
	return h.failure
}

func (h *health) probes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
	mux.HandleFunc("/gshealthz", func(w http.ResponseWriter, _ *http.Request) {
		h.firstOnce.Do(func() { close(h.probed) })
		h.mu.Lock()
		failure := h.failure
		h.mu.Unlock()
		if failure != "" {
			http.Error(w, failure, http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, "ok")
	})
	return mux
}
