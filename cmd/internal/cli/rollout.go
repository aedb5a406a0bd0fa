package cli

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/rollout"
	"github.com/billet-project/billet/internal/spelling"
)

const rolloutNameHelp = "NAME is a Fleet's or its FleetRollout's, also as fleet/NAME or fleetrollout/NAME. With only one, leave it out."

func newRollout() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rollout",
		Short:   "Follow a Fleet's release through every region, and pause, promote or abort it",
		Example: "  billet rollout status arena --watch\n  billet rollout abort arena --context eu --context us",
		// Cobra would answer a mistyped verb with help and status 0, which a pipeline takes for success.
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			var verbs []string
			for _, verb := range cmd.Commands() {
				verbs = append(verbs, verb.Name())
			}
			return usagef("rollout has no verb %s; %s", spelling.Quote(args[0]), spelling.Hint(args[0], verbs))
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newRolloutStatus(),
		newSteer("pause", rolloutv1.Pause, "Keep this release, and any later one, from its next step"),
		newSteer("resume", rolloutv1.Resume, "End a pause"),
		newSteer("promote", rolloutv1.Promote, "End a release's wait for earlier waves, or else its present step"),
		newSteer("abort", rolloutv1.Abort, "Roll back a release that is not complete; its matches go on"),
		newSteer("retry", rolloutv1.Retry, "Begin a release that was rolled back anew"),
	)
	return cmd
}

// steerVerb is one of the verbs that give controllers a command.
type steerVerb struct {
	kube         kubeFlags
	contexts     []string
	format       display.Format
	wish         rollout.Wish
	step         int32
	full, dryRun bool
	timeout      time.Duration
}

func newSteer(verb string, action rolloutv1.Action, short string) *cobra.Command {
	v := steerVerb{wish: rollout.Wish{Action: action}}
	cmd := &cobra.Command{
		Use:   verb + " [NAME]",
		Short: short,
		Long: short + ".\n\n" + rolloutNameHelp + "\n" +
			"Each region decides for itself, so name every context that is meant. If any refuses, none is changed.",
		Example: "  billet rollout " + verb + " arena\n  billet rollout " + verb + " fleet/arena --context eu --context us",
		Args:    cobra.MaximumNArgs(2),
		RunE:    v.run,
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			return v.kube.completeRollouts(cmd, args, append(v.contexts, "")[0])
		},
	}
	v.kube.registerConfig(cmd)
	v.kube.registerNamespace(cmd)
	registerOutput(cmd, &v.format)
	flags := cmd.Flags()
	flags.StringSliceVar(&v.contexts, "context", nil, "kubeconfig contexts to act on (default: the current one)")
	flags.StringVar(&v.wish.Release, "release", "", "refuse unless this is the present release")
	flags.BoolVar(&v.dryRun, "dry-run", false, "only show what would be done")
	flags.DurationVar(&v.timeout, "timeout", 15*time.Second, "longest wait for a controller to act")
	complete(cmd, "context", v.kube.completeContexts)
	if action == rolloutv1.Promote {
		flags.BoolVar(&v.full, "full", false, "skip all the waves and steps that remain, and end a pause")
		flags.Int32Var(&v.step, "step", 0, "end only this step, so that repeating the command ends no other (0: the wait for earlier waves)")
		cmd.MarkFlagsMutuallyExclusive("full", "step")
	}
	return cmd
}

func (v *steerVerb) run(cmd *cobra.Command, args []string) (err error) {
	if v.timeout <= 0 {
		return usagef("--timeout is %s; give a positive time, such as 15s", v.timeout)
	}
	if v.step < 0 {
		return usagef("--step is %d; give 0 or more", v.step)
	}
	if v.wish.Name, v.wish.Release, err = rolloutArguments(cmd, args, v.wish.Release); err != nil {
		return err
	}
	if v.full {
		v.wish.Action = rolloutv1.PromoteFully
	}
	if cmd.Flags().Changed("step") {
		v.wish.Step = &v.step
	}
	clusters, err := v.open(cmd)
	if err != nil {
		return err
	}
	results, err := rollout.Steer(cmd.Context(), clusters, v.wish, v.dryRun, v.timeout)
	if results == nil {
		return err
	}
	return errors.Join(err, v.format.Print(cmd.OutOrStdout(), results, func(page *display.Page) {
		for _, result := range results {
			result.Describe(page)
		}
	}))
}

func (v *steerVerb) open(cmd *cobra.Command) (clusters []*kubeclient.Cluster, _ error) {
	if len(v.contexts) == 0 {
		if cmd.Flags().Changed("context") {
			return nil, usagef("--context is empty; name one, or leave it out for the current one")
		}
		v.contexts = []string{""}
	}
	for _, context := range v.contexts {
		cluster, err := v.kube.Open(strings.TrimSpace(context))
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(clusters, func(c *kubeclient.Cluster) bool { return c.Context == cluster.Context }) {
			clusters = append(clusters, cluster)
		}
	}
	return clusters, nil
}

// rolloutArguments also takes kubectl's "fleet NAME". It refuses an empty --release, which an unset variable in a pipeline gives.
func rolloutArguments(cmd *cobra.Command, args []string, release string) (name rollout.Name, _ string, err error) {
	if release = strings.TrimSpace(release); release == "" && cmd.Flags().Changed("release") {
		return name, "", usagef("--release is empty; give a release's name, or leave it out")
	}
	if len(args) > 0 {
		if name, err = rollout.ParseName(strings.Join(args, "/")); err != nil {
			return name, "", usageError{err}
		}
	}
	return name, release, nil
}

func (f *kubeFlags) completeRollouts(cmd *cobra.Command, args []string, context string) (names []string, _ cobra.ShellCompDirective) {
	if cluster, err := f.Open(context); err == nil && len(args) == 0 {
		rollouts, _ := cluster.Rollouts(cmd.Context(), cluster.Namespace) // completion has nowhere to report
		for _, r := range rollouts {
			names = append(names, display.Text(r.Spec.FleetName))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
