package fleet

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/controller/internal/gameserverset"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/scalerecord"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/release"
)

// family is a Fleet with its sets, told apart as current and old.
type family struct {
	fleet *agonesv1.Fleet
	// current is nil until there is a set for the template.
	current *agonesv1.GameServerSet
	// old are the other sets, oldest first.
	old []*agonesv1.GameServerSet
	// lastGood is one of those, or nil if no version has worked yet.
	lastGood *agonesv1.GameServerSet
	// untried means that it has never been seen to run.
	untried bool
	// invalid says why the template cannot run. If it has no set, an earlier template's then stands in as current.
	invalid  error
	standsIn bool
	// rollout is nil if the Fleet has none, or rolloutsUnknown. governed means that it has one, or had when they were last known.
	rollout                   *rolloutv1.FleetRollout
	rolloutsUnknown, governed bool
	// replicas is how many servers the Fleet wants.
	replicas int32
	// settled is how many it wants if spec.replicas does not count, and record the autoscaler's last write.
	settled int32
	record  scalerecord.Record
}

// sets returns all of the Fleet's sets, the current one first.
func (f *family) sets() []*agonesv1.GameServerSet {
	if f.current == nil {
		return f.old
	}
	return append([]*agonesv1.GameServerSet{f.current}, f.old...)
}

// read returns a Fleet's family, uncopied, or nil if the Fleet is gone.
func (f *fleets) read(ctx context.Context, reader client.Reader, key types.NamespacedName) (*family, error) {
	rollouts, known, err := f.rollouts.in(ctx, reader, key.Namespace)
	if err != nil {
		return nil, err
	}
	return f.readWith(ctx, reader, key, release.Governing(rollouts, key.Name), known)
}

func (f *fleets) readWith(
	ctx context.Context, reader client.Reader, key types.NamespacedName, rollout *rolloutv1.FleetRollout, rolloutsKnown bool,
) (*family, error) {
	fleet := &agonesv1.Fleet{}
	if err := reader.Get(ctx, key, fleet, client.UnsafeDisableDeepCopy); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var sets agonesv1.GameServerSetList
	inFleet := client.MatchingLabels{agonesv1.FleetLabel: key.Name}
	err := reader.List(ctx, &sets, client.InNamespace(key.Namespace), inFleet, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, err
	}
	family := arrange(fleet, sets.Items, f.platform)
	family.rollout, family.rolloutsUnknown = rollout, !rolloutsKnown
	family.findLastGood(func(set *agonesv1.GameServerSet) bool { return slices.ContainsFunc(f.servers.Of(set.UID), inService) })
	if family.replicas < family.settled {
		scaler, err := governor(ctx, reader, fleet)
		if err != nil {
			return nil, err
		}
		if scaler != "" {
			family.replicas = family.settled
		}
	}
	return family, nil
}

func inService(server *agonesv1.GameServer) bool {
	return serverindex.InService(server.Status.State) && !serverindex.Leaving(server)
}

func arrange(fleet *agonesv1.Fleet, sets []agonesv1.GameServerSet, platform podspec.Platform) *family {
	f := &family{fleet: fleet}
	_, f.invalid = podspec.ReadTemplate(&fleet.Spec.Template, platform)
	for i := range sets {
		if metav1.IsControlledBy(&sets[i], fleet) {
			f.old = append(f.old, &sets[i])
		}
	}
	slices.SortFunc(f.old, func(a, b *agonesv1.GameServerSet) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	f.settled, f.record = settledReplicas(fleet, f.old)
	f.replicas = ptr.Deref(fleet.Spec.Replicas, f.settled)

	wanted := release.Digest(&fleet.Spec.Template)
	f.current = largest(f.old, func(set *agonesv1.GameServerSet) bool {
		return set.Annotations[templateAnnotation] == wanted || podspec.SameTemplate(&set.Spec.Template, &fleet.Spec.Template)
	})
	if f.standsIn = f.current == nil && f.invalid != nil; f.standsIn {
		f.current = largest(f.old, func(set *agonesv1.GameServerSet) bool { return !gameserverset.Superseded(set) })
	}
	f.old = slices.DeleteFunc(f.old, func(set *agonesv1.GameServerSet) bool { return set == f.current })
	return f
}

// largest returns the eligible set with the most replicas, the newest among equals.
func largest(sets []*agonesv1.GameServerSet, eligible func(*agonesv1.GameServerSet) bool) *agonesv1.GameServerSet {
	var best *agonesv1.GameServerSet
	for _, set := range sets {
		if set.DeletionTimestamp == nil && (best == nil || set.Spec.Replicas >= best.Spec.Replicas) && eligible(set) {
			best = set
		}
	}
	return best
}
