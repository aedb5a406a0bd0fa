package rollout

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/cmd/internal/cli/kubeclient"
	"github.com/billet-project/billet/internal/release"
)

// stored is what one API server holds of a release.
type stored struct {
	rollout *rolloutv1.FleetRollout
	// applied is the Fleet's template. It is empty if there is no Fleet, or the caller may not read it.
	applied version
}

// Read reports on the named release from one context.
func Read(ctx context.Context, cluster *kubeclient.Cluster, name Name) (Report, error) {
	s, err := read(ctx, cluster, name)
	if err != nil {
		return Report{}, err
	}
	var policies []*multiclusterv1.GameServerAllocationPolicy
	if s.rollout.Status.Federation == nil {
		if policies, err = cluster.Policies(ctx, cluster.Namespace); err != nil && !apierrors.IsForbidden(err) {
			return Report{}, err
		}
	}
	federated := slices.ContainsFunc(policies, func(p *multiclusterv1.GameServerAllocationPolicy) bool {
		return len(p.Spec.ConnectionInfo.AllocationEndpoints) > 0
	})
	return s.report("context "+cluster.Context, federated), nil
}

func read(ctx context.Context, cluster *kubeclient.Cluster, name Name) (stored, error) {
	rollouts, err := cluster.Rollouts(ctx, cluster.Namespace)
	if err != nil {
		return stored{}, err
	}
	known := make([]entry, len(rollouts))
	for i, r := range rollouts {
		known[i] = entry{fleet: r.Spec.FleetName, name: r.Name}
		if governing := release.Governing(rollouts, r.Spec.FleetName); governing != r {
			known[i].displacedBy = governing.Name
		}
	}
	i, err := name.find(known, cluster.Namespace)
	if err != nil {
		return stored{}, refusal{fmt.Errorf("context %s: %w", cluster.Context, err)}
	}
	s := stored{rollout: rollouts[i]}
	var fleet agonesv1.Fleet
	switch err := cluster.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: s.rollout.Spec.FleetName}, &fleet); {
	case err == nil:
		digest := release.Digest(&fleet.Spec.Template)
		s.applied = version{release.Name(fleet.Spec.Template.Labels, digest), digest}
	case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return stored{}, cluster.Failed("reading Fleet "+s.rollout.Spec.FleetName, err)
	}
	return s, nil
}

// lag says what the status does not yet tell of, if anything.
func (s stored) lag() string {
	switch status := s.rollout.Status; {
	case status.ObservedGeneration < s.rollout.Generation:
		return "its controller has yet to read the FleetRollout as it now is"
	case s.applied.template != "" && s.applied.template != status.ObservedTemplate:
		return "its controller has yet to read release " + s.applied.name
	}
	return ""
}
