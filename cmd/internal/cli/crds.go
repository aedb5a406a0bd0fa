package cli

import (
	"github.com/spf13/cobra"

	"github.com/billet-project/billet/api/crds"
)

func newCRDs() *cobra.Command {
	return &cobra.Command{
		Use:     "crds",
		Short:   "Print the resource definitions and the admission policies that validate them",
		Example: "  billet crds | kubectl apply --server-side -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(crds.Manifest())
			return err
		},
	}
}
