package client_test

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/certs"
)

// federation is a CA, with a matchmaker's identity on disk.
type federation struct {
	t   *testing.T
	ca  *certs.Authority
	dir string
}

func newFederation(t *testing.T) *federation {
	t.Parallel()
	f := &federation{t: t, ca: newAuthority(t), dir: t.TempDir()}
	require.NoError(t, issue(t, f.ca, "first", certs.Matchmaker).WriteDir(f.dir))
	return f
}

func newAuthority(t *testing.T) *certs.Authority {
	ca, err := certs.NewAuthority("test")
	require.NoError(t, err)
	return ca
}

func issue(t *testing.T, ca *certs.Authority, name string, role certs.Role) certs.Bundle {
	request := certs.Request{Name: name, Role: role}
	if role == certs.Region {
		request.Hosts = []string{"127.0.0.1"}
	}
	bundle, err := ca.Issue(request)
	require.NoError(t, err)
	return bundle
}

func (f *federation) client(options client.Options, regions ...*region) *client.Client {
	options.TLSDir, options.Logger = f.dir, slog.New(slog.DiscardHandler)
	for _, r := range regions {
		options.Endpoints = append(options.Endpoints, r.Addr().String())
	}
	c, err := client.New(options)
	require.NoError(f.t, err)
	f.t.Cleanup(c.Close)
	return c
}

// region is a real gRPC server behind mTLS whose answers a test scripts, and whose link it can freeze.
type region struct {
	billetv1.UnimplementedAllocatorServer
	net.Listener
	name   string
	server *grpc.Server
	health *health.Server
	answer func(ctx context.Context, try int) error
	// probed tells whoever is listening of each health check.
	probed chan struct{}
	// thawed is nil, or closed when the link carries bytes again.
	thawed atomic.Pointer[chan struct{}]

	mu    sync.Mutex
	calls []string
}

func (f *federation) region(name string, answer func(ctx context.Context, try int) error) *region {
	r := f.regionWith(issue(f.t, f.ca, name, certs.Region), name, answer)
	r.health.SetServingStatus(billetv1.Allocator_ListMatches_FullMethodName, grpc_health_v1.HealthCheckResponse_SERVING)
	return r
}

// olderRegion answers health checks as the first release does.
func (f *federation) olderRegion(name string) *region {
	return f.regionWith(issue(f.t, f.ca, name, certs.Region), name, nil)
}

func (f *federation) regionWith(bundle certs.Bundle, name string, answer func(ctx context.Context, try int) error) *region {
	material, err := certs.Parse(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM)
	require.NoError(f.t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(f.t, err)
	r := &region{Listener: listener, name: name, answer: answer, server: grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*material.Certificate}, ClientCAs: material.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	})))}
	billetv1.RegisterAllocatorServer(r.server, r)
	r.health, r.probed = health.NewServer(), make(chan struct{})
	grpc_health_v1.RegisterHealthServer(r.server, toldHealth{r.health, r.probed})
	go func() { _ = r.server.Serve(r) }()
	f.t.Cleanup(func() {
		r.thaw()
		r.server.Stop()
	})
	return r
}

type toldHealth struct {
	*health.Server
	probed chan<- struct{}
}

func (h toldHealth) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	select {
	case h.probed <- struct{}{}:
	default:
	}
	return h.Server.Check(ctx, request)
}

func (r *region) freeze() {
	thawed := make(chan struct{})
	r.thawed.Store(&thawed)
}

func (r *region) thaw() {
	if thawed := r.thawed.Swap(nil); thawed != nil {
		close(*thawed)
	}
}

func (r *region) Accept() (net.Conn, error) {
	conn, err := r.Listener.Accept()
	return freezable{conn, r}, err
}

type freezable struct {
	net.Conn
	region *region
}

func (c freezable) Write(data []byte) (int, error) {
	if thawed := c.region.thawed.Load(); thawed != nil {
		<-*thawed
	}
	return c.Conn.Write(data)
}

// seen lists the calls so far, each as its verb and key.
func (r *region) seen() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]string(nil), r.calls...)
}

func (r *region) serve(ctx context.Context, call string) error {
	r.mu.Lock()
	r.calls = append(r.calls, call)
	try := len(r.calls)
	r.mu.Unlock()
	if r.answer == nil {
		return nil
	}
	return r.answer(ctx, try)
}

func (r *region) Allocate(ctx context.Context, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	call := "allocate " + request.Key
	if request.CheckAllClusters {
		call += " checking all"
	}
	return &billetv1.AllocateResponse{Cluster: r.name, Server: r.holds()}, r.serve(ctx, call)
}

func (r *region) holds() *allocation.AllocationResponse {
	return &allocation.AllocationResponse{GameServerName: "server-in-" + r.name}
}

func (r *region) byKey(ctx context.Context, verb string, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	call := strings.TrimSpace(verb + " " + request.Namespace + "/" + request.Key + " " + request.ServerName)
	return &billetv1.KeyResponse{Cluster: r.name, Server: r.holds()}, r.serve(ctx, call)
}

func (r *region) Lookup(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return r.byKey(ctx, "lookup", request)
}

func (r *region) Confirm(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return r.byKey(ctx, "confirm", request)
}

func (r *region) Release(ctx context.Context, request *billetv1.KeyRequest) (*billetv1.KeyResponse, error) {
	return r.byKey(ctx, "release", request)
}

func failing(code codes.Code, failure *billetv1.Failure) error {
	detailed, err := status.New(code, "scripted "+failure.Reason.String()).WithDetails(failure)
	if err != nil {
		return err
	}
	return detailed.Err()
}

func always(err error) func(context.Context, int) error {
	return func(context.Context, int) error { return err }
}

func hang(ctx context.Context, _ int) error {
	<-ctx.Done()
	return io.ErrUnexpectedEOF
}
