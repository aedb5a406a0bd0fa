package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/gateway"
)

// allocatorFlags write straight into the options that they set, where they can.
type allocatorFlags struct {
	process    processFlags
	trust      trustFlags
	federation federation.Options
	gateway    gateway.Options

	bindAddress                        string
	grpcPort, httpPort, aggregatedPort int
	consolePort                        int
	takeBack                           bool
	shutdownDelay                      time.Duration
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
	f.process.register(flags)
	f.trust.register(flags)

	flags.StringVar(&f.bindAddress, "bind-address", "", "address for the gRPC, REST and aggregated ports (default all)")
	flags.IntVar(&f.grpcPort, "grpc-port", -1, "port for gRPC (-1: off)")
	flags.IntVar(&f.httpPort, "http-port", -1, "port for REST, which may be the gRPC one (-1: off)")
	flags.IntVar(&f.aggregatedPort, "aggregated-api-port", -1, "port for GameServerAllocation through the Kubernetes API (-1: off)")
	flags.IntVar(&f.consolePort, "console-port", -1, "port for the read-only console, on 127.0.0.1 only (-1: off)")
	flags.BoolVar(&f.gateway.DisableTLS, "disable-tls", false, "serve in cleartext, to anyone")
	flags.BoolVar(&f.gateway.DisableMTLS, "disable-mtls", false, "serve TLS, to anyone")
	flags.StringVar(&f.gateway.AccessRules, "access-rules", "", "YAML file of who may do what (default: any trusted caller may do anything)")
	flags.IntVar(&f.gateway.UnallocatedStatus, "http-unallocated-status-code", 429, "HTTP status, and so gRPC code, of \"no server\" on the Agones API")
	flags.DurationVar(&f.gateway.MaxConnectionAge, "max-connection-age", 10*time.Minute, "when a client is asked to reconnect")
	flags.DurationVar(&f.shutdownDelay, "readiness-shutdown-duration", 0, "how long to go on serving after SIGTERM, while readiness fails")

	flags.StringVar(&f.federation.ClusterName, "cluster-name", "", "this cluster's name in policies")
	flags.StringSliceVar(&f.federation.Namespaces, "namespaces", nil, "namespaces to serve (default all)")
	flags.DurationVar(&f.federation.AttemptTimeout, "remote-allocation-timeout", 10*time.Second, "longest attempt at one cluster, unless its policy says otherwise")
	flags.DurationVar(&f.federation.TotalTimeout, "total-remote-allocation-timeout", 30*time.Second, "longest request across all clusters, apart from its wait")
	flags.StringVar(&f.federation.GossipAddr, "gossip-addr", "", "host:port on which replicas meet (default: this replica is alone)")
	flags.StringSliceVar(&f.federation.GossipJoin, "gossip-join", nil, "other replicas as host:port, or service/NAME for the Pods behind a Service")
	flags.IntVar(&f.federation.ReplicaPort, "replica-port", 0, "port for calls that replicas forward (0: any free one)")
	flags.IntVar(&f.federation.MaxInFlight, "max-in-flight", 0, "most requests served at once (0: 1024)")
	flags.BoolVar(&f.takeBack, "take-back", true, "shut down a server that nobody was told about")
	flags.DurationVar(&f.federation.RetryGrace, "take-back-grace", 30*time.Second, "how long a take-back waits for a retry with the key")
	flags.DurationVar(&f.federation.LongAllocated, "long-allocated", 0, "when a server counts as Allocated for unusually long (0: 6h)")

	for _, flag := range agonesOnlyFlags {
		flags.String(flag.name, "", "accepted for Agones's sake, and ignored: "+flag.why)
		if flag.isSwitch {
			flags.Lookup(flag.name).NoOptDefVal = "true"
		}
	}
}

// check refuses values that cannot work, tidies the rest, and says which flags do nothing.
func (f *allocatorFlags) check(flags *pflag.FlagSet, log *slog.Logger) error {
	for _, flag := range agonesOnlyFlags {
		if flags.Changed(flag.name) {
			log.Info("flag has no effect", "flag", "--"+flag.name, "why", flag.why)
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
	if f.grpcPort <= 0 && f.httpPort <= 0 {
		refuse("nothing to serve; set --grpc-port, --http-port or both, such as to 8443")
	}
	if f.aggregatedPort > 0 && (f.aggregatedPort == f.grpcPort || f.aggregatedPort == f.httpPort) {
		refuse("--aggregated-api-port needs a port of its own, since it trusts a different caller")
	}
	if f.consolePort > 0 && slices.Contains([]int{f.grpcPort, f.httpPort, f.aggregatedPort, f.process.healthPort}, f.consolePort) {
		refuse("--console-port needs a port of its own, since it has no login")
	}
	if f.federation.MaxInFlight < 0 {
		refuse("--max-in-flight is negative")
	}
	options := &f.federation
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
