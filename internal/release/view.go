package release

import (
	"cmp"
	"slices"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// View shows a FleetRollout as the Status call does: every cluster, by wave and then by name.
func View(rollout *rolloutv1.FleetRollout) *billetv1.RolloutStatus {
	view := &billetv1.RolloutStatus{Fleet: rollout.Spec.FleetName, Name: rollout.Name, Waves: uint32(len(rollout.Spec.Waves))}
	federation := cmp.Or(rollout.Status.Federation, &rolloutv1.Federation{})
	here := rolloutv1.Cluster{Name: federation.Cluster, Progress: rollout.Status.Progress}
	for i, cluster := range append([]rolloutv1.Cluster{here}, federation.Clusters...) {
		view.Clusters = append(view.Clusters, &billetv1.ClusterRollout{
			Cluster: cluster.Name, Local: i == 0, Wave: uint32(WaveOf(rollout.Spec.Waves, cluster.Name) + 1),
			Silence: string(cluster.Silence), Progress: ToMessage(cluster.Progress),
		})
	}
	slices.SortFunc(view.Clusters, func(a, b *billetv1.ClusterRollout) int {
		return cmp.Or(cmp.Compare(a.GetWave(), b.GetWave()), cmp.Compare(a.GetCluster(), b.GetCluster()))
	})
	return view
}

// ToMessage converts a release's progress for the wire.
func ToMessage(p rolloutv1.Progress) *billetv1.RolloutProgress {
	return &billetv1.RolloutProgress{
		Phase: string(p.Phase), Release: p.Release, Template: p.Template, LastGood: p.LastGood, LastGoodTemplate: p.LastGoodTemplate,
		Step: p.Step, Steps: p.Steps, Share: p.Share, Passed: p.Passed, Failed: p.Failed, Needed: p.Needed, Reason: p.Reason, Message: p.Message,
	}
}
