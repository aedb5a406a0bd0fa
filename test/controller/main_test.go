// Package controller_test runs the real controller against a real API server and the sandbox's Nodes.
package controller_test

import (
	"flag"
	"log/slog"
	"testing"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	// These tests mostly wait, so more of them can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	sandboxtest.Main(m)
}
