package server

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/billet-project/billet/internal/logging"
	"github.com/billet-project/billet/internal/telemetry"
)

// logFlushLimit is all that a blocked log can add to a process's exit.
const logFlushLimit = 2 * time.Second

func countDroppedLines(queue *logging.Queue) error {
	_, err := otel.Meter("billet/server").Int64ObservableCounter("billet_log_lines_dropped_total",
		metric.WithDescription("Log lines dropped because standard error was blocked, slow or failing."),
		metric.WithInt64Callback(func(_ context.Context, lines metric.Int64Observer) error {
			lines.Observe(queue.Dropped())
			return nil
		}))
	return err
}

// flushLog sends the traces first, since a failure to do so is logged.
func flushLog(queue *logging.Queue) {
	telemetry.Flush()
	queue.Flush(logFlushLimit)
}
