package cli

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/server"
	"github.com/billet-project/billet/internal/envflag"
)

func newPing() *cobra.Command {
	var o server.PingOptions
	cmd := &cobra.Command{
		Use:   "ping",
		Short: "Answer HTTP and UDP, so that players can measure their latency to this region",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := envflag.Apply(cmd.Flags()); err != nil {
				return err
			}
			if rate := o.Ping.Rate; rate < 0 || math.IsNaN(rate) {
				return fmt.Errorf("--udp-rate-limit is %v; give 0 or more packets a second", rate)
			}
			return server.RunPing(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Ping.Response, "http-response", "ok", "text of every HTTP answer")
	flags.Float64Var(&o.Ping.Rate, "udp-rate-limit", 20, "packets answered a second for each source address and port (0: none)")
	flags.StringVar(&o.Address, "address", "", "address to listen on (default: all)")
	flags.Uint16Var(&o.HTTPPort, "http-port", 8080, "port for HTTP, which also serves /live")
	flags.Uint16Var(&o.UDPPort, "udp-port", 8080, "port for UDP")
	flags.Uint16Var(&o.HealthPort, "health-port", 0, "separate port for /live, /ready and /metrics (0: off)")
	flags.StringVar(&o.LogLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}
