package gateway

import (
	"context"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // for clients that compress
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/stack"
)

func (s session) grpcServer(options []grpc.ServerOption) *grpc.Server {
	server := countingServer{Server: grpc.NewServer(options...), session: s}
	allocation.RegisterAllocationServiceServer(server, agonesAPI{session: s})
	billetv1.RegisterAllocatorServer(server, billetAPI{session: s})
	if s.peer != nil {
		peerv1.RegisterPeerServer(server, peerAPI{session: s})
	}
	healthv1.RegisterHealthServer(server, healthAPI{Server: s.health, refresh: s.refreshHealth})
	reflection.Register(server)
	return server.Server
}

// countingServer registers methods whose calls count against the budget. An interceptor would not do: gRPC decodes before it runs one.
type countingServer struct {
	*grpc.Server
	session session
}

func (c countingServer) RegisterService(service *grpc.ServiceDesc, api any) {
	counted := *service
	counted.Methods, counted.Streams = slices.Clone(service.Methods), slices.Clone(service.Streams)
	var most int64 = request.MaxBytes
	if service == &peerv1.Peer_ServiceDesc {
		most = request.MaxPeerBytes
	}
	for i, method := range service.Methods {
		handler := c.session.countUnary(method.Handler, most)
		if service != &healthv1.Health_ServiceDesc {
			handler = c.session.observeUnary(service.ServiceName+"/"+method.MethodName, handler)
		}
		counted.Methods[i].Handler = handler
	}
	for i, stream := range service.Streams {
		counted.Streams[i].Handler = c.session.countStream(stream, most)
		if stream.StreamName == "WatchMatches" || stream.StreamName == "StreamMatches" {
			counted.Streams[i].Handler = c.session.countWatch(service.ServiceName+"/"+stream.StreamName, stream.Handler, most)
		}
	}
	c.Server.RegisterService(&counted, api)
}

func (s session) countUnary(handle grpc.MethodHandler, most int64) grpc.MethodHandler {
	return func(api any, ctx context.Context, _ func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
		messages, err := s.beginGRPC(ctx, most)
		if err != nil {
			return nil, err
		}
		defer messages.call.End()
		return handle(api, ctx, messages.receiveOnly, interceptor)
	}
}

func (s session) observeUnary(method string, handle grpc.MethodHandler) grpc.MethodHandler {
	isClaim := "/"+method == peerv1.Peer_Claim_FullMethodName || "/"+method == peerv1.Peer_ClaimStrictly_FullMethodName
	return func(api any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (reply any, err error) {
		stack.Reserve()
		start := time.Now()
		err = s.observe(ctx, overGRPC, method, func(ctx context.Context) error {
			reply, err = handle(api, ctx, decode, interceptor)
			return err
		})
		s.metrics.recordRPC(ctx, method, err, time.Since(start))
		if isClaim && err != nil && reply == nil && billetv1.FailureOf(err).GetReason() == billetv1.Failure_OVERLOADED {
			return notDone(err), nil // there is no reply, not even a nil one, only if the request was never decoded
		}
		return reply, withRetryInfo(err)
	}
}

func (s session) countStream(method grpc.StreamDesc, most int64) grpc.StreamHandler {
	return func(api any, stream grpc.ServerStream) error {
		messages, err := s.beginGRPC(stream.Context(), most)
		if err != nil {
			return withRetryInfo(err)
		}
		defer messages.call.End()
		counted := countedStream{ServerStream: stream, receive: messages.receiveOnly}
		if method.ClientStreams {
			counted.receive = messages.receiveNext
		}
		return withRetryInfo(method.Handler(api, counted))
	}
}

// countWatch counts a watch against the budget only until its request has been read.
func (s session) countWatch(method string, handle grpc.StreamHandler, most int64) grpc.StreamHandler {
	return func(api any, stream grpc.ServerStream) error {
		messages, err := s.beginGRPC(stream.Context(), most)
		if err == nil {
			defer messages.call.End()
			err = handle(api, countedStream{ServerStream: stream, receive: func(into any) error {
				defer messages.call.End()
				return messages.receiveOnly(into)
			}})
		}
		s.metrics.recordCall(stream.Context(), overGRPC, method, err)
		return withRetryInfo(err)
	}
}

type countedStream struct {
	grpc.ServerStream
	receive func(into any) error
}

func (s countedStream) RecvMsg(into any) error { return s.receive(into) }

// withRetryInfo repeats a Failure's pause in gRPC's standard form. It goes last, since clients may read only the first detail.
func withRetryInfo(err error) error {
	if err == nil {
		return nil
	}
	if pause := billetv1.FailureOf(err).GetRetryAfter(); pause.AsDuration() > 0 {
		return withDetails(statusOf(err), &errdetails.RetryInfo{RetryDelay: pause})
	}
	return err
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
	// By the last name, the Go client tells this release from the first, which ignores the newer options of Allocate.
	for _, service := range []string{
		"", allocation.AllocationService_ServiceDesc.ServiceName, billetv1.Allocator_ServiceDesc.ServiceName,
		billetv1.Allocator_ListMatches_FullMethodName,
	} {
		g.health.SetServingStatus(service, state)
	}
}
