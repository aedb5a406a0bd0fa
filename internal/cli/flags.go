package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/internal/cli/display"
	"github.com/billet-project/billet/internal/cli/kube"
)

// kubeFlags are kubectl's, for the verbs that a person runs.
type kubeFlags struct {
	kube.Config
	context string
}

func (f *kubeFlags) registerConfig(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Kubeconfig, "kubeconfig", "", "kubeconfig file (default: as for kubectl)")
	cmd.Flags().DurationVar(&f.Timeout, "request-timeout", 15*time.Second, "longest wait for one answer from an API server")
}

func (f *kubeFlags) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return f.Contexts(), cobra.ShellCompDirectiveNoFileComp
}

func registerOutput(cmd *cobra.Command, format *display.Format) {
	cmd.Flags().VarP(format, "output", "o", "print for a script")
	complete(cmd, "output", cobra.FixedCompletions([]string{string(display.JSON), string(display.YAML)}, cobra.ShellCompDirectiveNoFileComp))
}

func complete(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, with))
}

// say prints one line of progress.
func say(cmd *cobra.Command, format string, args ...any) {
	var page display.Page
	page.Linef(format, args...)
	_ = page.Print(cmd.OutOrStdout()) // the work is done, whether or not anyone reads of it
}
