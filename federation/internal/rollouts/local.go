// Package rollouts passes the progress of releases between clusters. It describes this cluster's FleetRollouts to peers,
// and puts what peers say in each FleetRollout's status, where the controller reads it.
package rollouts

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
	"github.com/billet-project/billet/federation/internal/mirror"
	"github.com/billet-project/billet/internal/release"
)

const (
	// maxDescribed is for one namespace, and maxWaveBytes for one FleetRollout.
	maxDescribed, maxWaveBytes = 256, 2048
	// changeGap gathers changes. After a quiet spell one is acted on at once.
	changeGap = 50 * time.Millisecond
)

var resource = rolloutv1.GroupVersion.WithResource("fleetrollouts")

// Config says where FleetRollouts are read.
type Config struct {
	Client dynamic.Interface
	// Namespaces is empty for all.
	Namespaces []string
	// ClusterName may be empty.
	ClusterName string
	// OnChange is given those that govern a Fleet: before Loaded is closed, and after each change.
	OnChange func(governing []*rolloutv1.FleetRollout)
	Logger   *slog.Logger
}

// Local follows this cluster's FleetRollouts. While their CRD is missing or they may not be read, there are none.
type Local struct {
	config  Config
	changed chan struct{}
	loaded  chan struct{}
	current atomic.Pointer[snapshot]

	mu          sync.Mutex
	subscribers map[chan struct{}]string
}

// snapshot is never changed once made.
type snapshot struct {
	all        []*rolloutv1.FleetRollout
	namespaces map[string]*namespace
	// empty stands for every other namespace.
	empty *namespace
}

type namespace struct {
	// governing is by Fleet.
	governing map[string]*rolloutv1.FleetRollout
	described *peerv1.Rollouts
}

func (s *snapshot) in(name string) *namespace { return cmp.Or(s.namespaces[name], s.empty) }

// NewLocal returns a Local that is empty until Run has loaded it.
func NewLocal(config Config) *Local {
	l := &Local{config: config, changed: make(chan struct{}, 1), loaded: make(chan struct{}), subscribers: map[chan struct{}]string{}}
	l.current.Store(&snapshot{empty: &namespace{described: &peerv1.Rollouts{}}})
	return l
}

// Loaded is closed once the FleetRollouts have been read, or refused.
func (l *Local) Loaded() <-chan struct{} { return l.loaded }

// Describe returns what peers are told of a namespace. It is never nil, and is the same pointer until it changes.
func (l *Local) Describe(namespace string) *peerv1.Rollouts {
	return l.current.Load().in(namespace).described
}

// Subscribe tells of each change in a namespace's description.
func (l *Local) Subscribe(namespace string) (changed <-chan struct{}, unsubscribe func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	subscriber := make(chan struct{}, 1)
	l.subscribers[subscriber] = namespace
	return subscriber, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.subscribers, subscriber)
	}
}

// Run follows the FleetRollouts until ctx ends.
func (l *Local) Run(ctx context.Context) {
	namespaces := l.config.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	sources := map[string]*mirror.Mirror[rolloutv1.FleetRollout]{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(namespaces))) {
		sources[name] = mirror.Start[rolloutv1.FleetRollout](ctx, mirror.Config{
			Resource: l.config.Client.Resource(resource).Namespace(name), Optional: true,
			OnChange: func() { signal(l.changed) }, Logger: l.config.Logger,
		})
	}
	for _, source := range sources {
		if !await(ctx, source.Settled()) {
			return
		}
	}
	l.rebuild(sources)
	close(l.loaded)
	for await(ctx, l.changed) {
		l.rebuild(sources)
		await(ctx, time.After(changeGap))
	}
}

func (l *Local) rebuild(sources map[string]*mirror.Mirror[rolloutv1.FleetRollout]) {
	last, next := l.current.Load(), &snapshot{namespaces: map[string]*namespace{}, empty: &namespace{described: &peerv1.Rollouts{}}}
	for name, source := range sources {
		items, err := source.Items()
		next.all = append(next.all, items...)
		if !mirror.Refused(err) {
			continue
		}
		refused := &namespace{described: &peerv1.Rollouts{Incomplete: "its allocator cannot read FleetRollouts; run billet doctor there"}}
		if name == metav1.NamespaceAll {
			next.empty = refused
		} else {
			next.namespaces[name] = refused
		}
	}
	var governing []*rolloutv1.FleetRollout
	for name, byFleet := range govern(next.all) {
		next.namespaces[name] = &namespace{governing: byFleet, described: describe(byFleet)}
		governing = slices.AppendSeq(governing, maps.Values(byFleet))
	}
	for name, n := range next.namespaces {
		n.keepDescription(last.in(name))
	}
	next.empty.keepDescription(last.empty)
	l.config.OnChange(governing)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.current.Store(next)
	for subscriber, name := range l.subscribers {
		if last.in(name).described != next.in(name).described {
			signal(subscriber)
		}
	}
}

func (n *namespace) keepDescription(last *namespace) {
	if proto.Equal(n.described, last.described) {
		n.described = last.described
	}
}

// govern returns those that govern, by namespace and Fleet.
func govern(all []*rolloutv1.FleetRollout) map[string]map[string]*rolloutv1.FleetRollout {
	governing := map[string]map[string]*rolloutv1.FleetRollout{}
	for _, rollout := range all {
		if governing[rollout.Namespace] == nil {
			governing[rollout.Namespace] = map[string]*rolloutv1.FleetRollout{}
		}
		byFleet, fleet := governing[rollout.Namespace], rollout.Spec.FleetName
		byFleet[fleet] = release.Governing([]*rolloutv1.FleetRollout{cmp.Or(byFleet[fleet], rollout), rollout}, fleet)
	}
	return governing
}

func describe(governing map[string]*rolloutv1.FleetRollout) *peerv1.Rollouts {
	described, fleets := &peerv1.Rollouts{}, slices.Sorted(maps.Keys(governing))
	if len(fleets) > maxDescribed {
		fleets = fleets[:maxDescribed]
		described.Incomplete = fmt.Sprintf("it reports only the first %d of a namespace; move some Fleets to another", maxDescribed)
	}
	for _, fleet := range fleets {
		rollout := &peerv1.Rollout{Fleet: fleet}
		for _, wave := range governing[fleet].Spec.Waves {
			rollout.Waves = append(rollout.Waves, &peerv1.Rollout_Wave{Clusters: wave})
		}
		if proto.Size(rollout) > maxWaveBytes {
			rollout.Waves = nil
		}
		rollout.Progress = release.ToMessage(bound(governing[fleet].Status.Progress))
		described.Rollouts = append(described.Rollouts, rollout)
	}
	return described
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// await reports whether c delivered before ctx ended.
func await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
