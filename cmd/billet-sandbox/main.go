// Command billet-sandbox runs three regions of Billet on this machine and shows what they do.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/billet-project/billet/examples/udp-game/game"
	"github.com/billet-project/billet/internal/sandbox/demo"
	"github.com/billet-project/billet/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	klog.SetLogger(logr.Discard())
	if err := newRoot().ExecuteContext(ctx); err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("interrupted: %w", err)
		}
		fmt.Fprintln(os.Stderr, "billet-sandbox:", err)
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	options := demo.Options{Out: os.Stdout}
	root := &cobra.Command{
		Use:               "billet-sandbox",
		Short:             "Run three regions of Billet on this machine, and show what they do",
		Version:           version.String(),
		Args:              cobra.NoArgs,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if options.Programs, err = demo.FindPrograms(); err != nil {
				return err
			}
			return demo.Run(cmd.Context(), options)
		},
	}
	root.Flags().BoolVar(&options.Once, "once", false, "exit after the story: 0 if every step went as told, else 1")
	root.Flags().BoolVar(&options.SkipStory, "skip-story", false, "only start the regions")
	root.Flags().StringVar(&options.EnvFile, "env-file", "", "where to write the script for a shell to source (default: a temporary file)")
	root.AddCommand(&cobra.Command{
		Use:     "say KEY TEXT",
		Short:   "Send a UDP packet to the demo's game that a key holds, as a player would",
		Example: "  billet-sandbox say my-match hello\n  billet-sandbox say my-match EXIT",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return demo.Say(cmd.Context(), args[0], args[1], cmd.OutOrStdout())
		},
	}, &cobra.Command{
		Use:     "apply FILE",
		Short:   "Apply a file of manifests in each of the demo's regions (- reads standard input)",
		Example: "  billet-sandbox apply examples/tutorial/ranked.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return demo.Apply(cmd.Context(), args[0], cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}, &cobra.Command{
		Use:    demo.GameVerb,
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return game.Run(cmd.Context(), game.OptionsFrom(os.Getenv))
		},
	})
	return root
}
