// Package roster indexes the cached GameServers by set and by Node, so that a
// reconciler can look over thousands of them without copying one.
// The servers it hands out belong to the cache: copy one before changing it.
package roster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/controller/internal/kube"
	"github.com/billet-project/billet/controller/internal/scaledown"
)

// Change is one step in a server's life. Old is nil when it appears and New when it goes.
type Change struct {
	Old, New *agonesv1.GameServer
	// Initial marks a server that was there before this controller started.
	Initial bool
}

// Server is the latest version known.
func (c Change) Server() *agonesv1.GameServer {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// Entered reports whether this change put a known server in a new state.
func (c Change) Entered() bool {
	return c.Old != nil && c.New != nil && c.Old.Status.State != c.New.Status.State
}

// Roster follows every GameServer.
type Roster struct {
	complete chan struct{}

	mu        sync.RWMutex
	bySet     map[types.UID]map[types.UID]*agonesv1.GameServer // servers of no set are under ""
	observers []func(Change)
}

// New returns a roster that follows mgr's GameServers while mgr runs.
//
// It asks for its informer only then. A manager that starts with an informer, and is
// stopped before that has synced, spins for ever.
func New(mgr manager.Manager) (*Roster, error) {
	r := &Roster{complete: make(chan struct{}), bySet: map[types.UID]map[types.UID]*agonesv1.GameServer{}}
	return r, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return r.follow(ctx, mgr.GetCache()) }))
}

func (r *Roster) follow(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &agonesv1.GameServer{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watching GameServers: %w", err)
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, initial bool) { r.apply(Change{New: asServer(object), Initial: initial}) },
		UpdateFunc: func(before, after any) {
			change := Change{Old: asServer(before), New: asServer(after)}
			if change.Old.UID != change.New.UID { // a fresh list found the name reused
				r.apply(Change{Old: change.Old})
				change.Old = nil
			}
			r.apply(change)
		},
		DeleteFunc: func(object any) { r.apply(Change{Old: asServer(object)}) },
	})
	if err != nil {
		return fmt.Errorf("watching GameServers: %w", err)
	}
	if toolscache.WaitForCacheSync(ctx.Done(), registration.HasSynced) {
		close(r.complete)
	}
	return nil
}

func asServer(object any) *agonesv1.GameServer {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	return object.(*agonesv1.GameServer)
}

// SetOf returns the UID of the set that owns a server, or "".
func SetOf(server *agonesv1.GameServer) types.UID {
	if owner := kube.Owner(server, kube.SetKind); owner != nil {
		return owner.UID
	}
	return ""
}

func (r *Roster) apply(change Change) {
	r.mu.Lock()
	if old := change.Old; old != nil {
		set := SetOf(old)
		delete(r.bySet[set], old.UID)
		if len(r.bySet[set]) == 0 {
			delete(r.bySet, set)
		}
	}
	if server := change.New; server != nil {
		set := SetOf(server)
		if r.bySet[set] == nil {
			r.bySet[set] = map[types.UID]*agonesv1.GameServer{}
		}
		r.bySet[set][server.UID] = server
	}
	observers := r.observers
	r.mu.Unlock()
	for _, observe := range observers {
		observe(change)
	}
}

// Observe calls observer after each change is visible in the roster. It must not block,
// and is called concurrently for different namespaces.
func (r *Roster) Observe(observer func(Change)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observers = append(r.observers, observer)
}

// Of returns a set's servers, in no order.
func (r *Roster) Of(set types.UID) []*agonesv1.GameServer {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.AppendSeq(make([]*agonesv1.GameServer, 0, len(r.bySet[set])), maps.Values(r.bySet[set]))
}

// Each visits every server. visit must not call the roster.
func (r *Roster) Each(visit func(*agonesv1.GameServer)) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, servers := range r.bySet {
		for _, server := range servers {
			visit(server)
		}
	}
}

// NodeLoad weighs each Node by the servers of all sets.
func (r *Roster) NodeLoad() scaledown.NodeLoad {
	load := scaledown.NodeLoad{}
	r.Each(load.Add)
	return load
}

// Source feeds the servers and their changes to a reconciler, and holds it back until the roster is complete.
// With a nil enqueue it only holds it back.
func (r *Roster) Source(enqueue func(kube.Queue, Change)) source.SyncingSource {
	return feed{r, enqueue}
}

type feed struct {
	roster  *Roster
	enqueue func(kube.Queue, Change)
}

func (f feed) Start(_ context.Context, queue kube.Queue) error {
	if f.enqueue != nil {
		f.roster.Observe(func(change Change) { f.enqueue(queue, change) })
		f.roster.Each(func(server *agonesv1.GameServer) { f.enqueue(queue, Change{New: server, Initial: true}) })
	}
	return nil
}

func (f feed) WaitForSync(ctx context.Context) error {
	select {
	case <-f.roster.complete:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (feed) String() string { return "roster of GameServers" }
