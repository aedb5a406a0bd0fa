package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/bench"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/test/bench/gauge"
)

// allocator is a real process that serves one namespace. To other allocators it is a region,
// although all share the lab's API server: only one region of a measurement writes.
type allocator struct {
	*proc.Process
	lab                                 *lab
	spec                                proc.Spec
	name, namespace                     string
	addr, healthAddr, gossipAddr, certs string
	conn                                *grpc.ClientConn
}

// identity issues a certificate, and returns its folder.
func (l *lab) identity(name string, role certs.Role) string {
	request := certs.Request{Name: name, Role: role}
	if role == certs.Region {
		request.Hosts = []string{ports.Loopback}
	}
	l.names++
	dir := filepath.Join(l.dir.Path, "identities", fmt.Sprint(name, "-", l.names))
	check(must(l.authority.Issue(request)).WriteDir(dir))
	return dir
}

// startAllocator runs a region's allocator until the group ends.
func (l *lab) startAllocator(name, namespace string, args ...string) *allocator {
	taken := must(l.ports.Take(3))
	a := &allocator{lab: l, name: name, namespace: namespace, addr: ports.Addr(taken[0]), healthAddr: ports.Addr(taken[1]),
		gossipAddr: ports.Addr(taken[2])}
	a.certs = l.identity(name, certs.Region)
	a.spec = proc.Spec{Path: l.billet, Log: a.certs + ".log", Args: append([]string{
		"allocator", "--kubeconfig=" + l.cluster.Kubeconfig, "--cluster-name=" + name, "--namespaces=" + namespace,
		"--tls-dir=" + a.certs, "--client-ca-dir=" + l.caDir(), "--bind-address=" + ports.Loopback, "--gossip-addr=" + a.gossipAddr,
		fmt.Sprint("--grpc-port=", taken[0]), fmt.Sprint("--http-port=", taken[0]), fmt.Sprint("--health-port=", taken[1]),
	}, slices.Concat(l.allocatorArgs, args)...)}
	a.start()
	a.conn = l.dial(a.addr)
	return a
}

func (a *allocator) start() {
	a.Process = must(proc.Start(a.spec))
	a.lab.atEnd(a.Kill)
	a.lab.timeUntil(a.name+" is ready", func() bool {
		if a.Ended() {
			check(fmt.Errorf("%s exited:\n%s", a.name, proc.Tail(a.spec.Log, 10)))
		}
		_, err := a.get("/ready")
		return err == nil
	})
}

func (a *allocator) get(path string) ([]byte, error) {
	return send(a.lab.ctx, http.DefaultClient, http.MethodGet, "http://"+a.healthAddr+path, "text/plain", nil)
}

func (a *allocator) metric(series string) float64 {
	return must(gauge.Metric(string(must(a.get("/metrics"))), series))
}

func (a *allocator) status() *billetv1.StatusResponse {
	return must(billetv1.NewAllocatorClient(a.conn).Status(a.lab.ctx, &billetv1.StatusRequest{Namespace: a.namespace}))
}

// awaitPolicies waits until this many policies are usable.
func (a *allocator) awaitPolicies(usable int) {
	a.lab.timeUntil(fmt.Sprintf("%s has %d usable policies", a.name, usable), func() bool {
		count := 0
		for _, policy := range a.status().GetPolicies() {
			if policy.GetReady() && policy.Available != nil {
				count++
			}
		}
		return count == usable
	})
}

func (a *allocator) asking(request *allocation.AllocationRequest, keyed bool) bench.Target {
	return bench.Target{Conns: []*grpc.ClientConn{a.conn}, Request: request, Keyed: keyed}
}

// emptyCall costs what any call on the matchmaker's connection must: TLS, HTTP/2 and gRPC, at both ends.
func (a *allocator) emptyCall(ctx context.Context, _ int) error {
	_, err := healthv1.NewHealthClient(a.conn).Check(ctx, &healthv1.HealthCheckRequest{})
	return err
}

// askingLikeOurClient promises to speak only gRPC, as package client does. A stock
// client does not promise that, so on a port shared with REST it is served through net/http.
func (a *allocator) askingLikeOurClient(request *allocation.AllocationRequest, keyed bool) bench.Target {
	return bench.Target{Conns: []*grpc.ClientConn{a.lab.dial(a.addr, "h2", certs.OnlyGRPC)}, Request: request, Keyed: keyed}
}

// dial connects as a matchmaker until the group ends.
func (l *lab) dial(addr string, protocols ...string) *grpc.ClientConn {
	identity := must(sandbox.LoadTLS(l.identity("matchmaker", certs.Matchmaker)))
	identity.NextProtos = protocols
	conn := must(grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(credentials.NewTLS(identity))))
	l.atEnd(func() { _ = conn.Close() })
	check(bench.Target{Conns: []*grpc.ClientConn{conn}}.Connect(l.ctx))
	return conn
}

// roleLabel lets a request choose among an entry point's policies.
const roleLabel = "role"

// route is where a policy leads.
type route struct {
	cluster, role, endpoint, namespace string
	priority                           int32
}

func (a *allocator) route(role, endpoint string, priority int32) route {
	return route{cluster: a.name, role: role, endpoint: endpoint, namespace: a.namespace, priority: priority}
}

func (r route) policyName() string { return r.cluster + "-" + r.role }

// startEntry runs an allocator that has no servers, and a policy for each route.
func (l *lab) startEntry(routes ...route) *allocator {
	namespace := l.newNamespace("entry")
	l.each(len(routes), func(ctx context.Context, number int) error {
		r := routes[number]
		return l.cluster.Client.Create(ctx, &multiclusterv1.GameServerAllocationPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: r.policyName(), Labels: map[string]string{roleLabel: r.role}},
			Spec: multiclusterv1.PolicySpec{Priority: r.priority, Weight: 100, ConnectionInfo: multiclusterv1.ConnectionInfo{
				ClusterName: r.cluster, Namespace: r.namespace, AllocationEndpoints: []string{r.endpoint},
			}},
		})
	})
	entry := l.startAllocator("entry", namespace)
	entry.awaitPolicies(len(routes))
	return entry
}

// via is a request that may use only the policies with this role.
func (a *allocator) via(role string) *allocation.AllocationRequest {
	r := request(a.namespace, true)
	r.MultiClusterSetting.PolicySelector = &allocation.LabelSelector{MatchLabels: map[string]string{roleLabel: role}}
	return r
}

// wire is a link that counts the bytes it carries, both ways.
type wire struct {
	*link.Link
	bytes atomic.Int64
}

func (l *lab) wireTo(addr string, roundTrip time.Duration) *wire {
	w := &wire{}
	w.Link = must(link.Listen(ports.Addr(must(l.ports.Take(1))[0]), func(ctx context.Context) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		return countingConn{conn, &w.bytes}, err
	}))
	l.atEnd(w.Close)
	w.Delay(roundTrip, 0)
	return w
}

type countingConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countingConn) Read(buffer []byte) (int, error) {
	size, err := c.Conn.Read(buffer)
	c.bytes.Add(int64(size))
	return size, err
}

func (c countingConn) Write(buffer []byte) (int, error) {
	c.bytes.Add(int64(len(buffer)))
	return c.Conn.Write(buffer)
}
