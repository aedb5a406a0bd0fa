package matches

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/memapi"
)

const (
	regions, perRegion = 10, 5000
	roundTrip          = 50 * time.Millisecond
)

// BenchmarkMatches runs ten allocators in this process, with real mTLS over delayed links. Their API servers are in memory.
func BenchmarkMatches(b *testing.B) {
	entry := startRegions(b)
	page := func(request *billetv1.ListMatchesRequest, want int) func(*testing.B) {
		request.Namespace = sandbox.Namespace
		return func(b *testing.B) {
			for b.Loop() {
				page, err := entry.ListMatches(b.Context(), request)
				require.NoError(b, err)
				require.Len(b, page.GetMatches(), want, "%v", page.GetWarnings())
				require.Empty(b, page.GetUnreachable())
				request.PageToken = page.GetNextPageToken()
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms")
		}
	}
	player := []*allocation.GameServerSelector{{Lists: map[string]*allocation.ListSelector{"players": {ContainsValue: "r7-4321-2"}}}}
	b.Run("page=100", page(&billetv1.ListMatchesRequest{}, 100))
	b.Run("page=1000", page(&billetv1.ListMatchesRequest{PageSize: 1000}, 1000))
	b.Run("one-player", page(&billetv1.ListMatchesRequest{Selectors: player}, 1))
	b.Run("watch-until-synced", func(b *testing.B) {
		for b.Loop() {
			require.Equal(b, regions*perRegion, countPresent(b, entry))
		}
		b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms")
	})
}

func countPresent(b *testing.B, entry billetv1.AllocatorClient) (present int) {
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	stream, err := entry.WatchMatches(ctx, &billetv1.WatchMatchesRequest{Namespace: sandbox.Namespace})
	require.NoError(b, err)
	for {
		message, err := stream.Recv()
		require.NoError(b, err)
		for _, event := range message.GetEvents() {
			if event.GetType() != billetv1.MatchEvent_PRESENT {
				return present
			}
			present++
		}
	}
}

func startRegions(b *testing.B) billetv1.AllocatorClient {
	log := slog.New(slog.DiscardHandler)
	authority, err := certs.NewAuthority("bench")
	require.NoError(b, err)
	bundle, err := authority.Issue(certs.Request{Name: "region", Role: certs.Region, Hosts: []string{ports.Loopback}})
	require.NoError(b, err)
	identity := certs.NewSource("region", log)
	require.NoError(b, identity.Set(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM))
	reserved, err := ports.Reserve(regions)
	require.NoError(b, err)
	b.Cleanup(reserved.Release)

	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	var entryAPI *memapi.Server
	var entryAddr string
	for i := range regions {
		name, api := fmt.Sprint("r", i), memapi.New(1)
		fill(b, api, name)
		listener, err := net.Listen("tcp", ports.Addr(0))
		require.NoError(b, err)
		if i == 0 {
			entryAPI, entryAddr = api, listener.Addr().String()
		}
		backEnd, err := federation.New(federation.Options{Config: api.Config(), ClusterName: name, Identity: identity, Logger: log})
		require.NoError(b, err)
		front, err := gateway.New(backEnd.Allocator(), backEnd.Peer(), gateway.Options{
			GRPC: listener, Identity: identity, ClientCAs: identity, Logger: log,
		})
		require.NoError(b, err)
		running.Go(func() { assert.NoError(b, backEnd.Run(b.Context())) })
		running.Go(func() { assert.NoError(b, front.Run(b.Context())) })
		sandboxtest.Eventually(b, name+" is ready", backEnd.Ready)

		path, err := link.Listen(fmt.Sprintf("%s:%d", ports.Loopback, reserved.Min+i), func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		})
		require.NoError(b, err)
		b.Cleanup(path.Close)
		path.Delay(roundTrip, 0)
		create(b, entryAPI, memapi.Policies, multiclusterv1.GameServerAllocationPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: multiclusterv1.PolicySpec{Weight: 100, ConnectionInfo: multiclusterv1.ConnectionInfo{
				ClusterName: name, Namespace: sandbox.Namespace, AllocationEndpoints: []string{path.Addr()},
			}},
		})
	}
	material := identity.Current()
	conn, err := grpc.NewClient("passthrough:///"+entryAddr, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*material.Certificate}, RootCAs: material.Pool(),
	})))
	require.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	entry := billetv1.NewAllocatorClient(conn)
	sandboxtest.Eventually(b, "every region answers", func() error {
		page, err := entry.ListMatches(b.Context(), &billetv1.ListMatchesRequest{Namespace: sandbox.Namespace, PageSize: regions})
		if err == nil && page.GetMatches()[regions-1].GetCluster() != fmt.Sprint("r", regions-1) {
			return fmt.Errorf("the page is %v", page)
		}
		return err
	})
	return entry
}

// fill gives a region its matches, each with four players.
func fill(b *testing.B, api *memapi.Server, region string) {
	for i := range perRegion {
		var players []string
		for seat := range 4 {
			players = append(players, fmt.Sprintf("%s-%d-%d", region, i, seat))
		}
		create(b, api, memapi.GameServers, agonesv1.GameServer{
			ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprintf("arena-%05d", i), Annotations: map[string]string{agonesv1.DevAddressAnnotation: ports.Loopback},
				Labels: map[string]string{agonesv1.FleetLabel: "arena", agonesv1.GameServerSetLabel: "arena-x7k2p", "mode": "ranked"},
			},
			Status: agonesv1.GameServerStatus{
				State: agonesv1.StateAllocated, Lists: map[string]agonesv1.List{"players": {Capacity: 10, Values: players}},
			},
		})
	}
}

func create(b *testing.B, api *memapi.Server, resource memapi.Resource, object any) {
	text, err := json.Marshal(object)
	require.NoError(b, err)
	_, err = api.Create(resource, sandbox.Namespace, text)
	require.NoError(b, err)
}
