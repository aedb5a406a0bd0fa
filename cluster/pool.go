// Package cluster keeps one cluster's pool of game servers: it claims them, remembers which key
// holds which, takes back those that nobody was told about, summarises what is on offer, and follows their matches.
//
// Every write is a compare-and-swap in the cluster's own API server, so no server goes to two
// matches, however stale the pool is and whoever else allocates.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/cluster/internal/ledger"
	"github.com/billet-project/billet/cluster/internal/share"
	"github.com/billet-project/billet/internal/admission"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/leavingnode"
)

// Options configures a Pool.
type Options struct {
	// Config reaches the cluster's API server. Its rate limit is not used: the pool bounds its own work.
	Config *rest.Config
	// Namespaces limits the pool. Unset, it covers all.
	Namespaces []string
	// Logger is slog's default when unset.
	Logger *slog.Logger
	// KeepUnclaimed switches taking back off: TakeBack answers KEPT. Confirm-within still applies.
	KeepUnclaimed bool
	// LongAllocated is how long a server may go without an allocation or join before a metric
	// counts it. Unset, it is 6 hours.
	LongAllocated time.Duration
	// LeavingNodeTaints are the keys of more taints that announce a Node's removal, beside those of common tools.
	// Servers on such a Node, or on a cordoned one, are offered last.
	LeavingNodeTaints []string
}

type limits struct {
	// writes is how many claiming writes one namespace has in flight. Writes in doubt count, which
	// bounds how many servers an outage can tie up.
	writes int
	// claims is how many claims are held over all namespaces, joins and those that wait for a write included.
	claims int
	// amendments is how many seals and shutdowns are in flight.
	amendments int
	// callTimeout bounds one try at the API server.
	callTimeout time.Duration
	// commitGrace is how long after its expiry an attempt's write may still commit, if another process started it.
	commitGrace time.Duration
	// sidecarGrace is how long a sidecar gets to write that its game has confirmed.
	// It is above the sidecar's longest pause between tries.
	sidecarGrace time.Duration
	// firstAside is how long a server that cannot be written is set aside for, the first time.
	firstAside time.Duration
}

var defaultLimits = limits{
	writes: 64, claims: 20_480,
	amendments: 32, callTimeout: 5 * time.Second, commitGrace: time.Second, sidecarGrace: 5 * time.Second, firstAside: 15 * time.Second,
}

// writeSlots start low, since a write that ends after its caller has gone costs a server, and more at once each take longer.
var writeSlots = admission.Slots{Least: 4, First: 16, Most: defaultLimits.writes}

var errNotRunning = errors.New("the allocator is starting or stopping; try again")

// Pool is one cluster's game servers. It is safe for concurrent use.
type Pool struct {
	options    Options
	limits     limits
	log        *slog.Logger
	api        *apiclient.Client
	metrics    *metrics
	events     *events
	nodeFeed   *apiclient.Feed
	feeds      map[string]namespaceFeeds // by namespace, or under "" for all
	amendments chan struct{}
	synced     chan struct{}
	work       sync.WaitGroup
	keyLocks   keys.Locks[scopedKey]
	held       *admission.Shares
	// writeSlots has the claims that need a write of their own take turns, in each namespace.
	writeSlots   *admission.Queues[string]
	leavingNodes leavingnode.Rule

	mu            sync.Mutex
	life          context.Context // Run's
	namespaces    map[string]*namespace
	readyNodes    map[string]apiclient.Version
	nodeTotals    index.Nodes
	attempts      map[claim.ID]*attempt
	subscriptions map[string][]*Subscription
	catchUps      map[catchUpScope]*catchUp
	late          lateWrites
	gameWaits     map[apiclient.Name][]*gameWait
	// splits are by namespace. They outlast a namespace that has no servers.
	splits   map[string]share.Splits
	ledgers  map[string]*ledger.Ledger
	syncedAt time.Time
}

// New returns a pool that is empty until it runs.
func New(options Options) (*Pool, error) {
	if options.Config == nil {
		return nil, errors.New("cluster: Options.Config is unset; give it the API server's address and credentials")
	}
	api, err := apiclient.New(options.Config)
	if err != nil {
		return nil, fmt.Errorf("cluster: Options.Config: %w", err)
	}
	options.LongAllocated = cmp.Or(options.LongAllocated, 6*time.Hour)
	p := &Pool{
		options: options, limits: defaultLimits, log: cmp.Or(options.Logger, slog.Default()), api: api,
		held: admission.NewShares(defaultLimits.claims), writeSlots: admission.NewQueues[string](writeSlots),
		amendments: make(chan struct{}, defaultLimits.amendments), synced: make(chan struct{}),
		namespaces: map[string]*namespace{}, readyNodes: map[string]apiclient.Version{}, nodeTotals: index.Nodes{},
		attempts: map[claim.ID]*attempt{}, gameWaits: map[apiclient.Name][]*gameWait{},
		ledgers:       map[string]*ledger.Ledger{},
		subscriptions: map[string][]*Subscription{}, catchUps: map[catchUpScope]*catchUp{}, late: newLateWrites(),
	}
	if p.leavingNodes, err = leavingnode.NewRule(options.LeavingNodeTaints); err != nil {
		return nil, fmt.Errorf("cluster: Options.LeavingNodeTaints: %w", err)
	}
	if p.metrics, err = newMetrics(); err != nil {
		return nil, fmt.Errorf("cluster: %w", err)
	}
	p.events = newEvents(api, p.metrics, p.log)
	watched := options.Namespaces
	if len(watched) == 0 || slices.Contains(watched, "") {
		watched = []string{""}
	}
	p.follow(watched)
	return p, nil
}

// Run keeps the pool current until ctx ends. Call it once, and end it after the last Claim has
// returned: a write cut short is answered UNKNOWN.
func (p *Pool) Run(ctx context.Context) error {
	gauges, err := p.metrics.observe(p)
	if err != nil {
		return fmt.Errorf("cluster: %w", err)
	}
	p.mu.Lock()
	p.life = ctx
	p.mu.Unlock()

	p.work.Go(func() { p.events.run(ctx) })
	if p.startFeeds(ctx) {
		p.markSynced()
		p.work.Go(func() { p.repeat(ctx, "Cannot take back a claim that landed late; trying again", p.takeBackLate) })
		p.work.Go(func() { p.repeat(ctx, "Cannot seal a claim that a restore brought back; trying again", p.sealRestored) })
		p.work.Go(func() {
			p.repeat(ctx, "Cannot take back a server that nobody waits for; trying again", p.takeBackUncollected)
		})
		p.work.Go(func() { p.repeat(ctx, "Cannot tell whether a match has ended; trying again", p.settleMatches) })
		p.repeat(ctx, "Cannot shut down a server that was not confirmed; trying again", (&expiry{pool: p}).shutDownOverdue)
	}

	// Work starts only under the lock while the pool is running, so none starts after this.
	p.mu.Lock()
	p.log.Debug("The pool is stopping", "claims", len(p.attempts))
	p.mu.Unlock()
	p.work.Wait()
	p.api.Close()
	return gauges.Unregister()
}

// repeat does a job five times a second, or once a second while it fails, until ctx ends. It logs the first failure of a run.
func (p *Pool) repeat(ctx context.Context, warning string, job func(context.Context) error) {
	var err error
	for {
		pause, failing := 200*time.Millisecond, err != nil
		if failing {
			pause = max(time.Second, apiclient.RetryAfter(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if err = job(ctx); err != nil && !failing && ctx.Err() == nil {
			p.log.Warn(warning, "error", err)
		}
	}
}

func (p *Pool) markSynced() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.syncedAt = time.Now()
	close(p.synced)
	for name := range p.subscriptions {
		p.notify(name)
	}
	p.log.Info("The pool is ready", "namespaces", len(p.namespaces), "readyNodes", len(p.readyNodes))
}

// Synced is closed once the pool has seen every server. Until then it refuses work.
func (p *Pool) Synced() <-chan struct{} { return p.synced }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *Pool) running() bool { return closed(p.synced) && p.life.Err() == nil }

// serves says why the pool cannot answer for a namespace.
func (p *Pool) serves(namespace string) error {
	if !p.running() {
		return errNotRunning
	}
	if _, ok := p.feedsOf(namespace); !ok {
		return fmt.Errorf("this allocator does not serve namespace %q; add it to --namespaces", namespace)
	}
	return nil
}

// Check says whether a request would match and whether a key is held. It writes nothing.
func (p *Pool) Check(ctx context.Context, request *peerv1.CheckRequest) (*peerv1.CheckResponse, error) {
	if err := p.serves(request.GetNamespace()); err != nil {
		return nil, err
	}
	if request.GetProbe() {
		probe := func() (apiclient.Version, error) {
			return p.api.Now(ctx, apiclient.GameServers, request.GetNamespace())
		}
		if _, err := apiclient.Patiently(ctx, probe); err != nil {
			return nil, fmt.Errorf("the cluster's API server failed a probe: %w", err)
		}
	}
	query := newQuery(&allocation.AllocationRequest{
		GameServerSelectors: request.GetSelectors(), Counters: request.GetCounters(), Lists: request.GetLists(),
	}, request.GetServerName(), true)
	response := &peerv1.CheckResponse{ChecksServerName: true}
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.namespaces[request.GetNamespace()]; n != nil {
		best, _ := n.index.Choose(n.steer(query))
		response.Matches = best != nil || n.queueThatMayFree(query, anyServer) != nil
		response.Holding = n.holding(claim.IDFrom(request.GetKey()))
	}
	return response, nil
}
