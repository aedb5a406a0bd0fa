// Package fleet keeps a set for each version of a Fleet's template, moves the Fleet's
// replicas from old sets to the current one, and sums them in the Fleet's status.
package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/gameserverset"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/scalerecord"
	"github.com/billet-project/billet/controller/internal/serverindex"
)

// However busy a Fleet is, it is rolled and its status written at most this often.
const (
	rolloutPace = 100 * time.Millisecond
	statusPace  = 250 * time.Millisecond
)

// templateAnnotation holds the digest of the template that a set was made from. Without it, a policy
// engine that edits templates on admission would leave no set ever matching, and each try would add one.
const templateAnnotation = "billet.dev/template"

func digest(template *agonesv1.GameServerTemplate) string {
	text, _ := json.Marshal(template) // it was decoded from JSON
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}

// fleets is what the two reconcilers share.
type fleets struct {
	ctrlutil.Env
	servers  *serverindex.Index
	platform podspec.Platform
	notes    notes
	// news tells the status reconciler that a note changed.
	news chan event.GenericEvent
}

// Setup adds both reconcilers to mgr.
func Setup(mgr manager.Manager, env ctrlutil.Env, servers *serverindex.Index, platform podspec.Platform) error {
	f := &fleets{
		Env:      env,
		servers:  servers,
		platform: platform,
		notes:    notes{byFleet: map[types.NamespacedName]*note{}},
		news:     make(chan event.GenericEvent),
	}
	reconciler := func(name string, pacer *ctrlutil.Pacer) *builder.Builder {
		return builder.ControllerManagedBy(mgr).Named(name).WithOptions(ctrlutil.Workers(4)).
			Watches(&agonesv1.Fleet{}, pacer.Handler(client.Object.GetName)).
			Watches(&agonesv1.GameServerSet{}, pacer.Handler(func(set client.Object) string {
				if owner := ctrlutil.Owner(set, ctrlutil.FleetKind); owner != nil {
					return owner.Name
				}
				return ""
			}))
	}
	servers.Observe(f.notes.observe)
	statusPacer := ctrlutil.NewPacer(statusPace)
	return errors.Join(
		reconciler("fleet", ctrlutil.NewPacer(rolloutPace)).WatchesRawSource(servers.Source(nil)).Complete(roller{f}),
		reconciler("fleet-status", statusPacer).WatchesRawSource(servers.Source(func(queue ctrlutil.Queue, change serverindex.Change) {
			if server := change.Server(); server.Labels[agonesv1.FleetLabel] != "" {
				statusPacer.Add(queue, server.Namespace, server.Labels[agonesv1.FleetLabel])
			}
		})).
			Watches(&agonesv1.Fleet{}, f.watchReplicas(statusPacer)).
			Watches(&autoscalingv1.FleetAutoscaler{}, statusPacer.Handler(func(scaler client.Object) string {
				return scaler.(*autoscalingv1.FleetAutoscaler).Spec.FleetName
			}), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			WatchesRawSource(source.Channel(f.news, &handler.EnqueueRequestForObject{})).
			Complete(reporter{f}),
	)
}

// family is a Fleet with its sets, told apart as current and old.
type family struct {
	fleet *agonesv1.Fleet
	// current is nil until there is a set for the template.
	current *agonesv1.GameServerSet
	// old are the other sets, oldest first.
	old []*agonesv1.GameServerSet
	// invalid says why the template cannot run. The set of the last valid template then stays current.
	invalid error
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

	wanted := digest(&fleet.Spec.Template)
	f.current = largest(f.old, func(set *agonesv1.GameServerSet) bool {
		return set.Annotations[templateAnnotation] == wanted || podspec.SameTemplate(&set.Spec.Template, &fleet.Spec.Template)
	})
	if f.current == nil && f.invalid != nil {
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

func (f *fleets) version(set *agonesv1.GameServerSet) version {
	if set == nil {
		return version{}
	}
	return version{set.Spec.Replicas, serverindex.Tally(&set.Spec.Template.Spec, f.servers.Of(set.UID))}
}
