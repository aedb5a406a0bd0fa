package server

import (
	"context"
	"fmt"
	"os"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/billet-project/billet/controller"
)

// RunController runs one replica of the controller until ctx ends. It fills in the options' Namespace and Logger.
func RunController(ctx context.Context, common ProcessOptions, options controller.Options) error {
	p, err := common.start("billet-controller", os.Stderr)
	if err != nil {
		return err
	}
	options.Namespace, options.Logger = p.namespace, p.log
	replica, err := controller.New(p.config, options)
	if err != nil {
		return fmt.Errorf("%w\n(see billet controller --help)", err)
	}
	ctrllog.SetLogger(logr.FromSlogHandler(p.log.Handler()).V(4)) // controller-runtime's progress notes become debug lines

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return common.serveHealth(ctx, replica.Ready) })
	tasks.Go(func() error { return replica.Run(ctx) })
	return tasks.Wait()
}
