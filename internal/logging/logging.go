// Package logging builds the structured logger that every Billet process uses.
package logging

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
)

// New returns a JSON logger on standard error. It accepts Agones's level names, in any letter case.
func New(level string) (*slog.Logger, error) { return NewTo(os.Stderr, level) }

// NewTo is New for another writer.
func NewTo(out io.Writer, level string) (*slog.Logger, error) {
	var threshold slog.Level
	switch strings.ToLower(strings.TrimSpace(level)) {
	case "trace", "debug":
		threshold = slog.LevelDebug
	case "", "info":
		threshold = slog.LevelInfo
	case "warn", "warning":
		threshold = slog.LevelWarn
	case "error", "fatal", "panic":
		threshold = slog.LevelError
	default:
		return nil, fmt.Errorf("log level %q is unknown; use debug, info, warn or error", level)
	}
	return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: threshold})), nil
}
