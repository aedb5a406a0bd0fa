package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/rollout"
	"github.com/billet-project/billet/cmd/internal/cli/why"
)

// The exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
	// exitNo means that the verb worked and the answer is no: no server, no such key, something is unwell.
	exitNo = 3
	// exitUnknown means that the call may have taken effect.
	exitUnknown = 4
)

// errUnwell ends a verb that has already printed what is wrong.
var errUnwell = errors.New("something is unwell")

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// execute runs the verb, prints its error, and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errUnwell):
		return exitNo
	}
	// Later lines are indented, so that no text in an error can pass for a line of its own.
	text := display.Lines(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n\t", "\n  "))
	fmt.Fprintln(root.ErrOrStderr(), "billet:", strings.ReplaceAll(text, "\n", "\n        "))
	switch {
	case !parsed, errors.As(err, new(usageError)):
		fmt.Fprintf(root.ErrOrStderr(), "See `%s --help`.\n", cmd.CommandPath())
		return exitUsage
	case errors.Is(err, client.ErrUnknown), errors.Is(err, rollout.ErrUnconfirmed):
		return exitUnknown
	case errors.Is(err, client.ErrNoServer), errors.Is(err, client.ErrKeyNotFound), errors.Is(err, why.ErrNotFound):
		return exitNo
	}
	return exitFailed
}
