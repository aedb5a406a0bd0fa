package cli

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/request"
	"github.com/billet-project/billet/internal/bench"
)

const (
	maxBenchCount    = 1_000_000
	maxBenchDuration = time.Hour
	// maxBenchInFlight bounds the callers, and the requests that a rate can leave unanswered.
	maxBenchInFlight = 100_000
)

type benchFlags struct {
	callFlags
	request.Flags
	load  bench.Load
	keyed bool
}

func newBench() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Allocate many servers from Billet or Agones, and time it",
		Long: "Allocate many servers from Billet or Agones, and time it.\n\n" +
			"It really allocates, and gives nothing back: each server stays Allocated until its game ends or you delete it.\n" +
			"Use a Fleet made for the purpose. For that reason it needs --endpoint, and --fleet or --selector, on the command line.",
		Example: `  billet bench --endpoint eu.example.com --fleet load-test --count 200
  billet bench --endpoint eu.example.com --fleet load-test --count 3000 --callers 64
  billet bench --endpoint eu.example.com --fleet load-test --count 3000 --rate 500`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("endpoint").Usage, flags.Lookup("endpoint").DefValue = "allocator as host[:port]; several take requests in turn", "[]"
	flags.StringVar(&f.Fleet, "fleet", "", "take servers of this Fleet")
	flags.StringVarP(&f.Selector, "selector", "l", "", "take servers with these labels, such as purpose=load-test")
	flags.BoolVar(&f.Local, "local", false, "ask only the allocator's own cluster, with no policies")
	flags.StringArrayVar(&f.Labels, "label", nil, "NAME=VALUE to put on each server, so that you can find them afterwards")
	flags.BoolVar(&f.keyed, "keys", false, "give each request a key of its own, which Agones ignores")
	flags.IntVar(&f.load.Count, "count", 100, "most requests, and so most servers taken")
	flags.DurationVar(&f.load.Duration, "duration", time.Minute, "start no request after this long")
	flags.IntVar(&f.load.Callers, "callers", 1, "closed loop: this many callers, each waiting for its answer")
	flags.Float64Var(&f.load.Rate, "rate", 0, "open loop: this many requests a second, whatever the answers")
	cmd.MarkFlagsMutuallyExclusive("callers", "rate")
	return cmd
}

func (f *benchFlags) checkLoad(cmd *cobra.Command) error {
	f.load.Timeout = f.timeout
	switch load := f.load; {
	case !cmd.Flag("endpoint").Changed:
		return usagef("this really allocates, so name the allocator with --endpoint; BILLET_ENDPOINT is not read")
	case tidyName(f.Fleet+f.Selector) == "":
		return usagef("this really allocates, so say which servers it may take with --fleet or --selector")
	case load.Count < 1 || load.Count > maxBenchCount:
		return usagef("--count is %d; give 1 to %d", load.Count, maxBenchCount)
	case load.Duration <= 0 || load.Duration > maxBenchDuration:
		return usagef("--duration is %s; give a positive time, up to %s", load.Duration, maxBenchDuration)
	case load.Callers < 1 || load.Callers > maxBenchInFlight:
		return usagef("--callers is %d; give 1 to %d", load.Callers, maxBenchInFlight)
	case cmd.Flag("rate").Changed && (load.Rate <= 0 || math.IsNaN(load.Rate)):
		return usagef("--rate is %v; give a positive number of requests a second", load.Rate)
	case min(load.Rate*load.Timeout.Seconds(), float64(load.Count)) > maxBenchInFlight:
		return usagef("--rate %v with --timeout %s could leave over %d requests unanswered; lower either",
			load.Rate, load.Timeout, maxBenchInFlight)
	}
	return nil
}

func (f *benchFlags) run(cmd *cobra.Command) error {
	if err := f.checkLoad(cmd); err != nil {
		return err
	}
	namespace, err := f.check()
	if err != nil {
		return err
	}
	r, err := f.Build()
	if err != nil {
		return usageError{err}
	}
	// Agones before 1.60 ignores expressions, and would hand out any server.
	if len(r.GetAllocation().GetGameServerSelectors()[0].GetMatchLabels()) == 0 {
		return usagef("--selector could match servers that are not meant for this; include a NAME=VALUE, or pass --fleet")
	}
	r.Allocation.Namespace = namespace

	target := bench.Target{Request: r.GetAllocation(), Keyed: f.keyed}
	for _, endpoint := range f.endpoints {
		conn, err := f.dial(cmd.Context(), endpoint)
		if err != nil {
			return err
		}
		defer conn.Close()
		target.Conns = append(target.Conns, conn)
	}
	connecting, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	if err := target.Connect(connecting); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Allocating up to %s in namespace %s. They stay Allocated.\n",
		display.Count(f.load.Count, "server"), display.Word(namespace))
	summary := summarise(f.load.Run(cmd.Context(), target.Call))
	if err := f.format.Print(cmd.OutOrStdout(), summary, summary.describe); err != nil || len(summary.Failures) == 0 {
		return err
	}
	return errUnwell
}

type benchSummary struct {
	Allocated int             `json:"allocated"`
	Seconds   float64         `json:"seconds"`
	PerSecond float64         `json:"perSecond"`
	P50       float64         `json:"p50Ms"`
	P90       float64         `json:"p90Ms"`
	P99       float64         `json:"p99Ms"`
	Max       float64         `json:"maxMs"`
	Failures  []bench.Failure `json:"failures,omitempty"`
}

func summarise(r bench.Result) benchSummary {
	return benchSummary{
		Allocated: len(r.Latencies), Seconds: r.Elapsed.Seconds(), PerSecond: r.Rate(), Failures: r.Failures,
		P50: r.Latencies.Millis(50), P90: r.Latencies.Millis(90), P99: r.Latencies.Millis(99), Max: r.Latencies.Millis(100),
	}
}

func (s benchSummary) describe(page *display.Page) {
	rows := [][]string{{"Allocated:", fmt.Sprintf("%d in %.2f s, %.1f a second", s.Allocated, s.Seconds, s.PerSecond)}}
	if s.Allocated > 0 {
		rows = append(rows, []string{"Latency:", fmt.Sprintf("p50 %.1f ms, p90 %.1f ms, p99 %.1f ms, max %.1f ms", s.P50, s.P90, s.P99, s.Max)})
	}
	for _, failure := range s.Failures {
		rows = append(rows, []string{"Failed:", fmt.Sprintf("%d with %s, such as: %s", failure.Count, failure.Code, failure.Example)})
	}
	page.Table(rows)
}
