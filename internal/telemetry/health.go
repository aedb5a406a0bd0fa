// Package telemetry serves a process's probes and metrics, and exports its traces.
// Other packages record through OpenTelemetry's global providers.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// ServeHealth serves /live, /ready and /metrics until ctx ends. Port 0 serves nothing.
// /ready fails with ready's error as its text.
func ServeHealth(ctx context.Context, host string, port int, ready func() error) error {
	if port == 0 {
		return nil
	}
	if err := measureHealth(ready); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.Handler())
	mux.Handle("/live", probe(func() error { return nil }))
	mux.Handle("/ready", probe(ready))
	server := &http.Server{Addr: net.JoinHostPort(host, strconv.Itoa(port)), Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving probes: %w; choose another --health-port, or 0 for none", err)
	}
	return nil
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

func measureHealth(ready func() error) error {
	_, err := otel.Meter(instrumentation).Int64ObservableGauge("agones_healthcheck_status",
		metric.WithDescription("0 while a check passes, 1 while it fails."),
		metric.WithInt64Callback(func(_ context.Context, status metric.Int64Observer) error {
			var failing int64
			if ready() != nil {
				failing = 1
			}
			status.Observe(failing, metric.WithAttributes(attribute.String("check", "ready")))
			return nil
		}))
	return err
}
