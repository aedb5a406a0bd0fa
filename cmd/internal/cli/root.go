// Package cli holds the verbs of the billet command, one to a file.
package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/internal/telemetry"
)

// Main runs the billet command and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	defer telemetry.Flush()
	return execute(ctx, newRoot())
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "billet",
		Short:         "Find a game server for a match, in whichever region should host it",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	addOperatorVerbs(root)
	root.AddCommand(newAllocator(), newController(), newPing(), newCRDs(), newVersion())
	return root
}
