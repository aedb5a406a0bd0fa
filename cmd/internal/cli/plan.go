package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/plan"
)

type planVerb struct {
	kube     kubeFlags
	input    plan.Input
	format   display.Format
	selector string
	diff     bool
}

func newPlan() *cobra.Command {
	var v planVerb
	cmd := &cobra.Command{
		Use:   "plan -f PATH",
		Short: "Check policies and FleetRollouts, and show where traffic goes, also when a cluster fails",
		Long: "Check files of policies and FleetRollouts. Show where traffic goes, also when a cluster fails, and the order of releases.\n\n" +
			"It needs no cluster, and changes nothing. It exits with 1 for a mistake in a file, and 3 if no cluster would get traffic.",
		Example: "  billet plan -f policies/\n  billet plan -f policies/ --context eu\n  helm template . | billet plan -f - -o json",
		RunE:    v.run,
	}
	v.kube.register(cmd)
	registerOutput(cmd, &v.format)
	flags := cmd.Flags()
	flags.StringSliceVarP(&v.input.Paths, "filename", "f", nil, "files or directories of YAML or JSON (- reads standard input)")
	flags.BoolVarP(&v.input.Recursive, "recursive", "R", false, "also read subdirectories")
	flags.StringVar(&v.selector, "policy-selector", "", "plan for requests that use only the policies with these labels")
	flags.BoolVar(&v.diff, "diff", false, "compare with the cluster's policies; --context and --kubeconfig imply it")
	flags.StringVar(&v.input.ClusterName, "cluster-name", "",
		"the cluster that the files are for, which alone needs no endpoints and no policy (default: the compared cluster's own name)")
	v.kube.registerSystem(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	return cmd
}

func (v *planVerb) run(cmd *cobra.Command, more []string) error {
	selector, err := labels.Parse(v.selector)
	if err != nil {
		return usagef("--policy-selector: %w", err)
	}
	// A shell turns -f *.yaml into one flag and many arguments.
	v.input.Paths, v.input.Stdin = append(v.input.Paths, more...), cmd.InOrStdin()
	v.input.Namespace, v.input.Strict = "default", v.kube.Namespace != ""
	var cluster *kubeclient.Cluster
	if v.diff || v.kube.named() {
		if cluster, err = v.kube.Open(v.kube.context); err == nil {
			v.input.Namespace = cluster.Namespace
		}
	} else if v.input.Strict {
		v.input.Namespace, err = v.kube.NamespaceOf("")
	}
	if err != nil {
		return err
	}
	if v.input.ClusterName = strings.TrimSpace(v.input.ClusterName); v.input.ClusterName == "" && cluster != nil {
		components, _ := cluster.Components(cmd.Context(), v.kube.system) // it needs more permissions than comparing does
		for _, allocator := range components.Running(kubeclient.Allocator) {
			v.input.ClusterName = strings.TrimSpace(allocator.Flag("cluster-name"))
		}
	}
	if cluster != nil {
		v.input.Live = func(namespace string) []*multiclusterv1.GameServerAllocationPolicy {
			policies, _ := cluster.Policies(cmd.Context(), namespace) // with none, the plan warns that the waves were not checked
			return policies
		}
	}
	files, err := plan.Read(v.input)
	if err != nil {
		return err
	}
	report := files.Report(selector)
	if cluster != nil {
		report.Compared = cluster.Context
		for i := range report.Namespaces {
			today, err := cluster.Policies(cmd.Context(), report.Namespaces[i].Namespace)
			if err != nil {
				return err
			}
			report.Namespaces[i].Compare(files, today, selector)
		}
	}
	if err := v.format.Print(cmd.OutOrStdout(), report, report.Describe); err != nil || !report.Stranded() {
		return err
	}
	return errUnwell
}
