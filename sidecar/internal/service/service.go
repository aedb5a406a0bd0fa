// Package service speaks Agones's SDK protocols, over gRPC, REST and WebSocket, on behalf of a Store.
package service

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/api/sdk/alpha"
	"github.com/billet-project/billet/api/sdk/beta"
	"github.com/billet-project/billet/sidecar/internal/store"
)

const (
	maxRequestBytes = 1 << 20
	// maxReservation is as good as no limit, and far from overflowing a time.
	maxReservation = 100 * 365 * 24 * time.Hour
)

// Service implements the stable, beta and alpha SDK.
type Service struct {
	stable
	counts
	players
}

// stable, counts and players are apart because their generated interfaces cannot share a type.
type stable struct {
	sdk.UnimplementedSDKServer
	store  *store.Store
	ping   func()
	called func(name string)
}

// New returns a Service that reports each health ping to ping, and each call's conformance name to called.
func New(state *store.Store, ping func(), called func(name string)) *Service {
	return &Service{
		stable{store: state, ping: ping, called: called}, counts{store: state, called: called}, players{store: state, called: called},
	}
}

// GRPC returns a server for all three SDK services.
func (s *Service) GRPC() *grpc.Server {
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(maxRequestBytes),
		// The default would cut off a game whose client sends keepalives.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Millisecond, PermitWithoutStream: true}),
	)
	sdk.RegisterSDKServer(server, &s.stable)
	beta.RegisterSDKServer(server, &s.counts)
	alpha.RegisterSDKServer(server, &s.players)
	return server
}

func (s *stable) Ready(context.Context, *sdk.Empty) (*sdk.Empty, error) {
	s.called("ready")
	s.store.Ready()
	return &sdk.Empty{}, nil
}

func (s *stable) Allocate(context.Context, *sdk.Empty) (*sdk.Empty, error) {
	s.called("allocate")
	s.store.Allocate()
	return &sdk.Empty{}, nil
}

func (s *stable) Shutdown(context.Context, *sdk.Empty) (*sdk.Empty, error) {
	s.called("shutdown")
	s.store.Shutdown()
	return &sdk.Empty{}, nil
}

func (s *stable) Reserve(_ context.Context, duration *sdk.Duration) (*sdk.Empty, error) {
	s.called("reserve")
	seconds := max(0, min(duration.GetSeconds(), int64(maxReservation/time.Second)))
	s.store.Reserve(time.Duration(seconds) * time.Second)
	return &sdk.Empty{}, nil
}

func (s *stable) Health(stream sdk.SDK_HealthServer) error {
	for {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return stream.SendAndClose(&sdk.Empty{})
		} else if err != nil {
			return err
		}
		s.pinged()
	}
}

func (s *stable) pinged() {
	s.called("health")
	s.ping()
}

func (s *stable) GetGameServer(context.Context, *sdk.Empty) (*sdk.GameServer, error) {
	s.called("gameserver")
	return toMessage(s.store.Stored()), nil
}

func (s *stable) WatchGameServer(_ *sdk.Empty, stream sdk.SDK_WatchGameServerServer) error {
	return s.watch(stream.Context(), stream.Send)
}

func (s *stable) watch(ctx context.Context, send func(*sdk.GameServer) error) error {
	s.called("watch")
	return s.store.Watch(ctx, func(server *agonesv1.GameServer) error { return send(toMessage(server)) })
}

func (s *stable) SetLabel(_ context.Context, pair *sdk.KeyValue) (*sdk.Empty, error) {
	s.called("setlabel")
	return &sdk.Empty{}, invalid(s.store.SetLabel(pair.GetKey(), pair.GetValue()))
}

func (s *stable) SetAnnotation(_ context.Context, pair *sdk.KeyValue) (*sdk.Empty, error) {
	s.called("setannotation")
	return &sdk.Empty{}, invalid(s.store.SetAnnotation(pair.GetKey(), pair.GetValue()))
}

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.InvalidArgument, err.Error())
}
