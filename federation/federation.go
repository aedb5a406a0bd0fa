// Package federation carries out a request's plan: it asks the clusters that
// the policies allow, in order and within one deadline, until one gives a
// server. A key gets the same server again, and a server that nobody was told
// about is taken back.
package federation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/federation/internal/demand"
	"github.com/billet-project/billet/federation/internal/local"
	"github.com/billet-project/billet/federation/internal/matches"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/replicas"
	"github.com/billet-project/billet/federation/internal/rollouts"
	"github.com/billet-project/billet/federation/internal/takeback"
	"github.com/billet-project/billet/federation/internal/waiting"
	"github.com/billet-project/billet/internal/admission"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/network"
)

// watchGrace lets peers move their streams to another replica before this one ends them.
const watchGrace = 2 * time.Second

// Options configure a Federation. Only Config is required.
type Options struct {
	Config *rest.Config
	// ClusterName is this cluster's name in policies. Unset, only a policy without endpoints is local.
	ClusterName string
	// Namespace holds the allocator's own records. Unset, it is "default".
	Namespace string
	// Namespaces are the ones served. Unset, all are.
	Namespaces []string
	// NamespaceSelector is a label selector. The namespaces that match it are served too, for as long as they do. It needs Namespaces.
	NamespaceSelector string
	// Identity is presented and trusted for policies without a Secret.
	Identity *certs.Source
	// AttemptTimeout bounds an attempt whose policy has no timeout. Unset, it is 10 s.
	AttemptTimeout time.Duration
	// TotalTimeout bounds a request, apart from any time that it asks to wait or spends queued for a busy cluster. Unset, it is 30 s.
	TotalTimeout time.Duration
	// GossipAddr is the host:port on which replicas meet. Unset, this replica is alone.
	GossipAddr string
	// GossipJoin lists other replicas as host:port, or as service/NAME for the Pods behind a Service.
	GossipJoin []string
	// ReplicaPort takes the calls that replicas forward. Unset, any free port does.
	ReplicaPort int
	// MaxInFlight bounds the attempts in flight to one namespace of one cluster. More requests queue, and twenty times
	// as many are held in all. Unset, it is 1024.
	MaxInFlight int
	// KeepUnclaimed switches taking back off, for games that start a match on allocation alone.
	KeepUnclaimed bool
	// RetryGrace is how long a take-back waits for a retry with the key. Unset, it is 30 s.
	RetryGrace time.Duration
	// LongAllocated is when a server counts as Allocated for unusually long. Unset, the pool decides.
	LongAllocated time.Duration
	// LeavingNodeTaints are the keys of more taints that announce a Node's removal, beside those of common tools.
	LeavingNodeTaints []string
	// Network carries the calls and gossip between allocators. Unset, the machine's own does.
	Network network.Network
	Logger  *slog.Logger
}

// Federation is one allocator replica.
type Federation struct {
	options   Options
	name      string
	served    *servedSet
	client    dynamic.Interface
	pool      *cluster.Pool
	group     *replicas.Group
	local     *local.Cluster
	apiServer *local.APIServer
	directory *peers.Directory
	takeBacks *takeback.Queue
	demand    *demand.Reporter
	tally     *demand.Tally
	refusals  demand.Refusals
	rollouts  *rollouts.Local
	held      *admission.Shares
	slots     *admission.Queues[peers.Place]
	waiters   *waiting.Lines
	keyLocks  keys.Locks[claim.ID]
	finder    keyFinder
	sending   senderConfig
	matches   *matches.Hub
	// lists has a place for each page that is being put together.
	lists chan struct{}

	inFlight atomic.Int64
	ready    chan struct{}
	draining chan struct{}
	drain    func()
}

// New prepares a Federation. It serves once Run has loaded it.
func New(options Options) (*Federation, error) {
	if options.Config == nil {
		return nil, errors.New("federation.Options.Config is nil; give the API server's configuration")
	}
	options.Logger = cmp.Or(options.Logger, slog.Default())
	options.Namespace = cmp.Or(options.Namespace, metav1.NamespaceDefault)
	options.AttemptTimeout = cmp.Or(options.AttemptTimeout, 10*time.Second)
	options.TotalTimeout = cmp.Or(options.TotalTimeout, 30*time.Second)
	options.RetryGrace = cmp.Or(options.RetryGrace, 30*time.Second)
	options.MaxInFlight = cmp.Or(options.MaxInFlight, 1024)
	if options.Identity == nil {
		options.Identity = certs.NewSource("no identity", options.Logger)
	}
	f := &Federation{
		options: options, name: cmp.Or(options.ClusterName, "local"), waiters: waiting.New(waitersPerSlot * options.MaxInFlight),
		held:  admission.NewShares(heldPerSlot * options.MaxInFlight),
		slots: admission.NewQueues[peers.Place](admission.Fixed(options.MaxInFlight)),
		ready: make(chan struct{}), draining: make(chan struct{}), lists: make(chan struct{}, maxLists),
	}
	if err := f.assemble(); err != nil {
		return nil, err
	}
	f.drain = sync.OnceFunc(func() {
		f.group.Leave()
		close(f.draining)
		time.AfterFunc(watchGrace, f.local.EndWatches)
	})
	return f, nil
}

func (f *Federation) assemble() error {
	o := f.options
	var err error
	if f.served, err = newServedSet(o); err != nil {
		return err
	}
	o.Namespaces = f.served.watched()
	if f.apiServer, o.Config, err = local.NewAPIServer(o.Config, o.Logger); err != nil {
		return err
	}
	typed, err := kubernetes.NewForConfig(o.Config)
	if err != nil {
		return fmt.Errorf("preparing the API client: %w", err)
	}
	if f.client, err = dynamic.NewForConfig(o.Config); err != nil {
		return fmt.Errorf("preparing the API client: %w", err)
	}
	if f.pool, err = cluster.New(cluster.Options{
		Config: o.Config, Namespaces: o.Namespaces, KeepUnclaimed: o.KeepUnclaimed, LongAllocated: o.LongAllocated, Logger: o.Logger,
		LeavingNodeTaints: o.LeavingNodeTaints,
	}); err != nil {
		return err
	}
	if f.group, err = replicas.New(replicas.Config{
		Addr: o.GossipAddr, Join: o.GossipJoin, Port: o.ReplicaPort, Network: o.Network,
		Client: typed, Namespace: o.Namespace, Hear: f.refusals.Hear, Logger: o.Logger,
		Register: func(server grpc.ServiceRegistrar) {
			peerv1.RegisterPeerServer(server, f.local.ForReplicas())
			billetv1.RegisterAllocatorServer(server, service{Federation: f, forwarded: true})
		},
	}); err != nil {
		return err
	}
	f.demand, f.refusals.Tell = demand.NewReporter(o.Logger), f.group.Tell
	f.rollouts = rollouts.NewLocal(rollouts.Config{
		Client: f.client, Namespaces: o.Namespaces, ClusterName: o.ClusterName, Logger: o.Logger,
		OnChange: func(governing []*rolloutv1.FleetRollout) {
			f.pool.SetRollouts(governing)
			f.tally.Fleets.SetRollouts(governing)
		},
	})
	f.tally = demand.NewTally(demand.Config{Client: f.client, Namespaces: o.Namespaces, Logger: o.Logger})
	f.local = local.New(o.ClusterName, f.pool, f.group, f.apiServer, f.tally, f.rollouts)
	f.directory = peers.NewDirectory(peers.Config{
		Client: f.client, Namespaces: o.Namespaces, ClusterName: o.ClusterName, Identity: o.Identity, Network: o.Network,
		Serves: f.served.serves, Local: f.local, OnChange: f.waiters.Wake, Logger: o.Logger,
	})
	f.local.SharePolicies(f.directory)
	f.matches = matches.NewHub(matches.Atlas{Directory: f.directory, Self: f.name})
	f.takeBacks = takeback.New(takeback.Config{
		ConfigMaps: typed.CoreV1().ConfigMaps(o.Namespace),
		Watch:      f.client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(o.Namespace),
		Deliver:    f.deliverTakeBack, Leads: f.leads, Logger: o.Logger,
	})
	f.finder.takeBacks = f.takeBacks
	f.sending = senderConfig{
		cluster: f.name, attemptTimeout: o.AttemptTimeout, retryGrace: o.RetryGrace, keepUnclaimed: o.KeepUnclaimed, takeBacks: f.takeBacks,
	}
	f.sending.metrics, err = newInstruments()
	return err
}

// Run keeps the Federation current until ctx ends. Stop the servers that call it first.
func (f *Federation) Run(ctx context.Context) error {
	defer f.local.Close()
	tasks, ctx := errgroup.WithContext(ctx)
	// What serves requests must outlast the calls that other replicas have forwarded.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	start := func(task func(context.Context)) { tasks.Go(func() error { task(serving); return nil }) }
	start(f.rollouts.Run)
	tasks.Go(func() error {
		await(serving, f.rollouts.Loaded()) // or a release's servers would be handed out beyond their share
		return f.pool.Run(serving)
	})
	start(f.followLabels)
	start(func(ctx context.Context) {
		if await(ctx, f.served.loaded) {
			f.directory.Run(ctx)
		}
	})
	start(f.demand.Run)
	tasks.Go(func() error { return f.tally.Run(serving) })
	tasks.Go(func() error {
		defer stopServing()
		if !await(ctx, f.pool.Synced()) || !await(ctx, f.directory.Loaded()) {
			return nil
		}
		tasks.Go(func() error { return f.apiServer.Run(serving, f.probeAPIServer) })
		// A replica joins, and so takes on namespaces, only once it knows what the others know.
		tables, _ := f.directory.Tables()
		for _, table := range tables {
			for _, route := range table.Routes {
				route.Settle(ctx)
			}
		}
		start(f.takeBacks.Run)
		tasks.Go(func() error { return f.reportGauges(ctx) })
		tasks.Go(func() error {
			if await(ctx, f.group.Joined()) {
				close(f.ready)
				tasks.Go(func() error { f.rollouts.WriteStatuses(ctx, f.directory, f.leads); return nil })
				f.writeStatuses(ctx)
			}
			return nil
		})
		return f.group.Run(ctx)
	})
	return tasks.Wait()
}

// probeAPIServer lists a namespace that it may read: if it can, its own, which seldom has game servers to count.
func (f *Federation) probeAPIServer(ctx context.Context) error {
	namespace := f.options.Namespace
	if served := f.options.Namespaces; len(served) > 0 && !slices.Contains(served, namespace) {
		namespace = served[0]
	}
	_, err := f.pool.Check(ctx, &peerv1.CheckRequest{Namespace: namespace, Probe: true})
	return err
}

// Ready says why the Federation cannot serve yet, or returns nil.
func (f *Federation) Ready() error {
	switch {
	case isClosed(f.ready):
		return nil
	case !isClosed(f.pool.Synced()):
		return errors.New("still loading game servers; if this lasts, check that the CRDs are installed and the allocator may list them")
	case !isClosed(f.directory.Loaded()):
		return errors.New("still loading policies")
	}
	return errors.New("still connecting to other regions and replicas")
}

// Allocator serves matchmakers. Requests must be valid and canonical, as the gateway makes them.
func (f *Federation) Allocator() billetv1.AllocatorServer { return service{Federation: f} }

// Peer serves other regions, from this cluster alone.
func (f *Federation) Peer() peerv1.PeerServer { return f.local }

// Drain hands this replica's work to the others, ends its watches of matches, and returns at once. It goes on serving until Run ends.
func (f *Federation) Drain() { f.drain() }

// leads reports whether this replica does the chores that one must do for all.
func (f *Federation) leads() bool { return len(f.group.PreferredOwners("")) == 0 }

// await waits for c, and reports whether it closed before ctx ended.
func await(ctx context.Context, c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
