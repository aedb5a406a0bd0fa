package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/billet-project/billet/internal/envflag"
	"github.com/billet-project/billet/internal/logging"
	"github.com/billet-project/billet/internal/version"
	"github.com/billet-project/billet/sidecar"
)

// settings are Agones's flags. Each may also come from its variable: --grpc-port from GRPC_PORT.
type settings struct {
	name, namespace, kubeconfig    string
	address, healthAddress         string
	grpcPort, httpPort, healthPort uint16
	local, graceful, version       bool
	file, gates, logLevel          string
	writeInterval                  time.Duration
	delay, timeout                 uint32
	test, sdkName                  string
}

func parseSettings(args []string) (*settings, error) {
	var s settings
	flags := pflag.NewFlagSet("billet-sidecar", pflag.ContinueOnError)
	flags.StringVar(&s.name, "gameserver-name", "", "the GameServer to keep")
	flags.StringVar(&s.namespace, "pod-namespace", "", "its namespace (default: the Pod's, or the kubeconfig context's)")
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "kubeconfig file, when running outside a cluster")
	flags.StringVar(&s.address, "address", "localhost", "address on which the game calls")
	flags.Uint16Var(&s.grpcPort, "grpc-port", 9357, "port for gRPC (0: any)")
	flags.Uint16Var(&s.httpPort, "http-port", 9358, "port for REST and WebSocket (0: any)")
	flags.Uint16Var(&s.healthPort, "health-port", 8080, "port for /healthz and /gshealthz (0: off)")
	flags.StringVar(&s.healthAddress, "health-address", "", "address for that port (default all)")
	flags.BoolVar(&s.local, "local", false, "keep a GameServer in memory, with no cluster")
	flags.StringVarP(&s.file, "file", "f", "", "with --local, the GameServer as YAML or JSON; read again when saved")
	flags.BoolVar(&s.graceful, "graceful-termination", true, "with SidecarContainers=false, outlast SIGTERM until the game calls Shutdown")
	flags.DurationVar(&s.writeInterval, "request-rate-limit", 500*time.Millisecond, "time between writes under a sustained stream of changes")
	flags.StringVar(&s.gates, "feature-gates", "", "Agones's gates, as A=true&B=false; only SidecarContainers has an effect")
	flags.StringVar(&s.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.Uint32Var(&s.delay, "delay", 0, "seconds to wait before starting")
	flags.Uint32Var(&s.timeout, "timeout", 0, "with --local or --test, seconds before exiting (0: never)")
	flags.StringVar(&s.test, "test", "", "run locally, and exit 1 unless exactly these calls came, such as ready,health")
	flags.StringVar(&s.sdkName, "sdk-name", "", "the SDK's name in the result of --test")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() == 1 && flags.Arg(0) == "version" {
		return &settings{version: true}, nil
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("argument %q is not a flag; give a file as --file=NAME, and a switch as --local=false", flags.Arg(0))
	}
	if err := envflag.Apply(flags); err != nil {
		return nil, err
	}
	// Agones gives its Pods this spelling.
	if value := strings.TrimSpace(os.Getenv("REQUESTS_RATE_LIMIT")); value != "" && !flags.Changed("request-rate-limit") {
		if err := flags.Set("request-rate-limit", value); err != nil {
			return nil, fmt.Errorf("environment variable REQUESTS_RATE_LIMIT: %w", err)
		}
	}
	s.local = s.local || s.test != ""
	switch {
	case s.writeInterval <= 0:
		return nil, fmt.Errorf("--request-rate-limit is %s; give a time above zero, such as 500ms", s.writeInterval)
	case s.file != "" && !s.local:
		return nil, errors.New("--file is for local mode; add --local")
	case s.name == "" && !s.local:
		return nil, errors.New("no GameServer is named; pass --gameserver-name, or --local to run without a cluster")
	}
	return &s, nil
}

func (s *settings) options() (sidecar.Options, error) {
	log, err := logging.New(s.logLevel)
	if err != nil {
		return sidecar.Options{}, fmt.Errorf("--log-level: %w", err)
	}
	klog.SetSlogLogger(log)
	gates, err := parseGates(s.gates)
	if err != nil {
		return sidecar.Options{}, err
	}
	options := sidecar.Options{
		GRPCAddr: hostPort(s.address, s.grpcPort), HTTPAddr: hostPort(s.address, s.httpPort),
		File: s.file, WriteInterval: s.writeInterval, Logger: log,
	}
	if s.local {
		return options, nil
	}

	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.kubeconfig
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	if options.Config, err = kubeconfig.ClientConfig(); err != nil {
		return options, fmt.Errorf("finding the API server: %w; pass --kubeconfig, or --local to run without a cluster", err)
	}
	options.Config.UserAgent = "billet-sidecar/" + version.String()
	ownNamespace, _, _ := kubeconfig.Namespace() // the same files have just loaded
	options.Name, options.Namespace = s.name, cmp.Or(s.namespace, ownNamespace)
	options.Logger = log.With("gameserver", options.Namespace+"/"+options.Name)
	options.OutliveGame = s.graceful && !gates["sidecarcontainers"]
	if s.healthPort != 0 {
		options.ProbeAddr = hostPort(s.healthAddress, s.healthPort)
	}
	return options, nil
}

// parseGates returns the gates by lower-case name. It accepts any name, since each Agones release has its own.
func parseGates(text string) (map[string]bool, error) {
	gates := map[string]bool{"sidecarcontainers": true}
	for _, gate := range strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == '&' || r == ',' }) {
		name, value, _ := strings.Cut(strings.ToLower(gate), "=")
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return nil, fmt.Errorf("--feature-gates: %q is not Name=true or Name=false", gate)
		}
		gates[strings.TrimSpace(name)] = on
	}
	return gates, nil
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(strings.Trim(host, "[] "), strconv.Itoa(int(port)))
}
