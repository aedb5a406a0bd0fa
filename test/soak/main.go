// Command soak turns servers over while regions flap, and fails if Billet's processes grow. Run it with `make soak`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/billet-project/billet/internal/sandbox"
)

const (
	serversPerRegion = 60
	// samples is how often the processes are read, whatever the run's length.
	samples = 90
)

func main() {
	log.SetFlags(log.Ltime)
	klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // the stand-in nodes would tell of every Pod that goes mid-write
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	billet := flag.String("billet", "bin/billet", "the program to run")
	length := flag.Duration("for", 15*time.Minute, "how long to run")
	rate := flag.Float64("rate", 5, "matches a second")
	flag.Parse()
	if *length < time.Minute || *length > 24*time.Hour || !(*rate >= 1 && *rate <= 100) || flag.NArg() > 0 {
		return errors.New("give -for 1m to 24h, -rate 1 to 100, and nothing else")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	options := sandbox.FederationOptions{Programs: sandbox.Programs{Billet: *billet}, Progress: os.Stderr}
	for name, replicas := range map[string]int{"eu": 2, "us": 1, "asia": 1} {
		options.Regions = append(options.Regions,
			sandbox.RegionOptions{Name: name, Allocators: replicas, Servers: serversPerRegion, Simulated: true})
	}
	federation, err := sandbox.StartFederation(ctx, options)
	if err != nil {
		return err
	}
	defer federation.Close()

	running, finish := context.WithTimeout(ctx, *length)
	defer finish()
	var (
		work              sync.WaitGroup
		played            string
		flaps             int
		playErr, faultErr error
	)
	work.Go(func() { played, playErr = play(running, federation, *rate, *length) })
	work.Go(func() { flaps, faultErr = flap(running, federation) })
	trends, sampleErr := follow(running, federation, *length/samples, *rate)
	finish()
	work.Wait()
	if err := errors.Join(ctx.Err(), faultErr, sampleErr); err != nil {
		return err
	}
	table, growthErr := judge(trends)
	fmt.Printf("\n### Soak\n\n%s\nIn %s: %s, and %d outages.\n", table, *length, played, flaps)
	return errors.Join(playErr, growthErr, awaitTakeBacks(ctx, federation.Region("eu")))
}
