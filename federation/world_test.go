package federation

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/search"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

type gsap = multiclusterv1.GameServerAllocationPolicy

// world is a federation in this process: real gateways, mTLS and links, and one real
// API server in which each region has a namespace. test/routing has the separate processes.
type world struct {
	*testing.T
	cluster *sandbox.Cluster
	ca      *certs.Authority
	ports   *ports.Range
	used    int
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return newWorldAlone(t)
}

// newWorldAlone is for a test that takes all the CPU, which would make the other tests' regions miss their heartbeats.
func newWorldAlone(t *testing.T) *world {
	ca, err := certs.NewAuthority("test")
	require.NoError(t, err)
	reserved, err := ports.Reserve(50)
	require.NoError(t, err)
	t.Cleanup(reserved.Release)
	return &world{T: t, cluster: sandboxtest.Cluster(t), ca: ca, ports: reserved}
}

func (w *world) address() string {
	w.used++
	return fmt.Sprintf("127.0.0.1:%d", w.ports.Min+w.used)
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	require.Eventually(w, holds, time.Minute, 10*time.Millisecond, what)
}

func (w *world) issue(ca *certs.Authority, name string, hosts ...string) certs.Bundle {
	bundle, err := ca.Issue(certs.Request{Name: name, Role: certs.Region, Hosts: hosts})
	require.NoError(w, err)
	return bundle
}

func (w *world) source(bundle certs.Bundle) *certs.Source {
	source := certs.NewSource("test", slog.New(slog.DiscardHandler))
	require.NoError(w, source.Set(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM))
	return source
}

type region struct {
	*world
	// The first replica.
	*replica
	name, namespace string
	identity        *certs.Source
	options         Options
	gateway         gateway.Options
	// claims and checks count calls from peers. afterClaim runs before a claim is answered.
	claims, checks atomic.Int32
	pings          pingCounts
	afterClaim     atomic.Pointer[func()]
	// demand has each *peerv1.FleetDemand that peers have reported.
	demand sync.Map
	// writes stands between the allocator and its API server, for writes to GameServers.
	writes atomic.Pointer[func(*http.Request, http.RoundTripper) (*http.Response, error)]
}

type replica struct {
	federation *Federation
	addr       string
	stop       func()
}

func (w *world) region(name string, servers int, edits ...func(*region)) *region {
	r := &region{world: w, name: name, namespace: sandboxtest.Namespace(w, w.cluster), identity: w.source(w.issue(w.ca, name, "127.0.0.1"))}
	for _, edit := range edits {
		edit(r)
	}
	r.seed(servers, nil)
	r.replica = r.start(w.address())
	return r
}

func (r *region) seed(count int, edit func(int, *agonesv1.GameServer)) {
	require.NoError(r, r.cluster.Seed(r.Context(), r.namespace, count, edit))
}

// seedAndCatchUp is for when awaitAvailable could be satisfied by a count from before the last allocation.
func (r *region) seedAndCatchUp(count int) {
	r.seed(count, nil)
	require.NoError(r, r.federation.pool.CatchUp(r.Context(), r.namespace))
}

func (r *region) start(addr string, edits ...func(*Options)) *replica {
	options := r.options
	options.ClusterName, options.Namespace, options.Namespaces, options.Identity = r.name, r.namespace, []string{r.namespace}, r.identity
	options.Logger = slog.New(slog.NewTextHandler(r.Output(), nil)).With("region", r.name)
	options.Config = rest.CopyConfig(r.cluster.Config)
	options.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return interceptor{r, next} })
	for _, edit := range edits {
		edit(&options)
	}
	f, err := New(options)
	require.NoError(r, err)
	listener, err := net.Listen("tcp", addr)
	require.NoError(r, err)
	front := r.gateway
	front.GRPC, front.Identity, front.ClientCAs, front.Logger, front.Ready = listener, r.identity, r.identity, options.Logger, f.Ready
	server, err := gateway.New(f.Allocator(), countingPeer{f.Peer(), r}, front)
	require.NoError(r, err)

	run := func(task func(context.Context) error) (stop func()) {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		running.Go(func() { assert.NoError(r, task(ctx)) })
		return func() { cancel(); running.Wait() }
	}
	stopFederation, stopGateway := run(f.Run), run(server.Run)
	stop := sync.OnceFunc(func() { f.Drain(); stopGateway(); stopFederation() })
	r.Cleanup(stop)
	r.eventually("the allocator is ready", func() bool { return f.Ready() == nil })
	return &replica{federation: f, addr: addr, stop: stop}
}

func (r *region) restart() {
	r.stop()
	r.replica = r.start(r.addr)
}

type interceptor struct {
	region *region
	next   http.RoundTripper
}

func (i interceptor) RoundTrip(request *http.Request) (*http.Response, error) {
	if hook := i.region.writes.Load(); hook != nil && request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/gameservers/") {
		return (*hook)(request, i.next)
	}
	return i.next.RoundTrip(request)
}

func (r *region) onWrite(hook func(*http.Request, http.RoundTripper) (*http.Response, error)) {
	r.writes.Store(&hook)
}

// holdWrites keeps writes back until release is called. held tells of each.
func (r *region) holdWrites() (held <-chan struct{}, release func()) {
	arrived, gate := make(chan struct{}, 1000), make(chan struct{})
	r.onWrite(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		arrived <- struct{}{}
		<-gate
		return next.RoundTrip(request)
	})
	release = sync.OnceFunc(func() { r.writes.Store(nil); close(gate) })
	r.Cleanup(release)
	return arrived, release
}

func (r *region) refuseWrites(code int) {
	r.onWrite(func(*http.Request, http.RoundTripper) (*http.Response, error) {
		return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader("no writes today"))}, nil
	})
}

type countingPeer struct {
	peerv1.PeerServer
	region *region
}

func (p countingPeer) Claim(ctx context.Context, request *peerv1.ClaimRequest) (*peerv1.ClaimResponse, error) {
	p.region.claims.Add(1)
	reply, err := p.PeerServer.Claim(ctx, request)
	if hook := p.region.afterClaim.Swap(nil); hook != nil {
		(*hook)()
	}
	return reply, err
}

func (p countingPeer) Check(ctx context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	p.region.checks.Add(1)
	return p.PeerServer.Check(ctx, request)
}

// loseNextAnswer lets the region's next claim succeed, and then loses all that it says over the path.
func (r *region) loseNextAnswer(path *link.Link) {
	hook := path.LoseReplies
	r.afterClaim.Store(&hook)
}

// proxy opens a path to an address that can be delayed and cut.
func (w *world) proxy(addr string) *link.Link {
	path, err := link.Listen(w.address(), func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) })
	require.NoError(w, err)
	w.Cleanup(path.Close)
	return path
}

// use gives this region a policy for another, or for itself, and returns the path between them once it works.
func (r *region) use(other *region, priority int32, edits ...func(*gsap)) *link.Link {
	path := r.proxy(other.addr)
	r.policy(other.name, other.namespace, path.Addr(), priority, edits...)
	r.awaitReason(other.name, "Connected", "Local")
	return path
}

func (r *region) policy(name, namespace, endpoint string, priority int32, edits ...func(*gsap)) {
	policy := &gsap{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name},
		Spec: multiclusterv1.PolicySpec{Priority: priority, Weight: 100, ConnectionInfo: multiclusterv1.ConnectionInfo{
			ClusterName: name, Namespace: namespace, AllocationEndpoints: []string{endpoint},
		}},
	}
	for _, edit := range edits {
		edit(policy)
	}
	require.NoError(r, r.cluster.Client.Create(r.Context(), policy))
}

func (r *region) editPolicy(name string, edit func(*gsap)) {
	policy := r.stored(name)
	before := policy.DeepCopy()
	edit(policy)
	require.NoError(r, r.cluster.Client.Patch(r.Context(), policy, client.MergeFrom(before)))
}

func (r *region) stored(name string) *gsap {
	policy := &gsap{}
	assert.NoError(r, r.cluster.Client.Get(r.Context(), client.ObjectKey{Namespace: r.namespace, Name: name}, policy))
	return policy
}

func (r *region) status() *billetv1.StatusResponse {
	reply, err := r.api().Status(r.Context(), &billetv1.StatusRequest{Namespace: r.namespace})
	assert.NoError(r, err)
	return reply
}

func (r *region) statusOf(policy string) *billetv1.PolicyStatus {
	for _, s := range r.status().GetPolicies() {
		if s.GetPolicy() == policy {
			return s
		}
	}
	return nil
}

func (r *region) awaitReason(policy string, reasons ...string) {
	r.Helper()
	require.EventuallyWithT(r, func(t *assert.CollectT) {
		s := r.statusOf(policy)
		assert.Contains(t, reasons, s.GetReason(), s.GetMessage())
	}, time.Minute, 10*time.Millisecond)
}

func (r *region) awaitAvailable(policy string, servers uint32) {
	r.Helper()
	r.eventually("the capacity is known", func() bool { return r.statusOf(policy).GetAvailable() == servers })
}

func (r *replica) api() billetv1.AllocatorServer { return r.federation.Allocator() }

func (r *region) request(edits ...func(*billetv1.AllocateRequest)) *billetv1.AllocateRequest {
	request := &billetv1.AllocateRequest{Allocation: &allocation.AllocationRequest{
		Namespace: r.namespace, MultiClusterSetting: &allocation.MultiClusterSetting{Enabled: true},
	}}
	for _, edit := range edits {
		edit(request)
	}
	return request
}

func key(text string) func(*billetv1.AllocateRequest) {
	return func(request *billetv1.AllocateRequest) { request.Key = text }
}

func hereOnly(request *billetv1.AllocateRequest) { request.Allocation.MultiClusterSetting = nil }

func (r *region) allocate(edits ...func(*billetv1.AllocateRequest)) (*billetv1.AllocateResponse, error) {
	return r.api().Allocate(r.Context(), r.request(edits...))
}

func (r *region) mustAllocate(edits ...func(*billetv1.AllocateRequest)) *billetv1.AllocateResponse {
	r.Helper()
	reply, err := r.allocate(edits...)
	require.NoError(r, err)
	return reply
}

// count reads how many of the region's servers are in a state.
func (r *region) count(state agonesv1.State) (n int) {
	var servers agonesv1.GameServerList
	assert.NoError(r, r.cluster.Client.List(r.Context(), &servers, client.InNamespace(r.namespace)))
	for _, server := range servers.Items {
		if server.Status.State == state {
			n++
		}
	}
	return n
}

func (r *region) awaitCount(state agonesv1.State, n int) {
	r.Helper()
	r.eventually(fmt.Sprintf("%s has %d %s servers", r.name, n, state), func() bool { return r.count(state) == n })
}

// agones is a peer that offers only the Agones service, and answers as the test says.
type agones struct {
	allocation.UnimplementedAllocationServiceServer
	path   *link.Link
	calls  atomic.Int32
	answer func(context.Context, *allocation.AllocationRequest) (*allocation.AllocationResponse, error)
}

func (a *agones) Allocate(ctx context.Context, request *allocation.AllocationRequest) (*allocation.AllocationResponse, error) {
	a.calls.Add(1)
	return a.answer(ctx, request)
}

func (r *region) useAgones(
	name string, priority int32,
	answer func(context.Context, *allocation.AllocationRequest) (*allocation.AllocationResponse, error), edits ...func(*gsap),
) *agones {
	material := r.source(r.issue(r.ca, name, "127.0.0.1")).Current()
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*material.Certificate}, ClientCAs: material.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
	})))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r, err)
	peer := &agones{answer: answer, path: r.proxy(listener.Addr().String())}
	allocation.RegisterAllocationServiceServer(server, peer)
	go func() { _ = server.Serve(listener) }()
	r.Cleanup(server.Stop)
	r.policy(name, "theirs", peer.path.Addr(), priority, edits...)
	r.awaitReason(name, "AgonesOnly")
	return peer
}

// story is each attempt as "cluster outcome".
func story(attempts []*billetv1.Attempt) (lines []string) {
	for _, attempt := range attempts {
		lines = append(lines, attempt.GetCluster()+" "+search.OutcomeName(attempt.GetOutcome()))
	}
	return lines
}

func (w *world) failure(err error, code codes.Code, reason billetv1.Failure_Reason) *billetv1.Failure {
	w.Helper()
	require.Equal(w, code, status.Code(err), "%v", err)
	require.Equal(w, reason, billetv1.FailureOf(err).GetReason(), "%v", err)
	return billetv1.FailureOf(err)
}

func wantOf(r *region) peers.Want {
	return peers.Want{Namespace: r.namespace, Selectors: hashSelectors(nil)}
}
