package cli

import (
	"fmt"
	"math"
	"net"
	"strconv"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/billet-project/billet/cmd/internal/ping"
	"github.com/billet-project/billet/internal/envflag"
	"github.com/billet-project/billet/internal/logging"
	"github.com/billet-project/billet/internal/telemetry"
)

type pingFlags struct {
	ping.Options
	address, logLevel             string
	httpPort, udpPort, healthPort uint16
}

func newPing() *cobra.Command {
	var f pingFlags
	cmd := &cobra.Command{
		Use:   "ping",
		Short: "Answer HTTP and UDP, so that players can measure their latency to this region",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.Response, "http-response", "ok", "text of every HTTP answer")
	flags.Float64Var(&f.Rate, "udp-rate-limit", 20, "packets answered a second for each source address and port (0: none)")
	flags.StringVar(&f.address, "address", "", "address to listen on (default: all)")
	flags.Uint16Var(&f.httpPort, "http-port", 8080, "port for HTTP, which also serves /live")
	flags.Uint16Var(&f.udpPort, "udp-port", 8080, "port for UDP")
	flags.Uint16Var(&f.healthPort, "health-port", 0, "separate port for /live, /ready and /metrics (0: off)")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}

func (f *pingFlags) run(cmd *cobra.Command) error {
	if err := envflag.Apply(cmd.Flags()); err != nil {
		return err
	}
	if f.Rate < 0 || math.IsNaN(f.Rate) {
		return fmt.Errorf("--udp-rate-limit is %v; give 0 or more packets a second", f.Rate)
	}
	log, err := logging.New(f.logLevel)
	if err != nil {
		return fmt.Errorf("--log-level: %w", err)
	}
	if log, err = telemetry.Setup("billet-ping", log); err != nil {
		return err
	}
	f.HTTPAddr = net.JoinHostPort(f.address, strconv.Itoa(int(f.httpPort)))
	f.UDPAddr = net.JoinHostPort(f.address, strconv.Itoa(int(f.udpPort)))
	server, err := ping.Listen(f.Options)
	if err != nil {
		return err
	}
	log.Info("answering pings", "http", server.HTTPAddr(), "udp", server.UDPAddr())
	group, ctx := errgroup.WithContext(cmd.Context())
	group.Go(func() error { return server.Serve(ctx) })
	group.Go(func() error {
		return telemetry.ServeHealth(ctx, f.address, int(f.healthPort), func() error { return nil })
	})
	return group.Wait()
}
