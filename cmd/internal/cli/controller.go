package cli

import (
	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/server"
	"github.com/billet-project/billet/internal/envflag"
)

func newController() *cobra.Command {
	var f controllerFlags
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Run this cluster's Fleets, GameServers and autoscalers",
		Long: "Run this cluster's Fleets, GameServers and autoscalers. Of several replicas, one leads.\n\n" +
			"Each flag is also an environment variable: --sidecar-image is SIDECAR_IMAGE.",
		Example: "  billet controller --sidecar-image registry.example.com/billet-sidecar:1.0",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := envflag.Apply(cmd.Flags()); err != nil {
				return err
			}
			options, err := f.resolve()
			if err != nil {
				return err
			}
			return server.RunController(cmd.Context(), f.process, options)
		},
	}
	f.register(cmd.Flags())
	return cmd
}
