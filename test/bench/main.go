// Command bench measures Billet's real processes beside the floors that they cannot beat, and prints
// Markdown. Run it with `make bench`; docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A group is rows that are measured together.
type group struct {
	name    string
	measure func(*lab)
}

var groups = []group{
	{"latency", latency}, {"throughput", throughput}, {"release", againstRelease}, {"replicas", replicas}, {"joins", joins},
	{"schema", schema}, {"memory", largePool}, {"overload", overload}, {"burst", burst},
	{"routing", routing}, {"outages", outages}, {"streams", streams},
	{"entry", entryAlone}, {"scaleout", scaleOut}, {"log", logCost}, {"limits", limits},
	{"choose", choosing}, {"plan", planning}, {"sidecar", sidecar}, {"startup", startup}, {"repairs", repairs},
}

type options struct {
	billet           string
	repeats, servers int
}

func main() {
	log.SetFlags(log.Ltime)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var o options
	var names []string
	for _, g := range groups {
		names = append(names, g.name)
	}
	flag.StringVar(&o.billet, "billet", "bin/billet", "the program to measure")
	flag.IntVar(&o.repeats, "repeats", 3, "how often to measure each figure")
	flag.IntVar(&o.servers, "servers", 3400, "servers in the cluster")
	flag.Usage = func() {
		fmt.Fprintf(flag.CommandLine.Output(), "Usage: make bench ARGS=\"[flags] [groups]\"\nGroups: %s\n", strings.Join(names, " "))
		flag.PrintDefaults()
	}
	flag.Parse()
	if o.repeats < 1 || o.servers < minServers {
		return fmt.Errorf("give -repeats at least 1, and -servers at least %d", minServers)
	}
	for _, name := range flag.Args() {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no group %q; put flags first, then any of: %s", name, strings.Join(names, " "))
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l := &lab{options: o, ctx: ctx, report: newReport()}
	defer l.close()
	began := time.Now()
	var failures []error
	for _, g := range groups {
		if ctx.Err() == nil && (flag.NArg() == 0 || slices.Contains(flag.Args(), g.name)) {
			log.Println("measuring", g.name)
			if err := l.try(g.measure); err != nil {
				log.Printf("%s failed: %v", g.name, err)
				failures = append(failures, fmt.Errorf("%s was not measured in full", g.name))
			}
		}
	}
	fmt.Printf("%s\nMeasured in %s on %d cores (%s/%s, %s), with %d servers. Each figure is the median of %d repeats, then their range.\n",
		l.report, time.Since(began).Round(time.Second), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version(), o.servers, o.repeats)
	return errors.Join(failures...)
}
