package trustdir

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/policy"
)

// Policy sends an equal share of a namespace's requests to the region. It suits every Billet region, its own included.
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

// AgonesSecret holds an Agones region's identity in the game namespace, where its allocator looks for it.
const AgonesSecret = "billet-region"

// PolicyForAgones is Policy as the Agones allocator of the region reader needs it:
// it knows its own cluster by the lack of endpoints, and calls another only with a Secret.
func (i Identity) PolicyForAgones(namespace, reader string) *multiclusterv1.GameServerAllocationPolicy {
	p := i.Policy(namespace)
	if i.Name == reader {
		p.Spec.ConnectionInfo.AllocationEndpoints = nil
	} else {
		p.Spec.ConnectionInfo.SecretName = AgonesSecret
	}
	return p
}

// RunsAgones reports whether Agones's allocator runs in the site's cluster. One who may not look is told no.
func (s Site) RunsAgones(ctx context.Context) (bool, error) {
	var found appsv1.DeploymentList
	if err := s.Cluster.List(ctx, &found, client.MatchingFields{"metadata.name": "agones-allocator"}); apierrors.IsForbidden(err) {
		return false, nil
	} else if err != nil {
		return false, s.Cluster.Failed("looking for Agones's allocator", err)
	}
	return slices.ContainsFunc(found.Items, func(d appsv1.Deployment) bool { return ptr.Deref(d.Spec.Replicas, 1) > 0 }), nil
}

// ApplyPolicy creates the policy. If the cluster has one for that region, only the way to reach it
// is brought up to date, so that no weight is reset and no drained region returns.
func ApplyPolicy(ctx context.Context, cluster *kubeclient.Cluster, want *multiclusterv1.GameServerAllocationPolicy) (Change, error) {
	existing, err := cluster.Policies(ctx, want.Namespace)
	if err != nil {
		return Unchanged, err
	}
	wanted := want.Spec.ConnectionInfo
	existing = slices.DeleteFunc(existing, func(p *multiclusterv1.GameServerAllocationPolicy) bool {
		return p.Spec.ConnectionInfo.ClusterName != wanted.ClusterName
	})
	if len(existing) == 0 {
		if err := cluster.Create(ctx, want); err != nil {
			return Unchanged, cluster.Failed("creating policy "+want.Name, err)
		}
		return Created, nil
	}
	change := Unchanged
	for _, p := range existing {
		before, info := p.DeepCopy(), &p.Spec.ConnectionInfo
		// No endpoints means "this cluster", which stays true wherever the region moves.
		if len(info.AllocationEndpoints) == 0 {
			continue
		}
		info.AllocationEndpoints, info.SecretName = wanted.AllocationEndpoints, cmp.Or(info.SecretName, wanted.SecretName)
		if !equality.Semantic.DeepEqual(before, p) {
			if err := cluster.Patch(ctx, p, client.MergeFrom(before)); err != nil {
				return change, cluster.Failed("updating policy "+p.Name, err)
			}
			change = Updated
		}
	}
	return change, nil
}
