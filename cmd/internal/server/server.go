// Package server wires and runs Billet's long-running processes: the allocator, the controller and the ping server.
// It parses no command line, though its errors name the flag that sets each option.
package server

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/billet-project/billet/internal/logging"
	"github.com/billet-project/billet/internal/telemetry"
	"github.com/billet-project/billet/internal/version"
)

// ProcessOptions are shared by the servers that talk to an API server.
type ProcessOptions struct {
	// Kubeconfig is found as kubectl finds it when unset, or else is the Pod's service account.
	Kubeconfig string
	LogLevel   string
	// HealthAddress and HealthPort serve /live, /ready and /metrics. Port 0 serves nothing.
	HealthAddress string
	HealthPort    int
	// QPS and Burst limit requests to the API server. A QPS of 0 sets no limit.
	QPS   float32
	Burst int
}

// process is what such a server starts from.
type process struct {
	log    *slog.Logger
	config *rest.Config
	// namespace is the Pod's own or, outside a cluster, the kubeconfig context's.
	namespace string
}

// start sets up logging and telemetry, and finds the API server.
func (o ProcessOptions) start(service string, logTo io.Writer) (process, error) {
	log, err := setUpTelemetry(service, o.LogLevel, logTo)
	if err != nil {
		return process{}, err
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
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
	config.QPS, config.Burst = o.QPS, o.Burst
	if o.QPS <= 0 {
		config.QPS = -1 // client-go reads 0 as 5
	}
	return process{log: log, config: config, namespace: namespace}, nil
}

func (o ProcessOptions) serveHealth(ctx context.Context, ready func() error) error {
	return telemetry.ServeHealth(ctx, o.HealthAddress, o.HealthPort, ready)
}

// setUpTelemetry installs the process's logger, metrics and traces. The caller flushes the traces before it exits.
func setUpTelemetry(service, logLevel string, logTo io.Writer) (*slog.Logger, error) {
	log, err := logging.NewTo(logTo, logLevel)
	if err != nil {
		return nil, fmt.Errorf("--log-level: %w", err)
	}
	if log, err = telemetry.Setup(service, log); err != nil {
		return nil, err
	}
	slog.SetDefault(log)
	klog.SetSlogLogger(log)
	return log, nil
}
