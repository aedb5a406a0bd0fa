// Package serverindex indexes the cached GameServers by set and by Node, so that a
// reconciler can look over thousands of them without copying one.
// The servers it hands out belong to the cache: copy one before changing it.
package serverindex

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
	"github.com/billet-project/billet/controller/internal/ctrlutil"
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

// Index follows every GameServer.
type Index struct {
	complete chan struct{}

	mu        sync.RWMutex
	bySet     map[types.UID]map[types.UID]*agonesv1.GameServer // servers of no set are under ""
	observers []func(Change)
}

// New returns an index that follows mgr's GameServers while mgr runs.
//
// It asks for its informer only then. A manager that starts with an informer, and is
// stopped before that has synced, spins for ever.
func New(mgr manager.Manager) (*Index, error) {
	x := &Index{complete: make(chan struct{}), bySet: map[types.UID]map[types.UID]*agonesv1.GameServer{}}
	return x, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return x.follow(ctx, mgr.GetCache()) }))
}

func (x *Index) follow(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &agonesv1.GameServer{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watching GameServers: %w", err)
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, initial bool) { x.apply(Change{New: asServer(object), Initial: initial}) },
		UpdateFunc: func(before, after any) {
			change := Change{Old: asServer(before), New: asServer(after)}
			if change.Old.UID != change.New.UID { // a fresh list found the name reused
				x.apply(Change{Old: change.Old})
				change.Old = nil
			}
			x.apply(change)
		},
		DeleteFunc: func(object any) { x.apply(Change{Old: asServer(object)}) },
	})
	if err != nil {
		return fmt.Errorf("watching GameServers: %w", err)
	}
	if toolscache.WaitForCacheSync(ctx.Done(), registration.HasSynced) {
		close(x.complete)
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
	if owner := ctrlutil.Owner(server, ctrlutil.SetKind); owner != nil {
		return owner.UID
	}
	return ""
}

func (x *Index) apply(change Change) {
	x.mu.Lock()
	if old := change.Old; old != nil {
		set := SetOf(old)
		delete(x.bySet[set], old.UID)
		if len(x.bySet[set]) == 0 {
			delete(x.bySet, set)
		}
	}
	if server := change.New; server != nil {
		set := SetOf(server)
		if x.bySet[set] == nil {
			x.bySet[set] = map[types.UID]*agonesv1.GameServer{}
		}
		x.bySet[set][server.UID] = server
	}
	observers := x.observers
	x.mu.Unlock()
	for _, observe := range observers {
		observe(change)
	}
}

// Observe calls observer after each change is visible in the index. It must not block,
// and is called concurrently for different namespaces.
func (x *Index) Observe(observer func(Change)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.observers = append(x.observers, observer)
}

// Of returns a set's servers, in no order.
func (x *Index) Of(set types.UID) []*agonesv1.GameServer {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.AppendSeq(make([]*agonesv1.GameServer, 0, len(x.bySet[set])), maps.Values(x.bySet[set]))
}

// Each visits every server. visit must not call the index.
func (x *Index) Each(visit func(*agonesv1.GameServer)) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, servers := range x.bySet {
		for _, server := range servers {
			visit(server)
		}
	}
}

// NodeLoad weighs each Node by the servers of all sets.
func (x *Index) NodeLoad() scaledown.NodeLoad {
	load := scaledown.NodeLoad{}
	x.Each(load.Add)
	return load
}

// Source feeds the servers and their changes to a reconciler, and holds it back until the index is complete.
// With a nil enqueue it only holds it back.
func (x *Index) Source(enqueue func(ctrlutil.Queue, Change)) source.SyncingSource {
	return feed{x, enqueue}
}

type feed struct {
	index   *Index
	enqueue func(ctrlutil.Queue, Change)
}

func (f feed) Start(_ context.Context, queue ctrlutil.Queue) error {
	if f.enqueue != nil {
		f.index.Observe(func(change Change) { f.enqueue(queue, change) })
		f.index.Each(func(server *agonesv1.GameServer) { f.enqueue(queue, Change{New: server, Initial: true}) })
	}
	return nil
}

func (f feed) WaitForSync(ctx context.Context) error {
	select {
	case <-f.index.complete:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (feed) String() string { return "index of GameServers" }
