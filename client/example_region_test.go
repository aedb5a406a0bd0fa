package client_test

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/certs"
)

// exampleRegion is what the examples call, over real mTLS: the region eu with one free server, a match in us, and a silent asia.
type exampleRegion struct {
	billetv1.UnimplementedAllocatorServer
	endpoint, tlsDir string
	server           *grpc.Server

	mu sync.Mutex
	// holder is the key that has the server, or empty.
	holder string
}

var (
	exampleServer = &allocation.AllocationResponse{
		GameServerName: "arena-x7k2p", Address: "203.0.113.7",
		Ports: []*allocation.AllocationResponse_GameServerStatusPort{{Name: "game", Port: 7654}},
	}
	exampleMatch = &billetv1.Match{Cluster: "us", ServerName: "arena-9fz4q", Id: "1"}
)

// must stands in for require, as an example has no *testing.T.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startExampleRegion() *exampleRegion {
	ca := must(certs.NewAuthority("example"))
	bundle := must(ca.Issue(certs.Request{Name: "eu", Role: certs.Region, Hosts: []string{"127.0.0.1"}}))
	material := must(certs.Parse(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	r := &exampleRegion{endpoint: listener.Addr().String(), tlsDir: must(os.MkdirTemp("", "billet-example"))}
	if err := must(ca.Issue(certs.Request{Name: "lobby", Role: certs.Matchmaker})).WriteDir(r.tlsDir); err != nil {
		panic(err)
	}
	r.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*material.Certificate}, ClientCAs: material.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	})))
	checks := health.NewServer()
	checks.SetServingStatus(billetv1.Allocator_ListMatches_FullMethodName, grpc_health_v1.HealthCheckResponse_SERVING)
	grpc_health_v1.RegisterHealthServer(r.server, checks)
	billetv1.RegisterAllocatorServer(r.server, r)
	go func() { _ = r.server.Serve(listener) }()
	return r
}

func (r *exampleRegion) stop() {
	r.server.Stop()
	_ = os.RemoveAll(r.tlsDir)
}

func exampleClient() (billet *client.Client, stop func()) {
	r := startExampleRegion()
	billet = must(client.New(client.Options{Endpoints: []string{r.endpoint}, TLSDir: r.tlsDir}))
	return billet, func() {
		billet.Close()
		r.stop()
	}
}

func (r *exampleRegion) Allocate(_ context.Context, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	replayed := r.holder == request.Key
	if r.holder != "" && !replayed {
		return nil, failing(codes.ResourceExhausted, &billetv1.Failure{Reason: billetv1.Failure_NO_SERVER})
	}
	r.holder = request.Key
	return &billetv1.AllocateResponse{Cluster: "eu", Server: exampleServer, Replayed: replayed}, nil
}

func (r *exampleRegion) Lookup(_ context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holder != request.Key {
		return nil, failing(codes.NotFound, &billetv1.Failure{Reason: billetv1.Failure_KEY_NOT_FOUND})
	}
	return &billetv1.KeyResponse{Cluster: "eu", Server: exampleServer}, nil
}

func (r *exampleRegion) Release(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	held, err := r.Lookup(ctx, request)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holder = ""
	return held, nil
}

func (*exampleRegion) ListMatches(context.Context, *billetv1.ListMatchesRequest) (*billetv1.ListMatchesResponse, error) {
	return &billetv1.ListMatchesResponse{Matches: []*billetv1.Match{exampleMatch}, Unreachable: []string{"asia"}}, nil
}

func (*exampleRegion) WatchMatches(_ *billetv1.WatchMatchesRequest, stream billetv1.Allocator_WatchMatchesServer) error {
	err := stream.Send(&billetv1.WatchMatchesResponse{Events: []*billetv1.MatchEvent{
		{Type: billetv1.MatchEvent_PRESENT, Cluster: "us", Match: exampleMatch},
		{Type: billetv1.MatchEvent_SYNCED},
		{Type: billetv1.MatchEvent_ENDED, Cluster: "us", Match: exampleMatch, End: &billetv1.MatchEnd{Reason: billetv1.MatchEnd_CRASHED}},
	}})
	if err != nil {
		return err
	}
	return hang(stream.Context(), 0)
}
