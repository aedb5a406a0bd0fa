package rollouts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/release"
)

// hearing is what one namespace's policies tell at one moment.
type hearing struct {
	// name is the allocator's cluster name, which may be empty.
	name string
	// local are the routes to this cluster.
	local []*peers.Route
	// reports has one for each policy, by cluster.
	reports map[string][]report
}

// report is what one policy's cluster says of its Fleets, unless it is silent.
type report struct {
	policy, namespace string
	local             bool
	silence           *peers.Silence
	byFleet           map[string]*peerv1.Rollout
	incomplete        string
}

func hear(clusterName string, table *peers.Table) *hearing {
	h := &hearing{name: clusterName, reports: map[string][]report{}}
	for i := range table.Routes {
		route := &table.Routes[i]
		if route.IsLocal() {
			h.local = append(h.local, route)
		}
		said, silence := route.Rollouts()
		r := report{policy: route.Name, namespace: route.Namespace, local: route.IsLocal(), silence: silence}
		r.read(said)
		if len(route.Cluster) <= maxNameBytes {
			h.reports[route.Cluster] = append(h.reports[route.Cluster], r)
		}
	}
	return h
}

func (r *report) read(said *peerv1.Rollouts) {
	r.byFleet, r.incomplete = map[string]*peerv1.Rollout{}, said.GetIncomplete()
	for _, rollout := range said.GetRollouts()[:min(len(said.GetRollouts()), maxDescribed)] {
		r.byFleet[rollout.GetFleet()] = rollout
	}
}

// self is this cluster's name. Of several local policies, one that a wave names gives it.
func (h *hearing) self(waves []rolloutv1.Wave) string {
	if h.name != "" || len(h.local) == 0 {
		return h.name
	}
	named := slices.IndexFunc(h.local, func(route *peers.Route) bool { return release.WaveOf(waves, route.Cluster) < len(waves) })
	return sentence(h.local[max(named, 0)].Cluster, maxNameBytes)
}

// others names the clusters of the waves and, as far as there is room, those of the policies.
func (h *hearing) others(waves []rolloutv1.Wave, self string) []string {
	names := map[string]bool{}
	add := func(name string) {
		if name != self && len(names) < maxClusters {
			names[name] = true
		}
	}
	for _, name := range slices.Concat(waves...) {
		add(name)
	}
	for _, name := range slices.Sorted(maps.Keys(h.reports)) {
		if slices.ContainsFunc(h.reports[name], func(r report) bool { return !r.local }) {
			add(name)
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// federation is what a FleetRollout's status should hold. For a cluster that is still connecting, that is what it holds now.
func (h *hearing) federation(rollout *rolloutv1.FleetRollout) *rolloutv1.Federation {
	federation := &rolloutv1.Federation{Cluster: h.self(rollout.Spec.Waves)}
	names := h.others(rollout.Spec.Waves, federation.Cluster)
	for _, name := range names {
		cluster, connecting := h.cluster(name, rollout.Spec.FleetName)
		if connecting {
			cluster = cmp.Or(find(rollout.Status.Federation, name), cluster)
		}
		cluster.Message = sentence(cluster.Message, min(maxMessageBytes, allMessagesBytes/len(names)))
		federation.Clusters = append(federation.Clusters, cluster)
	}
	return federation
}

// find returns a cluster's entry, which is zero if it has none.
func find(federation *rolloutv1.Federation, name string) rolloutv1.Cluster {
	if federation != nil {
		if i := slices.IndexFunc(federation.Clusters, func(c rolloutv1.Cluster) bool { return c.Name == name }); i >= 0 {
			return federation.Clusters[i]
		}
	}
	return rolloutv1.Cluster{}
}

// cluster sums up a cluster's policies. It is silent if any is, and has completed a release only if all say so.
func (h *hearing) cluster(name, fleet string) (cluster rolloutv1.Cluster, connecting bool) {
	silent := func(kind rolloutv1.Silence, message string) rolloutv1.Cluster {
		return rolloutv1.Cluster{Name: name, Silence: kind, Progress: rolloutv1.Progress{Message: message}}
	}
	var said []rolloutv1.Progress
	for _, r := range h.reports[name] {
		switch rollout := r.byFleet[fleet]; {
		case r.silence != nil && r.silence.Connecting:
			cluster, connecting = silent(r.silence.Kind, r.silence.Message), true
		case r.silence != nil:
			return silent(r.silence.Kind, r.silence.Message), false
		case rollout == nil && r.incomplete != "":
			return silent(rolloutv1.NoRollout, fmt.Sprintf("policy %s hears of no FleetRollout for Fleet %s in namespace %s, as %s",
				r.policy, fleet, r.namespace, peers.Clip(r.incomplete))), false
		case rollout == nil:
			return silent(rolloutv1.NoRollout, fmt.Sprintf("policy %s leads to namespace %s, which has no FleetRollout for Fleet %s",
				r.policy, r.namespace, fleet)), false
		default:
			said = append(said, fromMessage(rollout.GetProgress()))
		}
	}
	switch {
	case connecting:
		return cluster, true
	case len(said) == 0:
		return silent(rolloutv1.NoPolicy, "no policy of this namespace has that clusterName"), false
	}
	return rolloutv1.Cluster{Name: name, Progress: leastAdvanced(said)}, false
}

func leastAdvanced(said []rolloutv1.Progress) rolloutv1.Progress {
	least := said[max(slices.IndexFunc(said, func(p rolloutv1.Progress) bool { return p.Phase != rolloutv1.Complete }), 0)]
	for _, p := range said {
		if p.LastGood != least.LastGood {
			least.LastGood = ""
		}
		if p.LastGoodTemplate != least.LastGoodTemplate {
			least.LastGoodTemplate = ""
		}
	}
	return least
}
