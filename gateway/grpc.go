package gateway

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // for clients that compress
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func (s session) grpcServer(options []grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options, grpc.UnaryInterceptor(s.interceptUnary))...)
	allocation.RegisterAllocationServiceServer(server, agonesAPI{session: s})
	billetv1.RegisterAllocatorServer(server, billetAPI{session: s})
	if s.peer != nil {
		peerv1.RegisterPeerServer(server, peerAPI{session: s})
	}
	healthv1.RegisterHealthServer(server, healthAPI{Server: s.health, refresh: s.refreshHealth})
	reflection.Register(server)
	return server
}

func (s session) interceptUnary(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (reply any, err error) {
	if _, probe := info.Server.(healthAPI); probe {
		return handle(ctx, request)
	}
	method, start := strings.TrimPrefix(info.FullMethod, "/"), time.Now()
	err = s.observe(ctx, overGRPC, method, func(ctx context.Context) error {
		reply, err = handle(ctx, request)
		return err
	})
	s.metrics.recordRPC(ctx, method, err, time.Since(start))
	return reply, err
}

// healthAPI answers Check from the present, not from the last refresh.
type healthAPI struct {
	*health.Server
	refresh func()
}

func (h healthAPI) Check(ctx context.Context, r *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, r)
}

func (g *Gateway) refreshHealth() {
	state := healthv1.HealthCheckResponse_SERVING
	if g.Ready() != nil {
		state = healthv1.HealthCheckResponse_NOT_SERVING
	}
	for _, service := range []string{"", allocation.AllocationService_ServiceDesc.ServiceName, billetv1.Allocator_ServiceDesc.ServiceName} {
		g.health.SetServingStatus(service, state)
	}
}
