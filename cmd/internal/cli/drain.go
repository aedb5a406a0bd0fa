package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/drain"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/status"
)

// drainVerb is drain or undrain.
type drainVerb struct {
	kube     kubeFlags
	contexts []string
	format   display.Format
	dryRun   bool
	command  drain.Command
}

// drainResult is what happened in one context.
type drainResult struct {
	Context string       `json:"context"`
	Edits   []drain.Edit `json:"policies"`
	DryRun  bool         `json:"dryRun,omitempty"`
	Left    []drain.Left `json:"left,omitempty"`
	// LostFleets are those that no remaining cluster is known to have.
	LostFleets []drain.LostFleet `json:"lostFleets,omitempty"`
	// Unchecked says why other namespaces could not be searched for what was left.
	Unchecked string `json:"unchecked,omitempty"`
	// Cover has the commands that would change what was left, and Undo those that reverse a drain.
	Cover []string `json:"cover,omitempty"`
	Undo  []string `json:"undo,omitempty"`

	cluster *kubeclient.Cluster
	command drain.Command
	// policies are those in the command's namespace, before it.
	policies      []*multiclusterv1.GameServerAllocationPolicy
	cover, undo   []drain.Command
	refusal, fail error
}

func newDrain() *cobra.Command {
	var v drainVerb
	cmd := &cobra.Command{
		Use:   "drain CLUSTER",
		Short: "Send no new matches to a cluster or region; its matches go on",
		Long: "Send no new matches to a cluster or region; its matches go on.\n\n" +
			"It sets the weight of that cluster's policies to 0, and keeps the former weight for undrain.\n" +
			"Each region has its own copy of the policies, so name every context through which requests enter.\n" +
			"It lists what it left live in other namespaces or in the same region, and prints the command that undoes it.",
		Example: `  billet drain us
  billet drain us --region -A --context eu --context us --context asia
  billet drain us --allow-joins`,
		RunE: v.run,
	}
	v.register(cmd)
	cmd.Flags().BoolVar(&v.command.Force, "force", false, "drain it even if no usable cluster remains")
	cmd.Flags().BoolVar(&v.command.AllowJoins, "allow-joins", false, "let players go on joining its running matches")
	return cmd
}

func newUndrain() *cobra.Command {
	v := drainVerb{command: drain.Command{Undrain: true}}
	cmd := &cobra.Command{
		Use:     "undrain CLUSTER",
		Short:   "Give a drained cluster or region its former weight again",
		Example: "  billet undrain us --context eu --context us --context asia\n  billet undrain us --weight 10",
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("weight") && v.command.Weight <= 0 {
				return usagef("--weight is %d; give 1 or more", v.command.Weight)
			}
			return v.run(cmd, args)
		},
	}
	v.register(cmd)
	cmd.Flags().Int64Var(&v.command.Weight, "weight", 0, "the weight to give it (default: its former one)")
	return cmd
}

func (v *drainVerb) register(cmd *cobra.Command) {
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(1), v.completeClusters
	v.kube.registerConfig(cmd)
	v.kube.registerNamespace(cmd)
	v.kube.registerAll(cmd)
	registerOutput(cmd, &v.format)
	cmd.Flags().StringSliceVar(&v.contexts, "context", nil, "kubeconfig contexts whose policies to edit (default: the current one)")
	cmd.Flags().BoolVar(&v.command.Region, "region", false, "the name is a region's: take every cluster in it, though one has that name too")
	cmd.Flags().StringSliceVar(&v.command.Policies, "policy", nil, "of its policies, take only those with these names")
	cmd.Flags().BoolVar(&v.dryRun, "dry-run", false, "only show what would change")
	complete(cmd, "context", v.kube.completeContexts)
}

func (v *drainVerb) completeClusters(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cluster, err := v.kube.Open(append(v.contexts, "")[0]); err == nil && len(args) == 0 {
		policies, _ := cluster.Policies(cmd.Context(), v.kube.scope(cluster)) // completion has nowhere to report
		for _, name := range status.Clusters(status.FromPolicies(policies)) {
			names = append(names, display.Text(name))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// run changes nothing if any context refuses. An unreachable context, often the region being drained, does not stop the rest.
func (v *drainVerb) run(cmd *cobra.Command, args []string) error {
	v.command.Name, v.command.Policies = strings.TrimSpace(args[0]), tidyList(v.command.Policies)
	if cmd.Flags().Changed("policy") && len(v.command.Policies) == 0 {
		return usagef("--policy is empty; name a policy, or leave the flag out")
	}
	if len(v.contexts) == 0 {
		v.contexts = []string{""}
	}
	results := make([]drainResult, len(v.contexts))
	for i, context := range v.contexts {
		cluster, err := v.kube.Open(strings.TrimSpace(context))
		if err != nil {
			return err
		}
		results[i] = drainResult{Context: cluster.Context, DryRun: v.dryRun, cluster: cluster, command: v.command}
		results[i].command.Namespace = v.kube.scope(cluster)
	}
	inEach(results, func(r *drainResult) { r.decide(cmd.Context()) })
	for _, r := range results {
		if r.refusal != nil {
			return fmt.Errorf("context %s: %w. Nothing was changed", r.Context, r.refusal)
		}
	}
	var failures error
	for i := range results {
		r := &results[i]
		if r.fail == nil && !v.dryRun {
			r.Edits, r.fail = r.command.Apply(cmd.Context(), r.cluster)
		}
		failures = errors.Join(failures, r.fail)
	}
	inEach(results, func(r *drainResult) { r.review(cmd.Context(), v.kube.contextFlags(r.Context)) })
	return errors.Join(failures, v.format.Print(cmd.OutOrStdout(), results, func(page *display.Page) { v.describe(page, results) }))
}

func inEach(results []drainResult, do func(*drainResult)) {
	var all sync.WaitGroup
	for i := range results {
		all.Go(func() { do(&results[i]) })
	}
	all.Wait()
}

func (r *drainResult) decide(ctx context.Context) {
	var err error
	if r.policies, err = r.cluster.Policies(ctx, r.command.Namespace); err != nil {
		r.fail = fmt.Errorf("%w; nothing was changed there", err)
		return
	}
	r.Edits, r.refusal = r.command.Decide(r.policies)
}

// review finds what was left, and how to undo the rest. It comes after the edits, so that a slow list cannot delay them.
func (r *drainResult) review(ctx context.Context, flags string) {
	if len(r.Edits) == 0 {
		return
	}
	all, err := r.cluster.Policies(ctx, "")
	if err != nil {
		if all = r.policies; r.command.Namespace != "" {
			r.Unchecked = err.Error()
		}
	}
	r.LostFleets = drain.LostFleets(r.policies, r.Edits)
	r.Left, r.cover = r.command.Leaves(all, r.Edits)
	if !r.command.Undrain && !r.DryRun {
		r.undo = r.command.Undo(r.Edits, r.fail == nil)
	}
	for _, command := range r.cover {
		r.Cover = append(r.Cover, command.Line(flags))
	}
	for _, command := range r.undo {
		r.Undo = append(r.Undo, command.Line(flags))
	}
}
