package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/rollout"
)

type rolloutStatusVerb struct {
	callFlags
	judge           rollout.Judge
	watch           bool
	interval, limit time.Duration
	read            func(context.Context, rollout.Name) (rollout.Report, error)
}

func newRolloutStatus() *cobra.Command {
	var v rolloutStatusVerb
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show a release in every region, or wait until it is complete",
		Long: "Show a release in every region, or wait until it is complete.\n\n" + rolloutNameHelp + "\n" +
			"It reads one context's FleetRollout or, with --endpoint, asks an allocator.\n\n" +
			"With --watch it exits with 0 once every cluster has completed the release, with 3 as soon as one has rolled it back\n" +
			"or another release replaces it, and with 1 after --timeout. Without, it exits with 3 if the release is rolled back\n" +
			"or, given --release, if that one is not complete.",
		Example: `  billet rollout status
  billet rollout status arena --watch --release 1.4.2 --timeout 2h
  billet rollout status fleet/arena --endpoint eu.example.com --tls-dir billet-trust/matchmakers/lobby -o json`,
		Args: cobra.MaximumNArgs(2),
		RunE: v.run,
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			return v.kube.completeRollouts(cmd, args, v.kube.context)
		},
	}
	v.registerSource(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&v.watch, "watch", "w", false, "print each change, until the release is complete or has failed")
	flags.StringVar(&v.judge.Release, "release", "", "the release to judge, even if it has yet to arrive (default: the Fleet's present one)")
	flags.DurationVar(&v.limit, "timeout", 0, "how long to watch; it implies --watch (0: for ever)")
	flags.DurationVar(&v.interval, "interval", time.Second, "how often --watch looks")
	cmd.Flag("request-timeout").Usage = "longest wait for one answer from an API server or an allocator"
	return cmd
}

func (v *rolloutStatusVerb) run(cmd *cobra.Command, args []string) error {
	switch {
	case v.interval < 100*time.Millisecond:
		return usagef("--interval is %s; use 100ms or more", v.interval)
	case v.limit < 0:
		return usagef("--timeout is %s; give a positive time, such as 2h, or 0 to watch for ever", v.limit)
	case v.kube.Timeout <= 0:
		return usagef("--request-timeout is %s; give a positive time, such as 15s", v.kube.Timeout)
	}
	name, asked, err := rolloutArguments(cmd, args, v.judge.Release)
	if err != nil {
		return err
	}
	v.judge.Release, v.timeout = asked, v.kube.Timeout
	if err := v.connect(cmd); err != nil {
		return err
	}
	report, err := v.read(cmd.Context(), name)
	if err != nil {
		return err
	}
	report.Verdict = v.judge.Observe(report)
	// kubectl watches unasked, so its users write only --timeout. To exit at once would pass their pipelines.
	if v.watch || cmd.Flags().Changed("timeout") && !cmd.Flags().Changed("watch") {
		if asked == "" && !report.SeesFleet() {
			warn(cmd, "The Fleet itself was not read, so a template applied just now may be missed. Name its release with --release.")
		}
		return v.follow(cmd, report)
	}
	if err := v.format.Print(cmd.OutOrStdout(), report, report.Describe); err != nil {
		return err
	}
	if report.Outcome == rollout.Complete || report.Outcome == rollout.Pending && asked == "" {
		return nil
	}
	return errUnwell
}

func (v *rolloutStatusVerb) connect(cmd *cobra.Command) error {
	if v.asksEndpoint(cmd) {
		namespace, err := v.check()
		v.read = func(ctx context.Context, name rollout.Name) (rollout.Report, error) {
			endpoint, reply, err := v.askStatus(ctx, namespace)
			if err != nil {
				return rollout.Report{}, err
			}
			return rollout.FromAllocator(endpoint, namespace, name, reply)
		}
		return err
	}
	cluster, err := v.kube.Open(v.kube.context)
	v.read = func(ctx context.Context, name rollout.Name) (rollout.Report, error) {
		return rollout.Read(ctx, cluster, name)
	}
	return err
}

// follow prints each change until the verdict is final. It outlasts an outage of its source.
func (v *rolloutStatusVerb) follow(cmd *cobra.Command, report rollout.Report) error {
	ctx := cmd.Context()
	if v.limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, v.limit)
		defer cancel()
	}
	if err := v.show(cmd, report, report.Describe); err != nil {
		return err
	}
	for lost := false; report.Outcome == rollout.Pending; {
		select {
		case <-ctx.Done():
			if cmd.Context().Err() != nil {
				return fmt.Errorf("interrupted before the release was complete. %s", report.Message)
			}
			return fmt.Errorf("timed out after %s, and the release goes on. %s", v.limit, report.Message)
		case <-time.After(v.interval):
		}
		next, err := v.read(ctx, rollout.OfFleet(report.Fleet))
		// An allocator that has just started may not know of the FleetRollout yet. An API server does.
		if errors.Is(err, rollout.ErrNotFound) && !v.asksEndpoint(cmd) {
			return fmt.Errorf("the FleetRollout of Fleet %s was deleted before the release was complete", report.Fleet)
		}
		if err != nil {
			if !lost && ctx.Err() == nil {
				warn(cmd, "Lost %s, and trying again: %s", report.Source, firstLine(err.Error()))
			}
			lost = true
			continue
		}
		if lost {
			warn(cmd, "Reached %s again.", next.Source)
		}
		next.Verdict = v.judge.Observe(next)
		if err := v.showChanges(cmd, next, report); err != nil {
			return err
		}
		report, lost = next, false
	}
	if report.Outcome != rollout.Complete {
		return errUnwell
	}
	return nil
}

func (v *rolloutStatusVerb) showChanges(cmd *cobra.Command, report, before rollout.Report) error {
	changes := report.Changes(before)
	if len(changes) == 0 {
		return nil
	}
	return v.show(cmd, report, func(page *display.Page) {
		for _, change := range changes {
			page.Linef("%s %s", time.Now().Format(time.TimeOnly), change)
		}
	})
}

func (v *rolloutStatusVerb) show(cmd *cobra.Command, report rollout.Report, describe func(*display.Page)) error {
	if v.format == display.YAML {
		say(cmd, "---")
	}
	return v.format.Print(cmd.OutOrStdout(), report, describe)
}

// warn prints one line where it does not disturb a script.
func warn(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), display.Text(fmt.Sprintf(format, args...)))
}
