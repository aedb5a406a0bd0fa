package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/internal/version"
)

func newVersion() *cobra.Command {
	var format display.Format
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print Billet's version",
		Example: "  billet version -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			build := map[string]string{"version": version.String(), "go": runtime.Version(), "platform": runtime.GOOS + "/" + runtime.GOARCH}
			return format.Print(cmd.OutOrStdout(), build, func(page *display.Page) { page.Linef("%s", version.String()) })
		},
	}
	registerOutput(cmd, &format)
	return cmd
}
