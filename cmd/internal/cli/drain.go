package cli

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/drain"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
)

// drainVerb is drain or undrain.
type drainVerb struct {
	kube     kubeFlags
	contexts []string
	format   display.Format
	dryRun   bool
}

// drainResult is what happened in one context.
type drainResult struct {
	Context string       `json:"context"`
	Edits   []drain.Edit `json:"policies"`
	DryRun  bool         `json:"dryRun,omitempty"`

	cluster       *kubeclient.Cluster
	refusal, fail error
}

func newDrain() *cobra.Command {
	var v drainVerb
	var force, allowJoins bool
	cmd := &cobra.Command{
		Use:   "drain CLUSTER",
		Short: "Send no new matches to a cluster or region; its matches go on",
		Long: "Send no new matches to a cluster or region; its matches go on.\n\n" +
			"It sets the weight of that cluster's policies to 0, and keeps the former weight for undrain.\n" +
			"Each region has its own copy of the policies, so name every context through which requests enter.",
		Example: "  billet drain us\n  billet drain us --context eu --context us --context asia\n  billet drain us --allow-joins",
		RunE: func(cmd *cobra.Command, args []string) error {
			return v.run(cmd, drain.Drain(args[0], force, allowJoins))
		},
	}
	v.register(cmd)
	cmd.Flags().BoolVar(&force, "force", false, "drain it even if no usable cluster remains")
	cmd.Flags().BoolVar(&allowJoins, "allow-joins", false, "let players go on joining its running matches")
	return cmd
}

func newUndrain() *cobra.Command {
	var v drainVerb
	var weight int64
	cmd := &cobra.Command{
		Use:     "undrain CLUSTER",
		Short:   "Give a drained cluster or region its former weight again",
		Example: "  billet undrain us --context eu --context us --context asia\n  billet undrain us --weight 10",
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("weight") && weight <= 0 {
				return usagef("--weight is %d; give 1 or more", weight)
			}
			return v.run(cmd, drain.Undrain(args[0], weight))
		},
	}
	v.register(cmd)
	cmd.Flags().Int64Var(&weight, "weight", 0, "the weight to give it (default: its former one)")
	return cmd
}

func (v *drainVerb) register(cmd *cobra.Command) {
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), v.completeClusters
	v.kube.registerConfig(cmd)
	v.kube.registerNamespace(cmd)
	v.kube.registerAll(cmd)
	registerOutput(cmd, &v.format)
	cmd.Flags().StringSliceVar(&v.contexts, "context", nil, "kubeconfig contexts whose policies to edit (default: the current one)")
	cmd.Flags().BoolVar(&v.dryRun, "dry-run", false, "only show what would change")
	complete(cmd, "context", v.kube.completeContexts)
}

func (v *drainVerb) completeClusters(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cluster, err := v.kube.Open(append(v.contexts, "")[0]); err == nil && len(args) == 0 {
		policies, _ := cluster.Policies(cmd.Context(), v.kube.scope(cluster)) // completion has nowhere to report
		for _, name := range drain.Clusters(policies) {
			names = append(names, display.Text(name))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// run changes nothing if any context refuses. An unreachable context, often the region being drained, does not stop the rest.
func (v *drainVerb) run(cmd *cobra.Command, decide drain.Decider) error {
	if len(v.contexts) == 0 {
		v.contexts = []string{""}
	}
	results := make([]drainResult, len(v.contexts))
	for i, context := range v.contexts {
		cluster, err := v.kube.Open(strings.TrimSpace(context))
		if err != nil {
			return err
		}
		results[i] = drainResult{Context: cluster.Context, DryRun: v.dryRun, cluster: cluster}
	}
	var reading sync.WaitGroup
	for i := range results {
		reading.Go(func() {
			r := &results[i]
			if policies, err := r.cluster.Policies(cmd.Context(), v.kube.scope(r.cluster)); err != nil {
				r.fail = fmt.Errorf("%w; nothing was changed there", err)
			} else {
				r.Edits, r.refusal = decide(policies)
			}
		})
	}
	reading.Wait()
	for _, r := range results {
		if r.refusal != nil {
			return fmt.Errorf("context %s: %w. Nothing was changed", r.Context, r.refusal)
		}
	}
	var failures error
	for i := range results {
		r := &results[i]
		if r.fail == nil && !v.dryRun {
			r.Edits, r.fail = drain.Apply(cmd.Context(), r.cluster, v.kube.scope(r.cluster), decide)
		}
		failures = errors.Join(failures, r.fail)
	}
	return errors.Join(failures, v.format.Print(cmd.OutOrStdout(), results, func(page *display.Page) { describeDrain(page, results) }))
}

func describeDrain(page *display.Page, results []drainResult) {
	for _, r := range results {
		for _, e := range r.Edits {
			change := fmt.Sprintf("weight %d -> %d", e.From, e.To)
			if e.From == e.To {
				change = fmt.Sprintf("weight is already %d", e.To)
			}
			if e.AllowJoins {
				change += ", joins allowed"
			} else if e.To == 0 && e.Changes() && e.From == 0 {
				change += ", joins no longer allowed"
			}
			if r.DryRun && (e.From != e.To || e.To == 0 && e.Changes()) {
				change += " (dry run)"
			}
			page.Linef("context %s: policy %s/%s: %s", r.Context, e.Namespace, e.Policy, change)
		}
	}
	if len(results) == 1 && results[0].fail == nil {
		page.Linef("This steers requests that enter through %s. For other entry regions, add --context for each.", results[0].Context)
	}
}
