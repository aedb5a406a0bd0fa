package cli

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/cli/status"
)

// someContext stands in a suggested command for a context that an endpoint cannot tell.
const someContext = " --context YOUR-CONTEXT"

type statusVerb struct {
	callFlags
	watch    bool
	interval time.Duration
	fleet    string
	// read fetches a report, and flags are those for the commands that it suggests.
	read  func(context.Context) (status.Report, error)
	flags string
}

func newStatus() *cobra.Command {
	var v statusVerb
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show which region is unwell, why, and what to do",
		Long: "Show which region is unwell, why, and what to do.\n\n" +
			"It reads the policies' status through the Kubernetes API or, with --endpoint, asks an allocator.\n" +
			"It exits with 3 if a region is unwell or nothing is known of it, or if a sold-out Fleet has refused a request\n" +
			"in the last minute. With --endpoint, it also does if most of the last minute's requests went unserved.",
		Example: `  billet status
  billet status --context us --watch
  billet status --fleet arena
  billet status --endpoint eu.example.com --tls-dir billet-trust/matchmakers/lobby -o json`,
		Args: cobra.NoArgs,
		RunE: v.run,
	}
	v.register(cmd)
	v.kube.registerAll(cmd)
	v.kube.registerSystem(cmd)
	cmd.MarkFlagsMutuallyExclusive("endpoint", "all-namespaces")
	cmd.Flags().StringVar(&v.fleet, "fleet", "", "show this Fleet's Ready servers and running matches; exit with 3 if it is sold out")
	cmd.Flags().BoolVarP(&v.watch, "watch", "w", false, "print it again whenever it changes")
	cmd.Flags().DurationVar(&v.interval, "interval", 2*time.Second, "how often --watch looks")
	return cmd
}

func (v *statusVerb) run(cmd *cobra.Command, _ []string) error {
	if v.interval < 100*time.Millisecond {
		return usagef("--interval is %s; use 100ms or more", v.interval)
	}
	if v.fleet = strings.ToLower(strings.TrimSpace(v.fleet)); v.fleet == "" && cmd.Flags().Changed("fleet") {
		return usagef("--fleet is empty; name a Fleet, or leave the flag out")
	}
	if err := v.connect(cmd); err != nil {
		return err
	}
	report, err := v.read(cmd.Context())
	if err != nil {
		return err
	}
	if v.fleet != "" {
		if err := report.CheckFleet(v.fleet); err != nil {
			return err
		}
	}
	if v.watch {
		return v.follow(cmd, report)
	}
	if _, err := cmd.OutOrStdout().Write(v.render(report)); err != nil || v.view(report).OK() {
		return err
	}
	return errUnwell
}

func (v *statusVerb) connect(cmd *cobra.Command) error {
	if v.asksEndpoint(cmd) {
		namespace, err := v.check()
		v.read = func(ctx context.Context) (status.Report, error) {
			endpoint, reply, err := v.askStatus(ctx, namespace)
			report := status.FromAllocator(endpoint, namespace, reply)
			if report.Again = givenFlags(cmd, "tls-dir", "server-name"); cmd.Flags().Changed("endpoint") {
				report.Again = " --endpoint " + display.Word(strings.Join(v.endpoints, ",")) + report.Again
			}
			if err == nil {
				v.matchContexts(ctx, &report)
			}
			return report, err
		}
		v.flags = someContext
		return err
	}
	cluster, err := v.kube.Open(v.kube.context)
	if err == nil {
		v.flags = cluster.Flags
		v.read = func(ctx context.Context) (status.Report, error) { return v.readCluster(ctx, cluster) }
	}
	return err
}

// matchContexts completes an allocator's report from the kubeconfig, if the current context is named after one of its clusters.
func (v *statusVerb) matchContexts(ctx context.Context, report *status.Report) {
	current, err := v.kube.Open(v.kube.context)
	if err != nil {
		return // an endpoint needs no kubeconfig
	}
	report.EveryContext = v.kube.everyContext(current.Context, report.Rows)
	if current.Context != report.Cluster && !slices.Contains(status.Clusters(report.Rows), current.Context) {
		return
	}
	if slices.Contains(v.kube.Contexts(), report.Cluster) {
		v.flags = v.kube.contextFlags(report.Cluster)
	}
	if len(report.Rows) == 0 {
		if err := current.CheckNamespace(ctx, report.Namespace); err != nil {
			report.NoNamespace = err.Error()
		}
	}
}

func (v *statusVerb) readCluster(ctx context.Context, cluster *kubeclient.Cluster) (status.Report, error) {
	report := status.Report{Source: "context " + cluster.Context, Again: cluster.Flags, Namespace: v.kube.scope(cluster)}
	policies, err := cluster.Policies(ctx, v.kube.scope(cluster))
	if err != nil {
		return report, fmt.Errorf("%w\nIf that region is down, ask another: billet status --context NAME, or --endpoint HOST", err)
	}
	// The next two reads need more permissions than reading policies does, so their errors are ignored.
	if len(policies) == 0 && v.kube.Namespace == "" {
		policies, _ = cluster.Policies(ctx, "")
	}
	components, _ := cluster.Components(ctx, v.kube.system)
	if allocators := components.Running(kubeclient.Allocator); len(allocators) > 0 && !allocators.AnyReady() {
		report.Stale = "this cluster's allocator writes it, and has no ready replica; requests that enter here fail"
	}
	report.Rows, report.SoldOut = status.FromPolicies(policies), status.SoldOutIn(policies)
	report.EveryContext = v.kube.everyContext(cluster.Context, report.Rows)
	v.lookFurther(ctx, cluster, &report)
	return report, nil
}

// lookFurther reads what only some reports need. An account may be refused any of it.
func (v *statusVerb) lookFurther(ctx context.Context, cluster *kubeclient.Cluster, report *status.Report) {
	if len(report.Rows) == 0 && report.Namespace != "" {
		if err := cluster.CheckNamespace(ctx, report.Namespace); err != nil {
			report.NoNamespace = err.Error()
		}
	}
	if slices.ContainsFunc(report.Rows, func(row status.Row) bool { return row.Health == status.Drained }) {
		if all, err := cluster.Policies(ctx, ""); err == nil {
			report.FindSenders(status.FromPolicies(all))
		} else {
			report.Unseen = "their policies could not be listed"
			report.FindSenders(report.Rows)
		}
	}
	report.Starting = map[[2]string]int{}
	for _, out := range report.SoldOut {
		var fleet agonesv1.Fleet
		if out.Fleet == v.fleet && cluster.Get(ctx, client.ObjectKey{Namespace: out.Namespace, Name: out.Fleet}, &fleet) == nil {
			s := fleet.Status
			report.Starting[[2]string{out.Namespace, out.Fleet}] = int(s.Replicas - s.ReadyReplicas - s.ReservedReplicas - s.AllocatedReplicas)
		}
	}
}

// statusView is a whole report, or one Fleet's part of it.
type statusView interface {
	OK() bool
	Describe(page *display.Page, flags string, now time.Time)
}

func (v *statusVerb) view(report status.Report) statusView {
	if v.fleet == "" {
		return report
	}
	report.Requests = nil // they are not counted by Fleet
	return report.ForFleet(v.fleet)
}

func (v *statusVerb) render(report status.Report) []byte {
	var text bytes.Buffer
	view := v.view(report)
	_ = v.format.Print(&text, view, func(page *display.Page) { view.Describe(page, v.flags, time.Now()) }) // a Report always encodes
	if v.format == "" && bytes.Contains(text.Bytes(), []byte(someContext)) {
		text.WriteString("\nReplace YOUR-CONTEXT with the kubeconfig context of the cluster behind this endpoint. " +
			"`kubectl config get-contexts` lists them.\n")
	}
	return text.Bytes()
}

// follow prints each change until interrupted. It outlasts an outage of its source, since that is when people watch.
func (v *statusVerb) follow(cmd *cobra.Command, report status.Report) error {
	var shown []byte
	for {
		if steady := v.render(report.Steady()); !bytes.Equal(steady, shown) {
			shown = steady
			heading := map[display.Format]string{"": "--- " + time.Now().Format(time.TimeOnly) + "\n", display.YAML: "---\n"}[v.format]
			if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s%s", heading, v.render(report)); err != nil {
				return err
			}
		}
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(v.interval):
		}
		if next, err := v.read(cmd.Context()); err == nil {
			report = next
		} else if cmd.Context().Err() == nil {
			report.Stale = "it can no longer be read: " + firstLine(err.Error())
		}
	}
}

// givenFlags repeats those of the flags that the command line has, each after a space.
func givenFlags(cmd *cobra.Command, names ...string) (flags string) {
	for _, name := range names {
		if cmd.Flags().Changed(name) {
			flags += " --" + name + " " + display.Word(cmd.Flags().Lookup(name).Value.String())
		}
	}
	return flags
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
