package cli

import (
	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/server"
	"github.com/billet-project/billet/internal/envflag"
)

func newAllocator() *cobra.Command {
	var f allocatorFlags
	cmd := &cobra.Command{
		Use:   "allocator",
		Short: "Serve allocation requests, from this cluster and the regions its policies name",
		Long: "Serve allocation requests, from this cluster and the regions its policies name.\n\n" +
			"Each flag is also an environment variable: --grpc-port is GRPC_PORT.",
		Example: "  billet allocator --cluster-name eu --grpc-port 8443 --http-port 8443 --tls-dir identities/eu",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := envflag.Apply(cmd.Flags()); err != nil {
				return err
			}
			if err := f.resolve(cmd.Flags()); err != nil {
				return err
			}
			return server.RunAllocator(cmd.Context(), f.AllocatorOptions)
		},
	}
	f.register(cmd.Flags())
	return cmd
}
