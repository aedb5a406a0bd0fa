package cli

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/telemetry"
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
			p, err := f.process.start(cmd.Flags())
			if err != nil {
				return err
			}
			if err := f.check(cmd.Flags(), p.log); err != nil {
				return err
			}
			return f.run(cmd.Context(), p)
		},
	}
	f.register(cmd.Flags())
	return cmd
}

// run serves until signalled ends. Everything that serving relies on outlives the serving.
func (f *allocatorFlags) run(signalled context.Context, p process) error {
	alive, exit := context.WithCancel(context.WithoutCancel(signalled))
	defer exit()
	if err := f.listen(alive); err != nil {
		return err
	}
	trust, err := f.trust.follow(alive, p, &f.gateway)
	if err != nil {
		return err
	}
	f.federation.Config, f.federation.Namespace, f.federation.Logger, f.federation.Identity = p.config, p.namespace, p.log, f.gateway.Identity
	backEnd, err := federation.New(f.federation)
	if err != nil {
		return err
	}
	f.gateway.Logger, f.gateway.Ready = p.log, backEnd.Ready
	door, err := gateway.New(backEnd.Allocator(), backEnd.Peer(), f.gateway)
	if err != nil {
		return err
	}

	tasks, alive := errgroup.WithContext(alive)
	stopping, stop := context.WithCancel(alive)
	defer stop()
	defer context.AfterFunc(signalled, stop)()
	tasks.Go(func() error {
		return telemetry.ServeHealth(alive, f.process.healthAddress, f.process.healthPort, func() error { return trust.ready(door.Ready) })
	})
	tasks.Go(func() error {
		defer exit()
		if !trust.wait(stopping) {
			return nil
		}
		if callers := f.gateway.ClientCAs; callers != nil && len(callers.Current().Roots) == 0 {
			p.log.Warn("no client CA is loaded, so every caller is refused until one is added")
		}
		serving, stopServing := context.WithCancel(alive)
		defer stopServing()
		tasks.Go(func() error { return backEnd.Run(alive) })
		context.AfterFunc(stopping, func() {
			p.log.Info("stopping", "servingFor", f.shutdownDelay.String())
			door.Drain()
			select {
			case <-time.After(f.shutdownDelay):
			case <-alive.Done():
			}
			backEnd.Drain()
			stopServing()
		})
		return door.Run(serving)
	})
	return tasks.Wait()
}

// listen opens the ports first, so that a clash is reported before any slow work. They close when ctx ends.
func (f *allocatorFlags) listen(ctx context.Context) (err error) {
	listeners := map[int]net.Listener{}
	open := func(flag, host string, port int) net.Listener {
		if port > 0 && err == nil && listeners[port] == nil {
			listener, cause := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
			if cause != nil {
				err = fmt.Errorf("%s: %w; choose another port", flag, cause)
				return nil
			}
			context.AfterFunc(ctx, func() { _ = listener.Close() })
			listeners[port] = listener
		}
		return listeners[port]
	}
	f.gateway.GRPC, f.gateway.REST = open("--grpc-port", f.bindAddress, f.grpcPort), open("--http-port", f.bindAddress, f.httpPort)
	if listener := open("--aggregated-api-port", f.bindAddress, f.aggregatedPort); listener != nil {
		f.gateway.Aggregated = &gateway.Aggregated{Listener: listener}
	}
	if listener := open("--console-port", "127.0.0.1", f.consolePort); listener != nil {
		f.gateway.Console = &gateway.Console{Listener: listener, Namespaces: f.federation.Namespaces}
	}
	return err
}
