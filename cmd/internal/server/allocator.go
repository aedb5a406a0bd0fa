package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/logging"
)

// AllocatorOptions configure RunAllocator.
type AllocatorOptions struct {
	Process ProcessOptions
	Trust   TrustOptions
	// RunAllocator adds the listeners, certificates, logger and API server to these two.
	Federation federation.Options
	Gateway    gateway.Options

	// BindAddress is for every port but the console's, which is on loopback. A port below 1 is off.
	BindAddress                                     string
	GRPCPort, HTTPPort, AggregatedPort, ConsolePort int
	// ShutdownDelay is how long the allocator goes on serving, with readiness failing, after it is told to stop.
	ShutdownDelay time.Duration
	// LogAllocations writes a line for each allocation, at the level info.
	LogAllocations bool
	// Ignored maps each flag that was given and does nothing to the reason, for the log.
	Ignored map[string]string
}

// RunAllocator serves until signalled ends, and then stops in this order: readiness fails, ShutdownDelay passes,
// the federation drains, the gateway answers its last call, and only then does everything else end.
func RunAllocator(signalled context.Context, o AllocatorOptions) error {
	// Every line goes through the queue, since a request that logs a warning must not wait either.
	queue := logging.NewQueue(os.Stderr)
	defer flushLog(queue)
	p, err := o.Process.start("billet-allocator", queue)
	if err != nil {
		return err
	}
	if err := countDroppedLines(queue); err != nil {
		return err
	}
	if o.LogAllocations && p.log.Enabled(signalled, slog.LevelInfo) {
		o.Gateway.AllocationLog = queue.Bulk()
	}
	for flag, why := range o.Ignored {
		p.log.Info("flag has no effect", "flag", flag, "why", why)
	}
	alive, exit := context.WithCancel(context.WithoutCancel(signalled))
	defer exit()
	keepHeapFloor(alive)
	if err := o.listen(alive); err != nil {
		return err
	}
	trust, err := o.Trust.follow(alive, p, &o.Gateway)
	if err != nil {
		return err
	}
	o.Federation.Config, o.Federation.Namespace, o.Federation.Logger = p.config, p.namespace, p.log
	o.Federation.Identity = o.Gateway.Identity
	backEnd, err := federation.New(o.Federation)
	if err != nil {
		return err
	}
	o.Gateway.Logger, o.Gateway.Ready = p.log, backEnd.Ready
	frontEnd, err := gateway.New(backEnd.Allocator(), backEnd.Peer(), o.Gateway)
	if err != nil {
		return err
	}

	tasks, alive := errgroup.WithContext(alive)
	stopping, stop := context.WithCancel(alive)
	defer stop()
	defer context.AfterFunc(signalled, stop)()
	tasks.Go(func() error { return o.Process.serveHealth(alive, func() error { return trust.ready(frontEnd.Ready) }) })
	tasks.Go(func() error {
		defer exit()
		if !trust.wait(stopping) {
			return nil
		}
		if callers := o.Gateway.ClientCAs; callers != nil && len(callers.Current().Roots) == 0 {
			p.log.Warn("no client CA is loaded, so every caller is refused until one is added")
		}
		serving, stopServing := context.WithCancel(alive)
		defer stopServing()
		tasks.Go(func() error { return backEnd.Run(alive) })
		context.AfterFunc(stopping, func() {
			p.log.Info("stopping", "servingFor", o.ShutdownDelay.String())
			frontEnd.Drain()
			select {
			case <-time.After(o.ShutdownDelay):
			case <-alive.Done():
			}
			backEnd.Drain()
			stopServing()
		})
		return frontEnd.Run(serving)
	})
	return tasks.Wait()
}

// listen opens the gateway's ports, so that a clash is reported before any slow work. They close when ctx ends.
func (o *AllocatorOptions) listen(ctx context.Context) (err error) {
	listeners := map[int]net.Listener{}
	open := func(flag, host string, port int) net.Listener {
		if port > 0 && err == nil && listeners[port] == nil {
			listener, cause := net.Listen("tcp", hostPort(host, port))
			if cause != nil {
				err = fmt.Errorf("%s: %w; choose another port", flag, cause)
				return nil
			}
			context.AfterFunc(ctx, func() { _ = listener.Close() })
			listeners[port] = listener
		}
		return listeners[port]
	}
	o.Gateway.GRPC = open("--grpc-port", o.BindAddress, o.GRPCPort)
	o.Gateway.REST = open("--http-port", o.BindAddress, o.HTTPPort)
	if listener := open("--aggregated-api-port", o.BindAddress, o.AggregatedPort); listener != nil {
		o.Gateway.Aggregated = &gateway.Aggregated{Listener: listener}
	}
	if listener := open("--console-port", "127.0.0.1", o.ConsolePort); listener != nil {
		o.Gateway.Console = &gateway.Console{Listener: listener, Namespaces: o.Federation.Namespaces}
		if o.Federation.NamespaceSelector != "" { // no fixed list would have the labelled ones
			o.Gateway.Console.Namespaces = nil
		}
	}
	return err
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
