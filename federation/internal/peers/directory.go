package peers

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/federation/internal/agreement"
	"github.com/billet-project/billet/federation/internal/mirror"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/network"
	"github.com/billet-project/billet/policy"
)

const (
	// maxPolicies is for one namespace. Each policy endpoint may need a connection.
	maxPolicies = 1000
	// linger keeps an unused connection for the requests that were planned before an edit.
	linger     = 1500 * time.Millisecond
	sweepEvery = 250 * time.Millisecond
)

// PolicyResource names the policies to the API server.
var PolicyResource = multiclusterv1.GroupVersion.WithResource("gameserverallocationpolicies")

type resource = multiclusterv1.GameServerAllocationPolicy

// Config says where policies are read, and who the allocator is.
type Config struct {
	Client dynamic.Interface
	// Namespaces is empty for all.
	Namespaces []string
	// Serves, if set, says in which of them policies count. Call Refresh when its answers change.
	Serves func(namespace string) bool
	// ClusterName may be empty.
	ClusterName string
	Identity    *certs.Source
	Network     network.Network
	Local       Local
	// OnChange is called when a policy, a connection or a cluster's capacity changes. It must not block.
	OnChange func()
	Logger   *slog.Logger
}

// Directory holds every namespace's Table.
type Directory struct {
	config  Config
	local   *Endpoint
	changed chan struct{}
	loaded  chan struct{}
	current atomic.Pointer[snapshot]

	mu        sync.Mutex
	secrets   secrets
	endpoints map[endpointKey]remote
	// conns has more than one for a key only past maxWatches namespaces.
	conns map[connKey][]*Conn
	keys  map[clusterKey]*Keys
}

// remote is an endpoint with what it shares with others. Its breaker is its own, so one namespace's failures set no other aside.
type remote struct {
	*Endpoint
	conn  *Conn
	watch *watch
}

type snapshot struct {
	tables map[string]*Table
	// absent describes every namespace that has no table.
	absent *description
	// unreadable is why the policies may be missing or out of date.
	unreadable error
}

// connKey makes new credentials a new connection, so that rotation never disturbs a call in flight.
type connKey struct {
	address     string
	credentials fingerprint
}

type endpointKey struct {
	clusterKey
	connKey
}

// clusterKey is where a policy leads, whatever its endpoints and credentials.
type clusterKey struct{ policyNamespace, cluster, namespace string }

func clusterOf(policyNamespace string, p *policy.Policy) clusterKey {
	return clusterKey{policyNamespace: policyNamespace, cluster: p.Cluster, namespace: p.Namespace}
}

// NewDirectory returns a Directory that is empty until Run has loaded it.
func NewDirectory(config Config) *Directory {
	d := &Directory{
		config: config, changed: make(chan struct{}, 1), loaded: make(chan struct{}),
		endpoints: map[endpointKey]remote{}, conns: map[connKey][]*Conn{}, keys: map[clusterKey]*Keys{},
		local: &Endpoint{connection: inProcess{config.Local}, log: config.Logger.With("endpoint", "local")},
	}
	d.current.Store(&snapshot{absent: newDescription(nil)})
	return d
}

// Loaded is closed once the policies have been read.
func (d *Directory) Loaded() <-chan struct{} { return d.loaded }

// Tables returns the Table of each namespace that has policies, and why policies may be missing.
func (d *Directory) Tables() (map[string]*Table, error) {
	current := d.current.Load()
	return current.tables, current.unreadable
}

var noPolicies = &Table{Table: policy.NewTable(nil, "")}

// Table returns one namespace's Table, which may be empty.
func (d *Directory) Table(namespace string) *Table {
	return cmp.Or(d.current.Load().tables[namespace], noPolicies)
}

// PeerKeys counts the keys remembered for all peers.
func (d *Directory) PeerKeys() (count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	counted := map[*keyTable]bool{}
	for _, keys := range d.keys {
		if table := keys.table.Load(); !counted[table] {
			count, counted[table] = count+table.len(), true
		}
	}
	return count
}

// Local returns the Table of a request that uses no policies: this cluster, under the given name.
func (d *Directory) Local(name, namespace string) *Table {
	table := policy.NewTable([]*resource{{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace}, Spec: multiclusterv1.PolicySpec{Weight: 1},
	}}, "")
	table.Policies[0].Name = ""
	return &Table{Table: table, Routes: []Route{d.localRoute(&table.Policies[0])}}
}

func (d *Directory) localRoute(p *policy.Policy) Route {
	return Route{Policy: p, Endpoints: []*Endpoint{d.local}, local: d.config.Local}
}

// Reach returns a route for a policy that may no longer exist. Its connections stay open while it is asked for.
func (d *Directory) Reach(policyNamespace string, p *policy.Policy) Route {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.route(policyNamespace, p)
}

// Run follows the policies until ctx ends.
func (d *Directory) Run(ctx context.Context) {
	d.mu.Lock()
	d.secrets = newSecrets(ctx, d.config, d.Refresh)
	d.mu.Unlock()
	var probes sync.WaitGroup
	defer d.closeAll()
	defer probes.Wait()

	namespaces := d.config.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	var sources []*mirror.Mirror[resource]
	for _, namespace := range namespaces {
		sources = append(sources, mirror.Start[resource](ctx, mirror.Config{
			Resource: d.config.Client.Resource(PolicyResource).Namespace(namespace), OnChange: d.Refresh, Logger: d.config.Logger,
		}))
	}
	for _, source := range sources {
		select {
		case <-source.Settled():
		case <-ctx.Done():
			return
		}
	}
	identityChanged := d.config.Identity.Changed()
	d.rebuild(ctx, sources)
	close(d.loaded)

	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-identityChanged:
			identityChanged = d.config.Identity.Changed()
			d.rebuild(ctx, sources)
		case <-d.changed:
			d.rebuild(ctx, sources)
		case now := <-ticker.C:
			for _, endpoint := range d.sweep(now) {
				if endpoint.probeDue(now) {
					probes.Go(func() { endpoint.probe(ctx) })
				}
			}
		}
	}
}

// Refresh has the Tables made again. It does not block.
func (d *Directory) Refresh() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d *Directory) rebuild(ctx context.Context, sources []*mirror.Mirror[resource]) {
	next := &snapshot{tables: map[string]*Table{}}
	byNamespace := map[string]map[string]*resource{}
	for _, source := range sources {
		resources, err := source.Items()
		if err != nil {
			next.unreadable = err
		}
		for _, r := range resources {
			if d.config.Serves != nil && !d.config.Serves(r.Namespace) {
				continue
			}
			if byNamespace[r.Namespace] == nil {
				byNamespace[r.Namespace] = map[string]*resource{}
			}
			byNamespace[r.Namespace][r.Name] = r
		}
	}
	var wanted []*secret
	d.mu.Lock()
	for namespace, resources := range byNamespace {
		table := &Table{Table: policy.NewTable(slices.Collect(maps.Values(resources)), d.config.ClusterName), self: d.config.ClusterName}
		table.namespace, table.described = namespace, newDescription(agreement.Describe(table.Table, resources))
		next.tables[namespace] = table
		for i := range table.Policies {
			p := &table.Policies[i]
			if i >= maxPolicies {
				p.Invalid = fmt.Errorf("namespace %s has more than %d policies; remove some", namespace, maxPolicies)
			}
			if p.Invalid == nil && len(p.Endpoints) > 0 && p.SecretName != "" {
				wanted = append(wanted, d.secrets.follow(namespace, p.SecretName))
			}
		}
	}
	d.mu.Unlock()
	awaitSecrets(ctx, wanted)

	d.mu.Lock()
	for namespace, table := range next.tables {
		for i := range table.Policies {
			route := d.route(namespace, &table.Policies[i])
			route.Resource = byNamespace[namespace][route.Name]
			table.Routes = append(table.Routes, route)
		}
	}
	outdated := next.inherit(d.current.Load())
	d.current.Store(next)
	d.mu.Unlock()
	for _, described := range outdated {
		close(described.outdated)
	}
	d.config.OnChange()
}

func (d *Directory) route(policyNamespace string, p *policy.Policy) Route {
	if p.Invalid == nil && len(p.Endpoints) == 0 {
		return d.localRoute(p)
	}
	cluster := clusterOf(policyNamespace, p)
	if d.keys[cluster] == nil {
		d.keys[cluster] = &Keys{}
	}
	route := Route{Policy: p, keys: d.keys[cluster]}
	if p.Invalid != nil {
		route.Broken = &Fault{Reason: InvalidPolicy, Cause: p.Invalid.Error()}
		return route
	}
	trusted, fault := d.secrets.credentials(policyNamespace, p)
	if fault != nil {
		route.Broken = fault
		return route
	}
	for _, address := range p.Endpoints {
		key := endpointKey{cluster, connKey{address: address, credentials: trusted.fingerprint()}}
		if _, open := d.endpoints[key]; !open {
			d.endpoints[key] = d.connect(key, trusted)
		}
		d.endpoints[key].lastWanted = time.Now()
		route.Endpoints = append(route.Endpoints, d.endpoints[key].Endpoint)
	}
	return route
}

// connect opens an endpoint, on the connection that others already have to its address with the same credentials, if there is one.
func (d *Directory) connect(key endpointKey, trusted trust) remote {
	log := d.config.Logger.With("cluster", key.cluster)
	for i := 0; ; i++ {
		if i == len(d.conns[key.connKey]) {
			d.conns[key.connKey] = append(d.conns[key.connKey], Dial(ConnConfig{
				Endpoint: key.address, TLS: trusted.config(), Network: d.config.Network, OnChange: d.config.OnChange, Logger: log,
			}))
		}
		conn := d.conns[key.connKey][i]
		if w := conn.follow(key.namespace, d.keys[key.clusterKey]); w != nil {
			log = log.With("endpoint", key.address, "namespace", key.namespace)
			return remote{Endpoint: &Endpoint{connection: w, Address: key.address, log: log}, conn: conn, watch: w}
		}
	}
}

// sweep closes the endpoints and forgets the Secrets that nothing uses any more, and returns the endpoints left.
func (d *Directory) sweep(now time.Time) []*Endpoint {
	d.mu.Lock()
	defer d.mu.Unlock()
	inUse := map[clusterKey]bool{}
	for namespace, table := range d.current.Load().tables {
		for _, route := range table.Routes {
			inUse[clusterOf(namespace, route.Policy)] = true
			d.secrets.keep(namespace, route.SecretName, now)
			for _, endpoint := range route.Endpoints {
				endpoint.lastWanted = now
			}
		}
	}
	d.secrets.sweep(now)
	open := []*Endpoint{d.local}
	for key, endpoint := range d.endpoints {
		if now.Sub(endpoint.lastWanted) > linger {
			endpoint.conn.unfollow(endpoint.watch, d.keys[key.clusterKey])
			delete(d.endpoints, key)
		} else {
			open, inUse[key.clusterKey] = append(open, endpoint.Endpoint), true
		}
	}
	maps.DeleteFunc(d.keys, func(cluster clusterKey, _ *Keys) bool { return !inUse[cluster] })
	d.closeUnused()
	return open
}

func (d *Directory) closeUnused() {
	for key, conns := range d.conns {
		d.conns[key] = slices.DeleteFunc(conns, func(conn *Conn) bool {
			inUse := conn.prune()
			if !inUse {
				conn.Close()
			}
			return !inUse
		})
		if len(d.conns[key]) == 0 {
			delete(d.conns, key)
		}
	}
}

func (d *Directory) closeAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conns := range d.conns {
		for _, conn := range conns {
			conn.Close()
		}
	}
}
