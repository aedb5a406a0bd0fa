package cli

import (
	"fmt"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/billet-project/billet/controller"
	"github.com/billet-project/billet/internal/telemetry"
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
			p, err := f.process.start(cmd.Flags())
			if err != nil {
				return err
			}
			options, err := f.resolve(p)
			if err != nil {
				return err
			}
			replica, err := controller.New(p.config, options)
			if err != nil {
				return fmt.Errorf("%w\n(see billet controller --help)", err)
			}
			ctrllog.SetLogger(logr.FromSlogHandler(p.log.Handler()).V(4)) // its progress notes become debug lines

			tasks, ctx := errgroup.WithContext(cmd.Context())
			tasks.Go(func() error {
				return telemetry.ServeHealth(ctx, f.process.healthAddress, f.process.healthPort, replica.Ready)
			})
			tasks.Go(func() error { return replica.Run(ctx) })
			return tasks.Wait()
		},
	}
	f.register(cmd.Flags())
	return cmd
}
