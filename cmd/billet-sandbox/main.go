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
	root.AddCommand(&cobra.Command{
		Use:    demo.GameVerb,
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return game.Run(cmd.Context(), game.OptionsFrom(os.Getenv))
		},
	})
	return root
}
