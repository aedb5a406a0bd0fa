package demand

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/federation/internal/mirror"
)

const (
	// maxDescribed is for one namespace. Fleets with an autoscaler are the last to be left out.
	maxDescribed = 256
	// describeGap gathers changes, since a busy Fleet's status changes all the time.
	describeGap = 250 * time.Millisecond
)

var (
	fleetsResource      = agonesv1.GroupVersion.WithResource("fleets")
	autoscalersResource = autoscalingv1.GroupVersion.WithResource("fleetautoscalers")
	noFleets            = &namespace{described: &peerv1.Fleets{}}
	unreadFleets        = &namespace{described: &peerv1.Fleets{Incomplete: true}}
)

// Config says where a cluster's Fleets are read.
type Config struct {
	Client dynamic.Interface
	// Namespaces is empty for all.
	Namespaces []string
	Logger     *slog.Logger
}

// Fleets follows this cluster's Fleets and their autoscalers.
type Fleets struct {
	config  Config
	changed chan struct{}
	// current is nil until they have been read.
	current atomic.Pointer[map[string]*namespace]
	// unreadable is set while current may be out of date.
	unreadable atomic.Bool
	// rollouts are those whose Fleets run two versions.
	rollouts atomic.Pointer[map[types.NamespacedName]*rolloutv1.FleetRolloutStatus]

	mu          sync.Mutex
	subscribers map[chan struct{}]string
}

type namespace struct {
	fleets    map[string]Fleet
	described *peerv1.Fleets
}

// Describe returns the same description until it changes. It is nil until the Fleets have been read.
func (f *Fleets) Describe(namespace string) *peerv1.Fleets {
	if f.current.Load() == nil {
		return nil
	}
	return f.in(namespace).described
}

// In returns a namespace's Fleets by name. The map must not be changed.
func (f *Fleets) In(namespace string) map[string]Fleet { return f.in(namespace).fleets }

func (f *Fleets) in(name string) *namespace {
	return cmp.Or(f.all()[name], withoutFleets(f.unreadable.Load()))
}

func withoutFleets(unreadable bool) *namespace {
	if unreadable {
		return unreadFleets
	}
	return noFleets
}

func (f *Fleets) all() map[string]*namespace {
	if current := f.current.Load(); current != nil {
		return *current
	}
	return nil
}

// Subscribe tells of each change in a namespace's description.
func (f *Fleets) Subscribe(namespace string) (changed <-chan struct{}, unsubscribe func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	subscriber := make(chan struct{}, 1)
	f.subscribers[subscriber] = namespace
	return subscriber, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.subscribers, subscriber)
	}
}

// SetRollouts replaces the FleetRollouts that govern Fleets.
func (f *Fleets) SetRollouts(governing []*rolloutv1.FleetRollout) {
	byFleet := map[types.NamespacedName]*rolloutv1.FleetRolloutStatus{}
	for _, rollout := range governing {
		if rollout.Status.LastGoodSet != nil {
			byFleet[types.NamespacedName{Namespace: rollout.Namespace, Name: rollout.Spec.FleetName}] = &rollout.Status
		}
	}
	f.rollouts.Store(&byFleet)
	signal(f.changed)
}

func (f *Fleets) run(ctx context.Context) {
	fleets, scalers := follow[fleetResource](ctx, f, fleetsResource), follow[autoscalingv1.FleetAutoscaler](ctx, f, autoscalersResource)
	if !fleets.await(ctx) || !scalers.await(ctx) {
		return
	}
	signal(f.changed)
	repeat(ctx, f.changed, describeGap, func() bool {
		f.rebuild(fleets.items(), scalers.items(), fleets.failing())
		return f.anyLosingPatience()
	})
}

// anyLosingPatience reports whether time alone will change a description.
func (f *Fleets) anyLosingPatience() bool {
	for _, n := range f.all() {
		for _, fleet := range n.fleets {
			if fleet.heldUp() != nil && !fleet.cannotStart(time.Now().Add(-time.Second)) {
				return true
			}
		}
	}
	return false
}

func (f *Fleets) rebuild(fleets []*fleetResource, scalers []*autoscalingv1.FleetAutoscaler, unreadable bool) {
	next, rollouts := map[string]*namespace{}, ptr.Deref(f.rollouts.Load(), nil)
	for _, fleet := range fleets {
		if fleet.DeletionTimestamp != nil {
			continue
		}
		if next[fleet.Namespace] == nil {
			next[fleet.Namespace] = &namespace{fleets: map[string]Fleet{}}
		}
		rollout := rollouts[types.NamespacedName{Namespace: fleet.Namespace, Name: fleet.Name}]
		next[fleet.Namespace].fleets[fleet.Name] = Fleet{fleetResource: fleet, rollout: rollout}
	}
	for _, scaler := range scalers {
		all := cmp.Or(next[scaler.Namespace], noFleets).fleets
		if fleet, found := all[scaler.Spec.FleetName]; found {
			fleet.Autoscalers = append(fleet.Autoscalers, scaler)
			all[fleet.Name] = fleet
		}
	}
	for name, n := range next {
		if n.described = describeAll(n.fleets, unreadable); proto.Equal(n.described, f.in(name).described) {
			n.described = f.in(name).described
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	var changed []chan struct{}
	for subscriber, name := range f.subscribers {
		if f.Describe(name) != cmp.Or(next[name], withoutFleets(unreadable)).described {
			changed = append(changed, subscriber)
		}
	}
	f.unreadable.Store(unreadable)
	f.current.Store(&next)
	for _, subscriber := range changed {
		signal(subscriber)
	}
}

func describeAll(fleets map[string]Fleet, unreadable bool) *peerv1.Fleets {
	names := slices.SortedFunc(maps.Keys(fleets), func(a, b string) int {
		return cmp.Or(min(len(fleets[b].Autoscalers), 1)-min(len(fleets[a].Autoscalers), 1), cmp.Compare(a, b))
	})
	described := &peerv1.Fleets{Incomplete: unreadable || len(names) > maxDescribed}
	for _, name := range names[:min(len(names), maxDescribed)] {
		described.Fleets = append(described.Fleets, fleets[name].describe(time.Now()))
	}
	return described
}

// mirrors hold one kind of object, in each namespace that is served.
type mirrors[T any] []*mirror.Mirror[T]

func follow[T any](ctx context.Context, f *Fleets, resource schema.GroupVersionResource) (all mirrors[T]) {
	namespaces := f.config.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		all = append(all, mirror.Start[T](ctx, mirror.Config{
			Resource: f.config.Client.Resource(resource).Namespace(namespace), OnChange: func() { signal(f.changed) }, Logger: f.config.Logger,
		}))
	}
	return all
}

func (all mirrors[T]) await(ctx context.Context) bool {
	for _, m := range all {
		select {
		case <-m.Settled():
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// items are what was last read. A mirror logs why it cannot read.
func (all mirrors[T]) items() (items []*T) {
	for _, m := range all {
		some, _ := m.Items()
		items = append(items, some...)
	}
	return items
}

func (all mirrors[T]) failing() bool {
	return slices.ContainsFunc(all, func(m *mirror.Mirror[T]) bool {
		_, err := m.Items()
		return err != nil
	})
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
