package trustdir

import (
	"context"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/policy"
)

// Policy sends an equal share of a namespace's requests to the region. It suits every region, its own included.
func (i Identity) Policy(namespace string) *multiclusterv1.GameServerAllocationPolicy {
	return &multiclusterv1.GameServerAllocationPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: multiclusterv1.GroupVersion.String(), Kind: "GameServerAllocationPolicy"},
		ObjectMeta: metav1.ObjectMeta{Name: i.Name, Namespace: namespace},
		Spec: multiclusterv1.PolicySpec{
			Priority: 1, Weight: 100,
			ConnectionInfo: multiclusterv1.ConnectionInfo{ClusterName: i.Name, AllocationEndpoints: i.Endpoints, Namespace: namespace},
		},
	}
}

func (i Identity) checkEndpoints() error {
	return policy.NewTable([]*multiclusterv1.GameServerAllocationPolicy{i.Policy("")}, "").Policies[0].Invalid
}

// ApplyPolicy creates the region's policy. If the cluster has one for that region, only its endpoints
// are brought up to date, so that no weight is reset and no drained region returns.
func ApplyPolicy(ctx context.Context, cluster *kubeclient.Cluster, region Identity, namespace string) (Change, error) {
	existing, err := cluster.Policies(ctx, namespace)
	if err != nil {
		return Unchanged, err
	}
	existing = slices.DeleteFunc(existing, func(p *multiclusterv1.GameServerAllocationPolicy) bool {
		return p.Spec.ConnectionInfo.ClusterName != region.Name
	})
	if len(existing) == 0 {
		if err := cluster.Create(ctx, region.Policy(namespace)); err != nil {
			return Unchanged, cluster.Failed("creating policy "+region.Name, err)
		}
		return Created, nil
	}
	endpoints, err := json.Marshal(region.Endpoints)
	if err != nil {
		return Unchanged, err
	}
	patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"connectionInfo":{"allocationEndpoints":`+string(endpoints)+`}}}`))
	change := Unchanged
	for _, p := range existing {
		// No endpoints means "this cluster", which stays true wherever the region moves.
		if have := p.Spec.ConnectionInfo.AllocationEndpoints; len(have) > 0 && !slices.Equal(have, region.Endpoints) {
			if err := cluster.Patch(ctx, p, patch); err != nil {
				return change, cluster.Failed("updating policy "+p.Name, err)
			}
			change = Updated
		}
	}
	return change, nil
}
