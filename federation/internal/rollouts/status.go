package rollouts

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/release"
)

// These bound a reply to Status.
const maxInStatus, maxStatusBytes = 100, 2 << 20

// Status shows each release of a namespace in every cluster, from what peers say now. table holds the namespace's policies.
func (l *Local) Status(namespace string, table *peers.Table) (statuses []*billetv1.RolloutStatus) {
	h, current := hear(l.config.ClusterName, table), l.current.Load()
	byFleet := h.standIns()
	for _, route := range h.local {
		maps.Copy(byFleet, current.in(route.Namespace).governing)
	}
	maps.Copy(byFleet, current.in(namespace).governing)
	size := 0
	for _, fleet := range slices.Sorted(maps.Keys(byFleet)) {
		status := h.view(*byFleet[fleet])
		if size += proto.Size(status); size > maxStatusBytes || len(statuses) == maxInStatus {
			break
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// standIns has a nameless FleetRollout for each Fleet that has one in another cluster.
func (h *hearing) standIns() map[string]*rolloutv1.FleetRollout {
	byFleet := map[string]*rolloutv1.FleetRollout{}
	for _, name := range slices.Sorted(maps.Keys(h.reports)) {
		for _, r := range h.reports[name] {
			for fleet, rollout := range r.byFleet {
				if byFleet[fleet] == nil && fleet != "" && fleet == word(fleet) {
					byFleet[fleet] = &rolloutv1.FleetRollout{Spec: rolloutv1.FleetRolloutSpec{FleetName: fleet, Waves: wavesOf(rollout)}}
				}
			}
		}
	}
	return byFleet
}

func wavesOf(rollout *peerv1.Rollout) (waves []rolloutv1.Wave) {
	if proto.Size(&peerv1.Rollout{Waves: rollout.GetWaves()}) > maxWaveBytes {
		return nil
	}
	for _, wave := range rollout.GetWaves() {
		var names rolloutv1.Wave
		for _, name := range wave.GetClusters() {
			names = append(names, sentence(name, maxNameBytes))
		}
		waves = append(waves, names)
	}
	return waves
}

func (h *hearing) view(rollout rolloutv1.FleetRollout) *billetv1.RolloutStatus {
	rollout.Status.Progress, rollout.Status.Federation = bound(rollout.Status.Progress), h.federation(&rollout)
	view := release.View(&rollout)
	if rollout.Name != "" {
		return view
	}
	i := slices.IndexFunc(view.GetClusters(), (*billetv1.ClusterRollout).GetLocal)
	if here := view.GetClusters()[i]; len(h.local) > 0 || int(here.GetWave()) <= len(rollout.Spec.Waves) {
		here.Silence, here.Progress.Message = string(rolloutv1.NoRollout), "this cluster has no FleetRollout for Fleet "+view.GetFleet()
	} else { // it is only an entry point
		view.Clusters = slices.Delete(view.Clusters, i, i+1)
	}
	return view
}
