package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/billet-project/billet/cmd/internal/server"
	"github.com/billet-project/billet/internal/leavingnode"
)

// allocatorFlags write straight into the options that they set, where they can.
type allocatorFlags struct {
	server.AllocatorOptions
	takeBack bool
}

// agonesOnlyFlags are accepted so that an existing Deployment starts. Each says why it does nothing here.
var agonesOnlyFlags = []struct {
	name, why string
	isSwitch  bool
}{
	{"allocation-batch-wait-time", "requests are served at once", false},
	{"feature-gates", "there are no feature gates", false},
	{"prometheus-exporter", "/metrics is always on --health-port", true},
	{"stackdriver-exporter", "scrape /metrics instead", true},
	{"gcp-project-id", "scrape /metrics instead", false},
	{"stackdriver-labels", "scrape /metrics instead", false},
}

func (f *allocatorFlags) register(flags *pflag.FlagSet) {
	registerProcess(flags, &f.Process)
	flags.BoolVar(&f.LogAllocations, "log-allocations", true, "log one line for each allocation, which billet why reads")

	flags.StringVar(&f.Trust.TLSDir, "tls-dir", "/home/allocator/tls", "directory of this allocator's tls.crt, tls.key and ca.crt")
	flags.StringVar(&f.Trust.TLSSecret, "tls-secret", "", "Secret to read through the API, in place of --tls-dir")
	flags.BoolVar(&f.Trust.ReadyWithoutIdentity, "ready-without-identity", false,
		"pass /ready while --tls-secret does not exist, so that an install can finish before the identity is issued")
	flags.StringVar(&f.Trust.ClientCADir, "client-ca-dir", "/home/allocator/client-ca",
		"directory whose *.crt and *.pem files sign trusted callers; if the default is absent, the identity's ca.crt does")
	flags.StringSliceVar(&f.Trust.ClientCASecrets, "client-ca-secret", nil,
		"Secrets to read through the API, whose *.crt and *.pem entries sign trusted callers")

	flags.StringVar(&f.BindAddress, "bind-address", "", "address for the gRPC, REST and aggregated ports (default all)")
	flags.IntVar(&f.GRPCPort, "grpc-port", -1, "port for gRPC (-1: off)")
	flags.IntVar(&f.HTTPPort, "http-port", -1, "port for REST, which may be the gRPC one (-1: off)")
	flags.IntVar(&f.AggregatedPort, "aggregated-api-port", -1, "port for GameServerAllocation through the Kubernetes API (-1: off)")
	flags.StringVar(&f.Trust.AggregatedService, "aggregated-api-service", "",
		"Service in front of that port, which then gets a certificate of its own (default: it uses the allocator's identity)")
	flags.IntVar(&f.ConsolePort, "console-port", -1, "port for the read-only console, on 127.0.0.1 only (-1: off)")
	flags.BoolVar(&f.Gateway.DisableTLS, "disable-tls", false, "serve in cleartext, to anyone")
	flags.BoolVar(&f.Gateway.DisableMTLS, "disable-mtls", false, "serve TLS, to anyone")
	flags.StringVar(&f.Gateway.AccessRules, "access-rules", "", "YAML file of who may do what (default: any trusted caller may do anything)")
	flags.IntVar(&f.Gateway.UnallocatedStatus, "http-unallocated-status-code", 429,
		"HTTP status, and so gRPC code, of \"no server\" on the Agones API")
	flags.DurationVar(&f.Gateway.MaxConnectionAge, "max-connection-age", 10*time.Minute, "when a client is asked to reconnect")
	flags.DurationVar(&f.ShutdownDelay, "readiness-shutdown-duration", 0, "how long to go on serving after SIGTERM, while readiness fails")

	flags.StringVar(&f.Federation.ClusterName, "cluster-name", "", "this cluster's name in policies")
	flags.StringSliceVar(&f.Federation.Namespaces, "namespaces", nil, "namespaces to serve (default all)")
	flags.StringVar(&f.Federation.NamespaceSelector, "namespace-selector", "",
		"also serve the namespaces whose labels match this, such as games=true")
	flags.DurationVar(&f.Federation.AttemptTimeout, "remote-allocation-timeout", 10*time.Second,
		"longest attempt at one cluster, unless its policy says otherwise")
	flags.DurationVar(&f.Federation.TotalTimeout, "total-remote-allocation-timeout", 30*time.Second,
		"longest request across all clusters, apart from its wait")
	flags.StringVar(&f.Federation.GossipAddr, "gossip-addr", "", "host:port on which replicas meet (default: this replica is alone)")
	flags.StringSliceVar(&f.Federation.GossipJoin, "gossip-join", nil,
		"other replicas as host:port, or service/NAME for the Pods behind a Service")
	flags.IntVar(&f.Federation.ReplicaPort, "replica-port", 0, "port for calls that replicas forward (0: any free one)")
	flags.IntVar(&f.Federation.MaxInFlight, "max-in-flight", 0, "most attempts in flight to one cluster; more requests queue (0: 1024)")
	flags.BoolVar(&f.takeBack, "take-back", true, "shut down a server that nobody was told about")
	flags.DurationVar(&f.Federation.RetryGrace, "take-back-grace", 30*time.Second, "how long a take-back waits for a retry with the key")
	flags.DurationVar(&f.Federation.LongAllocated, "long-allocated", 0, "when a server counts as Allocated for unusually long (0: 6h)")
	flags.StringSliceVar(&f.Federation.LeavingNodeTaints, "leaving-node-taints", nil,
		"keys of more taints that announce a Node's removal; its servers are offered last")

	for _, flag := range agonesOnlyFlags {
		flags.String(flag.name, "", "accepted for Agones's sake, and ignored: "+flag.why)
		if flag.isSwitch {
			flags.Lookup(flag.name).NoOptDefVal = "true"
		}
	}
}

// resolve completes the options from the parsed flags. It tidies what was typed, and refuses values that cannot work.
func (f *allocatorFlags) resolve(flags *pflag.FlagSet) error {
	f.Trust.TLSDirNamed, f.Trust.ClientCADirNamed = flags.Changed("tls-dir"), flags.Changed("client-ca-dir")
	f.Trust.ClientCASecrets = tidyList(f.Trust.ClientCASecrets)
	f.Ignored = map[string]string{}
	for _, flag := range agonesOnlyFlags {
		if flags.Changed(flag.name) {
			f.Ignored["--"+flag.name] = flag.why
		}
	}
	var problems []error
	refuse := func(format string, args ...any) { problems = append(problems, fmt.Errorf(format, args...)) }
	flags.Visit(func(flag *pflag.Flag) {
		if length, err := flags.GetDuration(flag.Name); err == nil && length < 0 {
			refuse("--%s is negative", flag.Name)
		}
		if port, err := flags.GetInt(flag.Name); err == nil && strings.HasSuffix(flag.Name, "-port") && port > 65535 {
			refuse("--%s is %d; ports end at 65535", flag.Name, port)
		}
	})
	if f.GRPCPort <= 0 && f.HTTPPort <= 0 {
		refuse("nothing to serve; set --grpc-port, --http-port or both, such as to 8443")
	}
	if f.AggregatedPort > 0 && (f.AggregatedPort == f.GRPCPort || f.AggregatedPort == f.HTTPPort) {
		refuse("--aggregated-api-port needs a port of its own, since it trusts a different caller")
	}
	f.Trust.AggregatedService = strings.ToLower(strings.TrimSpace(f.Trust.AggregatedService))
	if service := f.Trust.AggregatedService; service != "" && len(validation.IsDNS1123Label(service)) > 0 {
		refuse("--aggregated-api-service: %q cannot be a Service; give its name alone, such as billet-aggregated-api", service)
	} else if service != "" && f.AggregatedPort <= 0 {
		refuse("--aggregated-api-service needs --aggregated-api-port")
	}
	if f.ConsolePort > 0 && slices.Contains([]int{f.GRPCPort, f.HTTPPort, f.AggregatedPort, f.Process.HealthPort}, f.ConsolePort) {
		refuse("--console-port needs a port of its own, since it has no login")
	}
	if f.Federation.MaxInFlight < 0 {
		refuse("--max-in-flight is negative")
	}
	options := &f.Federation
	options.ClusterName, options.GossipAddr = strings.TrimSpace(options.ClusterName), strings.TrimSpace(options.GossipAddr)
	options.Namespaces, options.GossipJoin = tidyList(options.Namespaces), tidyList(options.GossipJoin)
	options.KeepUnclaimed = !f.takeBack
	if len(options.ClusterName) > validation.DNS1123SubdomainMaxLength {
		refuse("--cluster-name is over %d bytes", validation.DNS1123SubdomainMaxLength)
	}
	for _, namespace := range options.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			refuse("--namespaces: %q cannot be a namespace; separate several with commas", namespace)
		}
	}
	if _, err := leavingnode.NewRule(options.LeavingNodeTaints); err != nil {
		refuse("--leaving-node-taints: %w", err)
	}
	if options.GossipAddr == "" && len(options.GossipJoin) > 0 {
		refuse("--gossip-join needs --gossip-addr, where the others reach this replica")
	}
	return errors.Join(problems...)
}

// tidyList drops the spaces, capitals, blanks and repeats that a typed list of Kubernetes or host names collects.
func tidyList(items []string) []string {
	var tidy []string
	for _, item := range items {
		if item = strings.ToLower(strings.TrimSpace(item)); item != "" && !slices.Contains(tidy, item) {
			tidy = append(tidy, item)
		}
	}
	return tidy
}
