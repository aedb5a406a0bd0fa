// Package sidecar is the SDK server that runs beside each game. It speaks Agones's
// SDK protocols and keeps the game's GameServer, in a cluster or in memory.
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/sidecar/internal/gameserverapi"
	"github.com/billet-project/billet/sidecar/internal/service"
	"github.com/billet-project/billet/sidecar/internal/store"
)

// flushTimeout is how long a stopping sidecar tries to store what is pending.
const flushTimeout = 5 * time.Second

// Options configure a Sidecar.
type Options struct {
	// Config reaches the API server. Nil means local mode, with a GameServer in memory.
	Config *rest.Config
	// Namespace and Name are the GameServer's. Local mode ignores them.
	Namespace, Name string
	// File holds local mode's GameServer, as YAML or JSON, and is read again when saved. Unset, a sample is used.
	File string

	// GRPCAddr and HTTPAddr are where the game calls. Unset, they are localhost:9357 and localhost:9358.
	GRPCAddr, HTTPAddr string
	// ProbeAddr is where the kubelet calls. Unset, there are no probes, and so health is not checked.
	ProbeAddr string

	// WriteInterval paces a sustained stream of changes. State calls are never paced. Unset, it is 500 ms.
	WriteInterval time.Duration
	// OutliveGame keeps serving after the context ends, until the game calls Shutdown.
	// It is for Pods that signal the sidecar and the game together.
	OutliveGame bool
	// OnCall, if set, is given the lower-case name of each call. It must not block.
	OnCall func(name string)
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Sidecar is a running SDK server.
type Sidecar struct {
	grpcAddr, httpAddr, probeAddr string

	// life outlasts the caller's context by the time it takes to store what is pending.
	life  context.Context
	end   context.CancelCauseFunc
	tasks sync.WaitGroup
}

// Start returns once the game can call, which in a cluster is after the API server has answered.
// The sidecar then runs until ctx ends.
func Start(ctx context.Context, options Options) (*Sidecar, error) {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.OnCall == nil {
		options.OnCall = func(string) {}
	}
	s := &Sidecar{}
	s.life, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := s.start(ctx, options); err != nil {
		s.end(err)
		s.tasks.Wait()
		return nil, err
	}
	options.Logger.Info("serving the SDK", "grpc", s.grpcAddr, "http", s.httpAddr, "probes", s.probeAddr)
	return s, nil
}

// GRPCAddr is the address that the gRPC listener got.
func (s *Sidecar) GRPCAddr() string { return s.grpcAddr }

// HTTPAddr is the address that the REST and WebSocket listener got.
func (s *Sidecar) HTTPAddr() string { return s.httpAddr }

// ProbeAddr is the address that the probe listener got, if there is one.
func (s *Sidecar) ProbeAddr() string { return s.probeAddr }

// Wait returns when the sidecar has stopped. It fails if a listener broke or changes were left unstored.
func (s *Sidecar) Wait() error {
	s.tasks.Wait()
	if err := context.Cause(s.life); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (s *Sidecar) start(ctx context.Context, options Options) (err error) {
	// Probes come first, or the kubelet would kill a sidecar that is only waiting for the API server.
	health := newHealth()
	if options.ProbeAddr != "" {
		if s.probeAddr, err = s.serveHTTP("probes", options.ProbeAddr, health.probes()); err != nil {
			return err
		}
	}
	state, err := s.open(ctx, options)
	if err != nil {
		return err
	}
	s.tasks.Go(func() { state.Run(s.life) })
	if options.Config != nil {
		s.tasks.Go(func() { health.enforce(s.life, state.Stored().Spec.Health, state.MarkUnhealthy) })
	}

	sdk := service.New(state, health.ping, options.OnCall)
	handler, err := sdk.REST()
	if err != nil {
		return err
	}
	if s.httpAddr, err = s.serveHTTP("REST", cmp.Or(options.HTTPAddr, "localhost:9358"), handler); err != nil {
		return err
	}
	server := sdk.GRPC()
	if s.grpcAddr, err = s.serve("gRPC", cmp.Or(options.GRPCAddr, "localhost:9357"), server.Serve, server.Stop); err != nil {
		return err
	}
	s.tasks.Go(func() {
		select {
		case <-ctx.Done():
			s.end(s.finish(state, options))
		case <-s.life.Done():
		}
	})
	return nil
}

func (s *Sidecar) open(ctx context.Context, options Options) (*store.Store, error) {
	if options.Config == nil {
		return s.openLocal(options.File, options.Logger)
	}
	if options.Namespace == "" || options.Name == "" {
		return nil, errors.New("a GameServer's namespace and name are required in a cluster")
	}
	api, err := gameserverapi.New(options.Config, options.Namespace, options.Name)
	if err != nil {
		return nil, fmt.Errorf("setting up the API server's client: %w", err)
	}
	return store.Connect(ctx, api, cmp.Or(options.WriteInterval, 500*time.Millisecond), options.Logger)
}

// finish stores what is pending: a game often calls Shutdown and exits in the same instant.
func (s *Sidecar) finish(state *store.Store, options Options) error {
	if options.OutliveGame {
		options.Logger.Info("asked to stop; serving until the game calls Shutdown")
		if err := state.AwaitShutdown(s.life); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(s.life, flushTimeout)
	defer cancel()
	if state.Flush(ctx) != nil {
		return fmt.Errorf("stopped with changes that the API server did not take within %s", flushTimeout)
	}
	return nil
}

func (s *Sidecar) serveHTTP(what, addr string, handler http.Handler) (string, error) {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		MaxHeaderBytes:    64 << 10,
		BaseContext:       func(net.Listener) context.Context { return s.life },
	}
	return s.serve(what, addr, server.Serve, func() { _ = server.Close() })
}

func (s *Sidecar) serve(what, addr string, serve func(net.Listener) error, stop func()) (string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", fmt.Errorf("listening for %s: %w; free that port or choose another", what, err)
	}
	s.tasks.Go(func() { s.end(fmt.Errorf("serving %s: %w", what, serve(listener))) })
	s.tasks.Go(func() {
		<-s.life.Done()
		stop()
	})
	return listener.Addr().String(), nil
}
