package cluster

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/billet-project/billet/cluster/internal/apiclient"
)

const (
	eventsPerSecond = 2
	eventBurst      = 20
	eventTimeout    = 5 * time.Second
)

// events writes Kubernetes Events off the request's path. They compete with claims for the API
// server, so all beyond a small rate are shed.
type events struct {
	api     *apiclient.Client
	metrics *metrics
	log     *slog.Logger
	queue   chan apiclient.Event
	// Warnings have an allowance of their own, so that routine Events cannot crowd them out.
	normal, warning *rate.Limiter
}

func newEvents(api *apiclient.Client, metrics *metrics, log *slog.Logger) *events {
	return &events{
		api: api, metrics: metrics, log: log, queue: make(chan apiclient.Event, 2*eventBurst),
		normal: rate.NewLimiter(eventsPerSecond, eventBurst), warning: rate.NewLimiter(eventsPerSecond, eventBurst),
	}
}

// offer never waits.
func (e *events) offer(event apiclient.Event) {
	allowance := e.normal
	if event.Warning {
		allowance = e.warning
	}
	if allowance.Allow() {
		select {
		case e.queue <- event:
			return
		default:
		}
	}
	e.metrics.eventsShed.Add(context.Background(), 1)
}

func (e *events) run(ctx context.Context) {
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-e.queue:
			call, cancel := context.WithTimeout(ctx, eventTimeout)
			err := e.api.Record(call, event, time.Now())
			if apiclient.AwaitRetry(call, err) {
				err = e.api.Record(call, event, time.Now())
			}
			cancel()
			if err != nil && !failing && ctx.Err() == nil {
				e.log.Warn("Cannot write Events, so they are dropped. The allocator needs create on events", "error", err)
			}
			failing = err != nil
		}
	}
}
