package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/simulate"
)

type simulateVerb struct {
	files     []string
	matches   simulate.TraceFile
	startTime time.Duration
	scale     int
	plot      string
	format    display.Format
}

func newSimulate() *cobra.Command {
	var v simulateVerb
	cmd := &cobra.Command{
		Use:   "simulate -f FILE",
		Short: "Replay matches against autoscalers, and show their misses and idle cost",
		Long: "Replay matches against FleetAutoscalers, with the controller's own sizing code, and show their misses and idle cost.\n\n" +
			"It needs no cluster. The matches are CSV with the columns start, seconds and, if you like, region.\n" +
			"A match that finds no Ready server is missed and dropped. A server ends with its match. Spare means Ready or starting.",
		Example: "  billet simulate -f autoscaler.yaml\n" +
			"  billet simulate -f buffer.yaml -f demand.yaml --matches matches.csv --region europe --plot compare.svg\n" +
			"  kubectl get fas -o yaml | billet simulate -f - --matches matches.csv --scale 20 --start-time 3m -o json",
		RunE: v.run,
	}
	registerOutput(cmd, &v.format)
	flags := cmd.Flags()
	flags.StringSliceVarP(&v.files, "filename", "f", nil, "YAML or JSON files of FleetAutoscalers (- reads standard input)")
	flags.StringVar(&v.matches.Path, "matches", "", "CSV file of matches, or - (default: a built-in week with a daily curve and a launch)")
	flags.StringArrayVar(&v.matches.Regions, "region", nil, "replay this region's matches; repeat it to add regions together")
	flags.Var(&v.matches.DateOrder, "date-order", "how to read 11/12/2025, if no other date in the file shows it")
	flags.DurationVar(&v.startTime, "start-time", time.Minute, "how long a server takes from its creation to Ready")
	flags.IntVar(&v.scale, "scale", 1, "a game this many times as large: each match is repeated, and moved by up to half an hour")
	flags.StringVar(&v.plot, "plot", "", "write demand, servers and misses to this SVG file")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("filename"), cmd.MarkFlagFilename("plot", "svg")))
	return cmd
}

func (v *simulateVerb) run(cmd *cobra.Command, more []string) error {
	// A shell turns -f *.yaml into one flag and many arguments.
	v.files, v.matches.Stdin = append(v.files, more...), cmd.InOrStdin()
	if err := v.checkFlags(cmd); err != nil {
		return err
	}
	// Nothing can interrupt a read of standard input, so Ctrl-C leaves the work behind.
	var report *simulate.Report
	done := make(chan error, 1)
	go func() {
		var err error
		report, err = v.simulate(cmd.Context())
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil {
			return v.print(cmd, report)
		} else if cmd.Context().Err() == nil {
			return err
		}
	case <-cmd.Context().Done():
	}
	return errors.New("interrupted")
}

func (v *simulateVerb) checkFlags(cmd *cobra.Command) error {
	switch given, extension := cmd.Flags().Changed, strings.ToLower(filepath.Ext(v.plot)); {
	case v.startTime <= 0 || v.startTime > time.Hour:
		return usagef("--start-time must be more than 0s and at most 1h")
	case v.scale < 1:
		return usagef("--scale must be 1 or more")
	case given("matches") && v.matches.Path == "":
		return usagef("--matches is empty; name a file, or leave it out for the built-in week")
	case !given("matches") && (given("region") || given("date-order")):
		return usagef("--region and --date-order are about a file; name it with --matches")
	case v.matches.Path == "-" && slices.Contains(v.files, "-"):
		return usagef("-f and --matches cannot both read standard input; name a file for one")
	case given("plot") && extension != ".svg": // which also keeps a slip from writing over the matches
		return usagef("--plot writes SVG; give it a name that ends in .svg")
	}
	if i := slices.IndexFunc(v.files, func(path string) bool { return strings.EqualFold(filepath.Ext(path), ".csv") }); i >= 0 {
		return usagef("%s is given as an autoscaler; pass it with --matches", v.files[i])
	}
	return nil
}

func (v *simulateVerb) simulate(ctx context.Context) (*simulate.Report, error) {
	autoscalers, err := simulate.ReadAutoscalers(v.files, v.matches.Stdin)
	if err != nil {
		return nil, err
	}
	var trace simulate.Trace
	if v.matches.Path == "" {
		trace, err = simulate.BuiltIn(v.scale)
	} else if trace, err = v.matches.Read(); err == nil {
		trace, err = trace.Scaled(v.scale)
	}
	if err != nil {
		return nil, err
	}
	return simulate.Run(ctx, autoscalers, trace, v.startTime)
}

func (v *simulateVerb) print(cmd *cobra.Command, report *simulate.Report) error {
	if v.format != "" {
		var warnings display.Page
		report.DescribeWarnings(&warnings)
		_ = warnings.Print(cmd.ErrOrStderr()) // the results matter more
	}
	if err := v.format.Print(cmd.OutOrStdout(), report.Results(), report.Describe); err != nil || v.plot == "" {
		return err
	}
	if err := os.WriteFile(v.plot, report.Plot(), 0o644); err != nil {
		return fmt.Errorf("--plot: %w", err)
	}
	return nil
}
