package sandbox

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
)

// createPolicies gives a region one policy for each region, named after it. Every region gets the same
// ones, but for the port in the endpoint: that is how a link knows who is calling.
func (f *Federation) createPolicies(ctx context.Context, in *Region) error {
	for _, to := range f.Regions {
		endpoint := cmp.Or(f.Link(in.Name, to.Name), to.Endpoint)
		err := in.Client.Create(ctx, &multiclusterv1.GameServerAllocationPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: to.Name, Labels: map[string]string{multiclusterv1.RegionLabel: to.Name}},
			Spec: multiclusterv1.PolicySpec{
				Priority: to.options.Priority, Weight: cmp.Or(to.options.Weight, 100),
				ConnectionInfo: multiclusterv1.ConnectionInfo{ClusterName: to.Name, Namespace: Namespace,
					AllocationEndpoints: []string{endpoint.Addr()}},
			},
		})
		if err != nil {
			return fmt.Errorf("creating policy %s: %w", to.Name, err)
		}
	}
	return nil
}

// EditPolicy changes the named region's policy in every region. It does not wait for allocators to notice.
func (f *Federation) EditPolicy(ctx context.Context, name string, edit func(*multiclusterv1.GameServerAllocationPolicy)) error {
	for _, region := range f.Regions {
		var policy multiclusterv1.GameServerAllocationPolicy
		err := region.Client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: name}, &policy)
		if err == nil {
			patch := client.MergeFrom(policy.DeepCopy())
			edit(&policy)
			err = region.Client.Patch(ctx, &policy, patch)
		}
		if err != nil {
			return fmt.Errorf("editing policy %s in %s: %w", name, region.Name, err)
		}
	}
	return nil
}
