package cli

import (
	"fmt"
	"log/slog"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/billet-project/billet/internal/envflag"
	"github.com/billet-project/billet/internal/logging"
	"github.com/billet-project/billet/internal/telemetry"
	"github.com/billet-project/billet/internal/version"
)

// processFlags are shared by the long-running verbs that talk to an API server.
type processFlags struct {
	kubeconfig    string
	logLevel      string
	healthPort    int
	healthAddress string
	qps           float32
	burst         int
}

// process is what such a verb starts from.
type process struct {
	log    *slog.Logger
	config *rest.Config
	// namespace is the Pod's own or, outside a cluster, the kubeconfig context's.
	namespace string
}

func (f *processFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig file, when running outside a cluster")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.IntVar(&f.healthPort, "health-port", 8080, "port for /live, /ready and /metrics (0: off)")
	flags.StringVar(&f.healthAddress, "health-address", "", "address for that port (default all)")
	flags.Float32Var(&f.qps, "api-server-qps", 0, "most API-server requests a second (0: only the API server's own fairness limits them)")
	flags.IntVar(&f.burst, "api-server-qps-burst", 500, "burst above --api-server-qps")
}

// start fills flags from the environment, then sets up logging and telemetry, and finds the API server.
func (f *processFlags) start(flags *pflag.FlagSet) (process, error) {
	if err := envflag.Apply(flags); err != nil {
		return process{}, err
	}
	log, err := logging.New(f.logLevel)
	if err != nil {
		return process{}, fmt.Errorf("--log-level: %w", err)
	}
	if log, err = telemetry.Setup("billet-"+flags.Name(), log); err != nil {
		return process{}, err
	}
	slog.SetDefault(log)
	klog.SetSlogLogger(log)

	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if err != nil {
		return process{}, fmt.Errorf("finding the API server: %w; outside a cluster, pass --kubeconfig", err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return process{}, fmt.Errorf("finding this process's namespace: %w", err)
	}
	config.UserAgent = "billet/" + version.String()
	config.QPS, config.Burst = f.qps, f.burst
	if f.qps <= 0 {
		config.QPS = -1 // client-go reads 0 as 5
	}
	return process{log: log, config: config, namespace: namespace}, nil
}
