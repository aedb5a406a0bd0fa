package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/node"
	"github.com/billet-project/billet/internal/sandbox/ports"
	"github.com/billet-project/billet/internal/sandbox/proc"
)

// systemNamespace is Billet's own, in every region.
const systemNamespace = "billet-system"

// RegionOptions describe one region.
type RegionOptions struct {
	Name string
	// Priority and Weight go in the region's policy. A zero weight means 100; drain with EditPolicy.
	Priority int32
	Weight   int64
	// Allocators is the number of replicas. Zero means 1.
	Allocators int
	// Servers is the size of the Fleet, which is all Ready when the region has started.
	Servers int32
	// Seats, if set, suits the Fleet to the example matchmaker: each server has a list "players" of this capacity, and acknowledges.
	Seats int
	// Simulated gives the Fleet Pods without processes.
	Simulated bool
	// NoController leaves out the controller, the Nodes and the Fleet, for a region that will be seeded.
	NoController bool
	// StockAgones shows other regions only the Agones service, as a cluster without Billet would.
	StockAgones bool
	// Installed gives Billet's processes a service account and the identity's Secret, and shows them as Deployments and Pods.
	// `billet doctor` and `billet why` read those.
	Installed bool
	// Nodes and PodsPerNode are as in node.Options, but zero Nodes means enough for twice the Fleet.
	Nodes, PodsPerNode int
	// HostPorts is the least size of the controller's port range. Zero means 99, which simulated
	// servers reuse from Node to Node, but real ones cannot.
	HostPorts int
	// AllocatorArgs and ControllerArgs follow the sandbox's own flags.
	AllocatorArgs, ControllerArgs []string
	// AllocatorEnv is the allocators' whole environment, as NAME=value.
	AllocatorEnv []string
}

// Region is a cluster with Billet running in it.
type Region struct {
	*Cluster
	Name string
	// Controller and Nodes are nil with NoController.
	Controller *Service
	Nodes      *node.Pool
	Allocators []*Service
	// SecondController is nil until StartSecondController.
	SecondController *Service
	// Endpoint is the link from callers to the region's load balancer.
	Endpoint *link.Link
	// TLSDir holds the region's identity.
	TLSDir string

	options   RegionOptions
	hostPorts *ports.Range
	// inbound is how other regions' links reach this one.
	inbound link.Dial
	// stopShowing is nil unless the region is Installed.
	stopShowing func()
}

// plan gives the region its identity and addresses, so that others can refer to it before it runs.
func (f *Federation) plan(options RegionOptions) (*Region, error) {
	r := &Region{Name: options.Name, options: options}
	var err error
	if r.TLSDir, err = f.identity(certs.Request{Name: r.Name, Role: certs.Region, Hosts: []string{ports.Loopback, "localhost"}}); err != nil {
		return nil, err
	}
	for i := range cmp.Or(options.Allocators, 1) {
		taken, err := f.ports.Take(3)
		if err != nil {
			return nil, err
		}
		r.Allocators = append(r.Allocators, &Service{
			name: fmt.Sprintf("allocator-%d", i), Addr: ports.Addr(taken[0]), HealthAddr: ports.Addr(taken[1]), ConsoleAddr: ports.Addr(taken[2]),
		})
	}
	r.inbound = (&balancer{replicas: r.Allocators}).dial
	if r.Endpoint, err = f.listen(r.inbound); err == nil && options.StockAgones {
		r.inbound, err = f.serveStockAgones(r)
	}
	return r, err
}

func (f *Federation) startRegion(ctx context.Context, r *Region, progress io.Writer) (err error) {
	if r.Cluster, err = StartCluster(ctx, ClusterOptions{Manifest: f.manifest, Progress: progress}); err != nil {
		return err
	}
	for _, namespace := range []string{systemNamespace, Namespace} {
		if err := r.CreateNamespace(ctx, namespace); err != nil {
			return err
		}
	}
	credentials := r.Config
	if r.options.Installed {
		if credentials, err = r.install(ctx); err != nil {
			return err
		}
	}
	if err := kubeconfig.Write(r.path("billet.kubeconfig"), credentials, systemNamespace); err != nil {
		return err
	}
	if err := f.createPolicies(ctx, r); err != nil {
		return err
	}
	fmt.Fprintf(progress, "  %s: the API server is up\n", r.Name)
	if err := f.configureAllocators(r); err != nil {
		return err
	}
	group, starting := errgroup.WithContext(ctx)
	for _, allocator := range r.Allocators {
		group.Go(func() error { return allocator.Start(starting) })
	}
	if !r.options.NoController {
		group.Go(func() error { return f.startGames(starting, r) })
	}
	if err := group.Wait(); err != nil || !r.options.Installed {
		return err
	}
	return f.showProcesses(ctx, r)
}

func (f *Federation) configureAllocators(r *Region) error {
	taken, err := f.ports.Take(len(r.Allocators))
	if err != nil {
		return err
	}
	var gossip []string
	for _, port := range taken {
		gossip = append(gossip, ports.Addr(port))
	}
	identity := "--tls-dir=" + r.TLSDir
	if r.options.Installed {
		identity = "--tls-secret=" + identitySecret
	}
	for i, allocator := range r.Allocators {
		args := []string{
			"--cluster-name=" + r.Name, identity, "--client-ca-dir=" + f.caDir(),
			"--bind-address=" + ports.Loopback, "--grpc-port=" + portOf(allocator.Addr), "--http-port=" + portOf(allocator.Addr),
			"--console-port=" + portOf(allocator.ConsoleAddr),
		}
		if len(gossip) > 1 {
			args = append(args, "--gossip-addr="+gossip[i], "--gossip-join="+strings.Join(gossip, ","))
		}
		f.configure(r, allocator, "allocator", args, r.options.AllocatorArgs)
		allocator.spec.Env = r.options.AllocatorEnv
	}
	return nil
}

func (f *Federation) configure(r *Region, service *Service, verb string, args, extra []string) {
	common := []string{verb, "--kubeconfig=" + r.path("billet.kubeconfig"), "--health-address=" + ports.Loopback,
		"--health-port=" + portOf(service.HealthAddr)}
	service.spec = proc.Spec{Path: f.programs.Billet, Args: slices.Concat(common, args, extra), Log: r.logPath(service.name)}
}

func portOf(addr string) string { return strings.TrimPrefix(addr, ports.Loopback+":") }

func (f *Federation) startGames(ctx context.Context, r *Region) error {
	if err := r.StartControl(); err != nil {
		return err
	}
	taken, err := f.ports.Take(1)
	if err != nil {
		return err
	}
	if r.hostPorts, err = ports.Reserve(r.options.HostPorts); err != nil {
		return err
	}
	r.Nodes, err = node.Start(ctx, r.Config, node.Options{
		Name: r.Name, Nodes: cmp.Or(r.options.Nodes, 3+int(r.options.Servers)/50), PodsPerNode: r.options.PodsPerNode,
		Images: f.programs.Images(), LogDir: r.LogDir(),
	})
	if err != nil {
		return err
	}
	r.Controller = &Service{name: "controller", HealthAddr: ports.Addr(taken[0])}
	f.configure(r, r.Controller, "controller", []string{
		"--sidecar-image=" + SidecarImage, "--min-port=" + strconv.Itoa(r.hostPorts.Min), "--max-port=" + strconv.Itoa(r.hostPorts.Max),
	}, r.options.ControllerArgs)
	if err := r.Controller.Start(ctx); err != nil {
		return err
	}
	if err := r.Apply(ctx, r.GameFleet()); err != nil {
		return err
	}
	return r.AwaitReady(ctx, int(r.options.Servers))
}

// GameFleet is the manifest of the Fleet that the region starts with.
func (r *Region) GameFleet() []byte {
	image := GameImage
	if r.options.Simulated {
		image = node.SimulatedGame
	}
	if r.options.Seats > 0 {
		return fmt.Appendf(nil, seatedManifest, Namespace, Fleet, r.options.Servers, r.options.Seats, image)
	}
	return FleetManifest(Namespace, Fleet, image, r.options.Servers)
}

// StartSecondController runs another replica of a region's controller from the given binary. args follow the first one's flags.
func (f *Federation) StartSecondController(ctx context.Context, r *Region, billet string, args ...string) error {
	taken, err := f.ports.Take(1)
	if err != nil {
		return err
	}
	second := &Service{name: "controller-1", HealthAddr: ports.Addr(taken[0])}
	second.spec = proc.Spec{
		Path: billet, Log: r.logPath(second.name),
		Args: slices.Concat(r.Controller.spec.Args, []string{"--health-port=" + portOf(second.HealthAddr)}, args),
	}
	r.SecondController = second
	return second.Start(ctx)
}

func (r *Region) services() []*Service {
	all := append([]*Service{r.Controller, r.SecondController}, r.Allocators...)
	return slices.DeleteFunc(all, func(s *Service) bool { return s == nil })
}

func (r *Region) close() {
	if r.stopShowing != nil {
		r.stopShowing()
	}
	for _, service := range r.services() {
		service.Kill()
	}
	if r.Nodes != nil {
		r.Nodes.Close()
	}
	if r.hostPorts != nil {
		r.hostPorts.Release()
	}
	if r.Cluster != nil {
		r.Close()
	}
}

func (f *Federation) caDir() string { return filepath.Join(f.dir.Path, "client-ca") }
