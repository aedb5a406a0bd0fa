package simulation

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/peer"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation"
	"github.com/billet-project/billet/gateway"
	"github.com/billet-project/billet/test/internal/memnet"
	"github.com/billet-project/billet/test/internal/promises"
)

const (
	gatewayPort = 8443
	gossipPort  = 7946
)

// replica is one allocator, through its restarts.
type replica struct {
	promises.Replica
	entry   billetv1.AllocatorClient
	process atomic.Pointer[process]
}

// process is what `billet allocator` runs.
type process struct {
	*memnet.Host
	gateway *gateway.Gateway
	backEnd *federation.Federation
	// serving is what the last readiness probe found.
	serving atomic.Bool

	stopping          bool
	stopServing, exit context.CancelFunc
	exited            chan struct{}
}

func (p *process) address(port uint16) string { return netip.AddrPortFrom(p.IP, port).String() }

func (w *world) start(r *replica, ip netip.Addr) {
	region := w.regions[r.Region]
	p := &process{Host: w.network.Host(r.Region, ip), exited: make(chan struct{})}
	log := w.log.With("region", r.Region, "replica", r.Index)
	config := region.api.Config()
	config.Wrap(p.Through)
	config.Wrap(w.sabotage)
	p.backEnd = must(federation.New(federation.Options{
		Config: config, ClusterName: r.Region, Namespace: ownNamespace, Identity: region.identity, Network: p.Host,
		GossipAddr: p.address(gossipPort), GossipJoin: []string{"service/" + replicasService}, RetryGrace: takeBackGrace, Logger: log,
	}))
	callerAhead := func(ctx context.Context) time.Duration {
		caller, _ := peer.FromContext(ctx)
		return w.clockAhead[w.network.HostAt(caller.Addr).Zone] - w.clockAhead[r.Region]
	}
	answered := func(reply *billetv1.AllocateResponse, err error) {
		if history := w.history.Load(); history != nil && !p.Dead() {
			history.Answered(r.Replica, time.Now(), reply, err)
		}
	}
	allocator := observedAllocator{p.backEnd.Allocator(), answered}
	p.gateway = must(gateway.New(allocator, skewedPeer{p.backEnd.Peer(), callerAhead}, gateway.Options{
		GRPC: must(p.Listen(p.address(gatewayPort))), Identity: region.identity, ClientCAs: region.identity,
		MaxConnectionAge: w.connectionAge, Ready: p.backEnd.Ready, Logger: log,
	}))

	alive, exit := context.WithCancel(context.Background())
	serving, stopServing := context.WithCancel(alive)
	p.exit, p.stopServing = exit, stopServing
	r.process.Store(p)
	w.running.Go(func() {
		defer close(p.exited)
		defer p.Kill()
		var tasks errgroup.Group
		tasks.Go(func() error { defer exit(); return p.backEnd.Run(alive) })
		tasks.Go(func() error { defer exit(); return p.gateway.Run(serving) })
		if err := tasks.Wait(); err != nil && !p.Dead() {
			w.t.Errorf("%v failed: %v", r.Replica, err)
		}
	})
}

// kill is SIGKILL. The process's goroutines wind down unheard.
func (p *process) kill() {
	p.Kill()
	p.exit()
}

// stop is SIGTERM.
func (p *process) stop(servingFor time.Duration) {
	p.stopping = true
	p.gateway.Drain()
	time.AfterFunc(servingFor, func() {
		p.backEnd.Drain()
		p.stopServing()
	})
}

func (p *process) ready() error {
	if p.Dead() || p.Frozen() {
		return errors.New("it does not answer")
	}
	return p.gateway.Ready()
}

// observedAllocator shows what a gateway was given to answer with, which its caller may never hear.
type observedAllocator struct {
	billetv1.AllocatorServer
	answered func(*billetv1.AllocateResponse, error)
}

func (o observedAllocator) Allocate(ctx context.Context, request *billetv1.AllocateRequest) (*billetv1.AllocateResponse, error) {
	reply, err := o.AllocatorServer.Allocate(ctx, request)
	o.answered(reply, err)
	return reply, err
}
