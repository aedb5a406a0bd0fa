// Package metrics reports servers, Fleets and Nodes under the names that Agones's dashboards query.
// Levels are read from the cache at each scrape, so what is deleted vanishes from them.
package metrics

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/gameserverset"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

const nodeSampling = 15 * time.Second

type reporter struct {
	cache client.Reader
	index *serverindex.Index

	servers, replicas, rollout, counters, lists, nodes metric.Int64ObservableGauge
	players, playerRoom                                metric.Int64ObservableGauge
	changes                                            metric.Int64Counter
	stateSeconds, perNode                              metric.Float64Histogram

	mu      sync.Mutex
	entered map[types.UID]time.Time
}

// Setup reports for as long as mgr runs.
func Setup(mgr manager.Manager, servers *serverindex.Index) error {
	meter := otel.Meter("billet/controller")
	r := &reporter{cache: mgr.GetCache(), index: servers, entered: map[types.UID]time.Time{}}
	if err := r.define(meter); err != nil {
		return err
	}
	servers.Observe(r.observe)
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		scrapes, err := meter.RegisterCallback(r.collect, r.servers, r.replicas, r.rollout, r.counters, r.lists, r.nodes, r.players, r.playerRoom)
		if err != nil {
			return err
		}
		for tick := time.Tick(nodeSampling); ; {
			r.sampleNodes(ctx)
			select {
			case <-tick:
			case <-ctx.Done():
				return scrapes.Unregister()
			}
		}
	}))
}

func (r *reporter) define(meter metric.Meter) error {
	var problems []error
	gauge := func(name, description string) metric.Int64ObservableGauge {
		instrument, err := meter.Int64ObservableGauge(name, metric.WithDescription(description))
		problems = append(problems, err)
		return instrument
	}
	histogram := func(name, description string, bounds []float64) metric.Float64Histogram {
		instrument, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
		problems = append(problems, err)
		return instrument
	}
	r.servers = gauge("agones_gameservers_count", "Servers in each state.")
	r.replicas = gauge("agones_fleets_replicas_count", "A Fleet's replicas, by type.")
	r.rollout = gauge("agones_fleet_rollout_percent", "Servers in a Fleet's current set, and the number the Fleet wants.")
	r.counters = gauge("agones_fleet_counters", "A Fleet's counters, summed.")
	r.lists = gauge("agones_fleet_lists", "A Fleet's lists, summed.")
	r.players = gauge("agones_gameserver_player_connected_total", "Players connected to a server that tracks them.")
	r.playerRoom = gauge("agones_gameserver_player_capacity_total", "Free player slots of a server that tracks players.")
	r.nodes = gauge("agones_nodes_count", "Nodes with and without servers.")

	var seconds, perNode []float64
	for bound := 1.0; bound <= 16384; bound *= 2 {
		seconds = append(seconds, bound)
	}
	for bound := range 121 {
		if bound <= 16 || bound == 32 || bound >= 40 && bound%10 == 0 {
			perNode = append(perNode, float64(bound*100000+1)/100000)
		}
	}
	r.stateSeconds = histogram("agones_gameserver_state_duration", "Seconds spent in a state, by the state left.", seconds)
	r.perNode = histogram("agones_gameservers_node_count", "Servers on each Node, sampled every 15 s.", perNode)

	var err error
	r.changes, err = meter.Int64Counter("agones_gameservers_total", metric.WithDescription("State changes, by the state entered."))
	return errors.Join(append(problems, err)...)
}

type serverGroup struct {
	state            agonesv1.State
	fleet, namespace string
}

func groupOf(server *agonesv1.GameServer) serverGroup {
	return serverGroup{server.Status.State, cmp.Or(server.Labels[agonesv1.FleetLabel], "none"), server.Namespace}
}

func (g serverGroup) labels() metric.MeasurementOption {
	return metric.WithAttributes(
		attribute.String("type", string(g.state)), attribute.String("fleet_name", g.fleet), attribute.String("namespace", g.namespace))
}

// observe counts state changes. Time in a state is known only if this controller saw it begin.
func (r *reporter) observe(change serverindex.Change) {
	if change.Initial || change.Old != nil && change.New != nil && !change.Entered() {
		return
	}
	ctx, now, uid := context.Background(), time.Now(), change.Server().UID
	r.mu.Lock()
	defer r.mu.Unlock()
	if since, known := r.entered[uid]; known && change.Old != nil {
		r.stateSeconds.Record(ctx, now.Sub(since).Seconds(), groupOf(change.Old).labels())
	}
	delete(r.entered, uid)
	if change.New != nil && change.New.Status.State != "" {
		r.entered[uid] = now
		r.changes.Add(ctx, 1, groupOf(change.New).labels())
	}
}

func (r *reporter) collect(ctx context.Context, observer metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a cache still filling must not hang the scrape
	defer cancel()
	var fleets agonesv1.FleetList
	var sets agonesv1.GameServerSetList
	load, err := r.nodeLoads(ctx)
	err = errors.Join(err, r.cache.List(ctx, &fleets, client.UnsafeDisableDeepCopy), r.cache.List(ctx, &sets, client.UnsafeDisableDeepCopy))
	if err != nil {
		return err
	}

	// A state that has emptied reads 0 rather than vanishing, for as long as its Fleet exists.
	groups := map[serverGroup]int64{}
	for i := range fleets.Items {
		for _, state := range states {
			groups[serverGroup{state, fleets.Items[i].Name, fleets.Items[i].Namespace}] = 0
		}
	}
	r.index.Each(func(server *agonesv1.GameServer) {
		groups[groupOf(server)]++
		r.collectPlayers(observer, server)
	})
	for group, count := range groups {
		if group.state != "" {
			observer.ObserveInt64(r.servers, count, group.labels())
		}
	}

	current := map[types.NamespacedName]int32{}
	for i := range sets.Items {
		if set := &sets.Items[i]; !gameserverset.Superseded(set) {
			current[types.NamespacedName{Namespace: set.Namespace, Name: set.Labels[agonesv1.FleetLabel]}] = set.Status.Replicas
		}
	}
	for i := range fleets.Items {
		r.collectFleet(observer, &fleets.Items[i], current[client.ObjectKeyFromObject(&fleets.Items[i])])
	}

	nodes := map[bool]int64{true: 0, false: 0}
	for _, servers := range load {
		nodes[servers == 0]++
	}
	for empty, count := range nodes {
		observer.ObserveInt64(r.nodes, count, metric.WithAttributes(attribute.Bool("empty", empty)))
	}
	return nil
}

var states = []agonesv1.State{
	agonesv1.StatePortAllocation, agonesv1.StateCreating, agonesv1.StateStarting, agonesv1.StateScheduled,
	agonesv1.StateRequestReady, agonesv1.StateReady, agonesv1.StateReserved, agonesv1.StateAllocated,
	agonesv1.StateShutdown, agonesv1.StateError, agonesv1.StateUnhealthy,
}

func (r *reporter) collectPlayers(observer metric.Observer, server *agonesv1.GameServer) {
	players := server.Status.Players
	if players == nil || serverindex.Leaving(server) {
		return
	}
	labels := metric.WithAttributes(attribute.String("name", server.Name), attribute.String("fleet_name", groupOf(server).fleet),
		attribute.String("namespace", server.Namespace))
	observer.ObserveInt64(r.players, players.Count, labels)
	observer.ObserveInt64(r.playerRoom, max(players.Capacity-players.Count, 0), labels)
}

func (r *reporter) collectFleet(observer metric.Observer, fleet *agonesv1.Fleet, inCurrentSet int32) {
	report := func(gauge metric.Int64ObservableGauge, values map[string]int64, more ...attribute.KeyValue) {
		for kind, value := range values {
			observer.ObserveInt64(gauge, value, metric.WithAttributes(more...),
				metric.WithAttributes(attribute.String("name", fleet.Name), attribute.String("namespace", fleet.Namespace),
					attribute.String("type", kind)))
		}
	}
	sums := func(sum agonesv1.Aggregate) map[string]int64 {
		return map[string]int64{
			"allocated_count": sum.AllocatedCount, "allocated_capacity": sum.AllocatedCapacity,
			"total_count": sum.Count, "total_capacity": sum.Capacity,
		}
	}
	status := &fleet.Status
	desired := int64(*cmp.Or(fleet.Spec.Replicas, &status.Replicas))
	report(r.replicas, map[string]int64{
		"total": int64(status.Replicas), "allocated": int64(status.AllocatedReplicas), "ready": int64(status.ReadyReplicas),
		"reserved": int64(status.ReservedReplicas), "desired": desired,
	})
	report(r.rollout, map[string]int64{"current_replicas": int64(inCurrentSet), "desired_replicas": desired})
	for key, sum := range status.Counters {
		report(r.counters, sums(sum), attribute.String("counter", key))
	}
	for key, sum := range status.Lists {
		report(r.lists, sums(sum), attribute.String("list", key))
	}
}

// nodeLoads counts the servers on each Node, leaving out the empty Nodes that a taint keeps for the system.
func (r *reporter) nodeLoads(ctx context.Context) (map[string]int, error) {
	var nodes corev1.NodeList
	if err := r.cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	hosted := map[string]int{}
	r.index.Each(func(server *agonesv1.GameServer) { hosted[server.Status.NodeName]++ })
	load := map[string]int{}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		system := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "agones.dev/") })
		if !system || hosted[node.Name] > 0 {
			load[node.Name] = hosted[node.Name]
		}
	}
	return load, nil
}

func (r *reporter) sampleNodes(ctx context.Context) {
	load, _ := r.nodeLoads(ctx) // fails only while the cache starts or stops
	for _, servers := range load {
		r.perNode.Record(ctx, float64(servers))
	}
}
