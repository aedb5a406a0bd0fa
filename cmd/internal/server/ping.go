package server

import (
	"context"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/billet-project/billet/cmd/internal/ping"
	"github.com/billet-project/billet/internal/telemetry"
)

// PingOptions configure RunPing.
type PingOptions struct {
	Ping ping.Options
	// Address is where all three ports listen. A HealthPort of 0 is off.
	Address                       string
	HTTPPort, UDPPort, HealthPort uint16
	LogLevel                      string
}

// RunPing answers players' pings until ctx ends.
func RunPing(ctx context.Context, o PingOptions) error {
	log, err := setUpTelemetry("billet-ping", o.LogLevel, os.Stderr)
	if err != nil {
		return err
	}
	o.Ping.HTTPAddr, o.Ping.UDPAddr = hostPort(o.Address, int(o.HTTPPort)), hostPort(o.Address, int(o.UDPPort))
	server, err := ping.Listen(o.Ping)
	if err != nil {
		return err
	}
	log.Info("answering pings", "http", server.HTTPAddr(), "udp", server.UDPAddr())
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return server.Serve(ctx) })
	tasks.Go(func() error {
		return telemetry.ServeHealth(ctx, o.Address, int(o.HealthPort), func() error { return nil })
	})
	return tasks.Wait()
}
