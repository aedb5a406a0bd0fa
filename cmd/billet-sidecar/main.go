// Command billet-sidecar is the SDK server that runs beside each game.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/billet-project/billet/internal/version"
	"github.com/billet-project/billet/sidecar"
)

func main() {
	// One of these runs for every game server, so memory counts for more than parallelism.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := run(ctx, os.Args[1:]); err != nil && !errors.Is(err, pflag.ErrHelp) && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "billet-sidecar:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	settings, err := parseSettings(args)
	if err != nil {
		return err
	}
	if settings.version {
		fmt.Println(version.String())
		return nil
	}
	options, err := settings.options()
	if err != nil {
		return err
	}
	calls := newConformance(settings.test)
	if settings.test != "" {
		options.OnCall = calls.record
	}

	select {
	case <-ctx.Done():
		return nil
	case <-time.After(time.Duration(settings.delay) * time.Second):
	}
	if settings.local && settings.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(settings.timeout)*time.Second)
		defer cancel()
	}
	running, err := sidecar.Start(ctx, options)
	if err != nil {
		return err
	}
	return errors.Join(running.Wait(), calls.check(settings.sdkName))
}
