package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/ticks"
)

// Silence is counted in ticks and not in seconds, so that a process that was frozen, or is short of CPU, does not blame its API server.
const (
	apiTick = 250 * time.Millisecond
	// A probe goes out after each probeTicks with no answer. Earlier ones go on waiting, so a slow answer counts too.
	probeTicks = 4
	// downTicks leave the first probe 2.5 s, and peers time to show the silence in their policies within 5 s of its start.
	downTicks = 14
	// apiProbeTimeout bounds the probes in flight. A claim would not wait longer either.
	apiProbeTimeout = 5 * time.Second
)

// APIServer knows whether this cluster's API server answers. It listens to the replica's own requests, and probes only when there are none.
type APIServer struct {
	log *slog.Logger
	// readyz is not listened to: a refusal there would say nothing about storage.
	readyz rest.Interface
	// quiet counts the ticks since the last answer.
	quiet atomic.Int64
	// failure is that of the last probe to fail outright since then.
	failure atomic.Pointer[error]
}

// NewAPIServer returns an APIServer, and a copy of config whose requests it listens to.
func NewAPIServer(config *rest.Config, log *slog.Logger) (*APIServer, *rest.Config, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, nil, fmt.Errorf("preparing the API client: %w", err)
	}
	a := &APIServer{log: log, readyz: client.RESTClient()}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return listener{a, next} })
	return a, config, nil
}

type listener struct {
	apiServer *APIServer
	next      http.RoundTripper
}

func (l listener) WrappedRoundTripper() http.RoundTripper { return l.next }

// RoundTrip counts refusals, such as 429, as answers. A 5xx may be a load balancer's, or mean that etcd is lost, and a watch needs no etcd.
func (l listener) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	if err == nil && response.StatusCode < http.StatusInternalServerError && !isWatch(request) {
		l.apiServer.answered()
	}
	return response, err
}

func isWatch(request *http.Request) bool {
	return request.Method == http.MethodGet && request.URL.Query().Has("watch")
}

func (a *APIServer) answered() {
	if a.quiet.Swap(0) >= downTicks {
		a.log.Info("the API server answers again")
	}
	a.failure.Store(nil)
}

// Fault says why the API server counts as down, or is empty.
func (a *APIServer) Fault() string {
	if a.quiet.Load() < downTicks {
		return ""
	}
	if failure := a.failure.Load(); failure != nil {
		return peers.Clip((*failure).Error())
	}
	return "the cluster's API server has stopped answering its allocator"
}

// Run keeps Fault current until ctx ends. probe must read from storage, by the config that NewAPIServer returned.
func (a *APIServer) Run(ctx context.Context, probe func(context.Context) error) error {
	gauge, err := a.report()
	if err != nil {
		return err
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	start := func(ask func(context.Context)) {
		probes.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, apiProbeTimeout)
			defer cancel()
			ask(ctx)
		})
	}
	for ticked := ticks.Every(ctx, apiTick); ; {
		select {
		case <-ctx.Done():
			return gauge.Unregister()
		case <-ticked:
		}
		quiet := a.quiet.Add(1)
		if quiet == downTicks {
			a.log.Warn("the API server is down, so this cluster is asked last", "cause", a.Fault())
		}
		if quiet%probeTicks != 0 {
			continue
		}
		start(func(ctx context.Context) {
			if err := probe(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) && a.quiet.Load() > 0 {
				a.failure.Store(&err)
			}
		})
		if quiet > probeTicks {
			start(a.askReadyz)
		}
	}
}

// askReadyz tells a busy API server from a dead one: it checks etcd, and is exempt from the queue that a probe may be waiting in.
func (a *APIServer) askReadyz(ctx context.Context) {
	if _, err := a.readyz.Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx); err == nil {
		a.answered()
	}
}

func (a *APIServer) report() (metric.Registration, error) {
	meter := otel.Meter("github.com/billet-project/billet/federation")
	up, err := meter.Int64ObservableGauge("billet_api_server_up", metric.WithDescription("1 while this cluster's API server answers."))
	if err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		if a.Fault() == "" {
			o.ObserveInt64(up, 1)
		} else {
			o.ObserveInt64(up, 0)
		}
		return nil
	}, up)
}

// APIServerFault says why this cluster's API server counts as down, or is empty.
func (c *Cluster) APIServerFault() string { return c.apiServer.Fault() }
