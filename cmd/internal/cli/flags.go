package cli

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-project/billet/cmd/internal/cli/display"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/cmd/internal/server"
)

// registerProcess adds the flags that the allocator and the controller share.
func registerProcess(flags *pflag.FlagSet, o *server.ProcessOptions) {
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "", "kubeconfig file, when running outside a cluster")
	flags.StringVar(&o.LogLevel, "log-level", "info", "debug, info, warn or error")
	flags.IntVar(&o.HealthPort, "health-port", 8080, "port for /live, /ready and /metrics (0: off)")
	flags.StringVar(&o.HealthAddress, "health-address", "", "address for that port (default all)")
	flags.Float32Var(&o.QPS, "api-server-qps", 0, "most API-server requests a second (0: only the API server's own fairness limits them)")
	flags.IntVar(&o.Burst, "api-server-qps-burst", 500, "burst above --api-server-qps")
}

// kubeFlags are kubectl's, for the verbs that a person runs.
type kubeFlags struct {
	kubeclient.Config
	context, system string
	all             bool
}

func (f *kubeFlags) registerConfig(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Kubeconfig, "kubeconfig", "", "kubeconfig file (default: as for kubectl)")
	cmd.Flags().DurationVar(&f.Timeout, "request-timeout", 15*time.Second, "longest wait for one answer from an API server")
}

func (f *kubeFlags) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return f.Contexts(), cobra.ShellCompDirectiveNoFileComp
}

func registerOutput(cmd *cobra.Command, format *display.Format) {
	cmd.Flags().VarP(format, "output", "o", "print for a script")
	complete(cmd, "output", cobra.FixedCompletions([]string{string(display.JSON), string(display.YAML)}, cobra.ShellCompDirectiveNoFileComp))
}

func complete(cmd *cobra.Command, flag string, with cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, with))
}

// say prints one line of progress.
func say(cmd *cobra.Command, format string, args ...any) {
	var page display.Page
	page.Linef(format, args...)
	_ = page.Print(cmd.OutOrStdout()) // the work is done, whether or not anyone reads of it
}

func (f *kubeFlags) registerNamespace(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.Namespace, "namespace", "n", "", "namespace (default: the context's)")
}

// register adds --kubeconfig, --context and --namespace.
func (f *kubeFlags) register(cmd *cobra.Command) {
	f.registerConfig(cmd)
	f.registerNamespace(cmd)
	cmd.Flags().StringVar(&f.context, "context", "", "kubeconfig context (default: the current one)")
	complete(cmd, "context", f.completeContexts)
}

func (f *kubeFlags) registerAll(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.all, "all-namespaces", "A", false, "every namespace")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
}

func (f *kubeFlags) registerSystem(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.system, "system-namespace", kubeclient.SystemNamespace, "the namespace that Billet is installed in")
}

// withCluster runs a verb on the cluster that the flags name.
func (f *kubeFlags) withCluster(run func(*cobra.Command, *kubeclient.Cluster) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		cluster, err := f.Open(f.context)
		if err != nil {
			return err
		}
		return run(cmd, cluster)
	}
}

// scope is the namespace to act in, which is empty for all.
func (f *kubeFlags) scope(cluster *kubeclient.Cluster) string {
	if f.all {
		return ""
	}
	return cluster.Namespace
}

// named reports whether the command line itself names a cluster.
func (f *kubeFlags) named() bool { return f.Kubeconfig != "" || f.context != "" }
