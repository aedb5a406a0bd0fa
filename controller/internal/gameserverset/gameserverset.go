// Package gameserverset keeps each set at its number of servers, and reports on them.
// Scaling and status are separate reconcilers, so that a long scale-up never delays a count.
package gameserverset

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/ctrlutil"
	"github.com/billet-project/billet/controller/internal/podspec"
	"github.com/billet-project/billet/controller/internal/serverindex"
	"github.com/billet-project/billet/internal/leavingnode"
)

// However busy a set is, it is scaled and its status written at most this often.
const (
	scalePace  = 100 * time.Millisecond
	statusPace = 250 * time.Millisecond
)

const (
	// scaleWorkers is high, since a worker stays with its set for a whole round. totalWrites is what bounds their load.
	scaleWorkers, statusWorkers = 32, 4
	// setWrites and totalWrites are how many writes to servers are in flight, for one set and for all.
	setWrites, totalWrites = 16, 64
)

// Options configure the reconcilers.
type Options struct {
	Platform podspec.Platform
	// MaxBackoff is the longest pause between rounds of servers that keep failing.
	MaxBackoff time.Duration
	// LeavingNodes recognises the Nodes whose idle servers are replaced.
	LeavingNodes leavingnode.Rule
	// Restored says when etcd was last found to have been restored from a backup, or zero.
	Restored func(context.Context) (time.Time, error)
}

// sets is what the two reconcilers share.
type sets struct {
	ctrlutil.Env
	Options
	servers *serverindex.Index
	// refusals wakes the status reconciler after a failed write, which causes no GameServer event.
	refusals chan event.GenericEvent

	mu       sync.Mutex
	memories map[types.NamespacedName]*memory
}

// memory is what is known of a set beyond the cache. Losing it costs only an audit, the backoff and a wait for replacements.
type memory struct {
	uid          types.UID
	expectations expectations
	backoff      backoff
	replacements replacements
	audited      atomic.Bool
	// pursued is the replicas that the scaler last acted on. It changes only once the index shows all the work before.
	pursued atomic.Int32
	// refusal is why scaling down was first turned down, or nil once it is not.
	refusal atomic.Pointer[string]
}

// Setup adds both reconcilers to mgr. pursued returns the size that a set is acting on, which may be an earlier one than its spec's.
func Setup(
	mgr manager.Manager, env ctrlutil.Env, servers *serverindex.Index, options Options,
) (pursued func(*agonesv1.GameServerSet) int32, err error) {
	s := &sets{
		Env:      env,
		Options:  options,
		servers:  servers,
		refusals: make(chan event.GenericEvent),
		memories: map[types.NamespacedName]*memory{},
	}
	servers.Observe(s.observe)
	reconciler := func(name string, pace time.Duration, workers int) *builder.Builder {
		pacer := ctrlutil.NewPacer(pace)
		return builder.ControllerManagedBy(mgr).Named(name).WithOptions(ctrlutil.Workers(workers)).
			Watches(&agonesv1.GameServerSet{}, pacer.Handler(client.Object.GetName)).
			Watches(&corev1.Node{}, s.nodeHandler(pacer)).
			WatchesRawSource(servers.Source(func(queue ctrlutil.Queue, change serverindex.Change) {
				after, owned := setKey(change.New)
				if owned {
					pacer.Add(queue, after.Namespace, after.Name)
				}
				if before, owned := setKey(change.Old); owned && before != after {
					pacer.Add(queue, before.Namespace, before.Name)
				}
			}))
	}
	return s.pursued, errors.Join(
		reconciler("gameserverset", scalePace, scaleWorkers).Complete(scaler{s, newCreationHistogram(), ctrlutil.NewSlots(totalWrites)}),
		reconciler("gameserverset-status", statusPace, statusWorkers).
			WatchesRawSource(source.Channel(s.refusals, &handler.EnqueueRequestForObject{})).
			Complete(reporter{s}),
	)
}

func (s *sets) pursued(set *agonesv1.GameServerSet) int32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.memories[client.ObjectKeyFromObject(set)]; known != nil && known.uid == set.UID {
		return known.pursued.Load()
	}
	return 0
}

func setKey(server *agonesv1.GameServer) (types.NamespacedName, bool) {
	if server != nil {
		if owner := ctrlutil.Owner(server, ctrlutil.SetKind); owner != nil {
			return types.NamespacedName{Namespace: server.Namespace, Name: owner.Name}, true
		}
	}
	return types.NamespacedName{}, false
}

func (s *sets) observe(change serverindex.Change) {
	server := change.Server()
	key, _ := setKey(server)
	s.mu.Lock()
	known := s.memories[key]
	s.mu.Unlock()
	if known == nil || known.uid != serverindex.SetOf(server) {
		return
	}
	if change.New == nil {
		known.expectations.drop(server.Name)
	}
	known.backoff.observe(change, time.Now())
}

// get returns a cached set, uncopied, and the memory of it. Both are nil if it is gone.
func (s *sets) get(ctx context.Context, key types.NamespacedName) (*agonesv1.GameServerSet, *memory, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	set := &agonesv1.GameServerSet{}
	if err := s.Get(ctx, key, set, client.UnsafeDisableDeepCopy); err != nil {
		delete(s.memories, key)
		return nil, nil, client.IgnoreNotFound(err)
	}
	if known := s.memories[key]; known == nil || known.uid != set.UID {
		s.memories[key] = &memory{uid: set.UID, backoff: backoff{maxDelay: s.MaxBackoff}}
	}
	return set, s.memories[key], nil
}
