package sandbox

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/billet-project/billet/api/allocation"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
)

// stockAgones offers the Agones service and nothing else. It passes on no header, so it remembers no key.
type stockAgones struct {
	allocation.UnimplementedAllocationServiceServer
	region allocation.AllocationServiceClient
}

func (s stockAgones) Allocate(ctx context.Context, request *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
	// Agones finishes an allocation whose caller has left, and takes nothing back.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return s.region.Allocate(ctx, request)
}

func (f *Federation) serveStockAgones(r *Region) (link.Dial, error) {
	identity, err := LoadTLS(r.TLSDir)
	if err != nil {
		return nil, err
	}
	conn, err := f.Dial(r.Allocators[0].Addr)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(identity)))
	f.closers = append(f.closers, func() { _ = conn.Close() }, server.Stop)
	allocation.RegisterAllocationServiceServer(server, stockAgones{region: allocation.NewAllocationServiceClient(conn)})
	listener, err := net.Listen("tcp", ports.Addr(0))
	if err != nil {
		return nil, err
	}
	go func() { _ = server.Serve(listener) }() // ends with Stop
	return func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}, nil
}
