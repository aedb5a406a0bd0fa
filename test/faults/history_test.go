package faults

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/internal/sandbox"
)

// matchAnnotation names the match that claimed a server from Ready.
const matchAnnotation = "faults.test/match"

type span struct{ from, to time.Time }

func (s span) overlaps(other span) bool { return s.from.Before(other.to) && other.from.Before(s.to) }

type serverID struct{ region, name string }

// grant is one claiming or joining write, named as both the reply and the API server name it.
type grant struct {
	serverID
	lastAllocated string
}

// try is one Allocate call.
type try struct {
	span
	entry string
	reply *billetv1.AllocateResponse
	err   error
	// unheard means that the key's cluster had not told this entry region of the key when the call began.
	unheard bool
}

func (t try) server() serverID {
	return serverID{t.reply.GetCluster(), t.reply.GetServer().GetGameServerName()}
}

// match is what one caller did and learnt.
type match struct {
	id    string
	kind  kind
	tries []try
	// told are the servers that the caller could send players to.
	told []grant
	// finishes are when its games went back to Ready.
	finishes map[serverID]span
}

// tenancy is one spell of a server in Allocated, as its API server saw it.
type tenancy struct {
	serverID
	match  string
	record claim.Record
	// end is the state that followed, or "deleted". It is empty while the spell lasts.
	end, reason string
}

// history is everything that the checker judges.
type history struct {
	mu        sync.Mutex
	matches   []*match
	faults    []fault
	tenancies []*tenancy
	open      map[serverID]*tenancy
	byGrant   map[grant]*tenancy
	// versions is the last resourceVersion seen of each server.
	versions map[serverID]string
}

func newHistory() *history {
	return &history{open: map[serverID]*tenancy{}, byGrant: map[grant]*tenancy{}, versions: map[serverID]string{}}
}

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

// witness records every change to a namespace's servers from now on, missing none across outages.
func (h *history) witness(t *testing.T, region *sandbox.Region, namespace string) {
	var list agonesv1.GameServerList
	require.NoError(t, region.Client.List(t.Context(), &list, client.InNamespace(namespace)))
	for i := range list.Items {
		h.observe(region.Name, &list.Items[i], false)
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), list.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return region.Client.Watch(ctx, &agonesv1.GameServerList{}, &client.ListOptions{Namespace: namespace, Raw: &options})
		},
	})
	require.NoError(t, err)
	go func() {
		for event := range watcher.ResultChan() {
			if server, ok := event.Object.(*agonesv1.GameServer); ok {
				h.observe(region.Name, server, event.Type == watch.Deleted)
			}
		}
	}()
}

func (h *history) observe(region string, server *agonesv1.GameServer, deleted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	id, state := serverID{region, server.Name}, string(server.Status.State)
	if h.versions[id] = server.ResourceVersion; deleted {
		delete(h.versions, id)
	}
	if deleted || server.DeletionTimestamp != nil {
		state = "deleted"
	}
	current := h.open[id]
	if state != string(agonesv1.StateAllocated) {
		if current != nil {
			current.end, current.reason = state, server.Status.Reason
			delete(h.open, id)
		}
		return
	}
	if current == nil {
		current = &tenancy{serverID: id, match: server.Annotations[matchAnnotation]}
		h.open[id], h.tenancies = current, append(h.tenancies, current)
	}
	current.record, _ = claim.Read(server.Status.State, server.Annotations)
	h.byGrant[grant{id, server.Annotations[agonesv1.LastAllocatedAnnotation]}] = current
}

// caughtUp fails until the history has seen every server as its API server now has it.
func (h *history) caughtUp(ctx context.Context, region *sandbox.Region, namespace string) (err error) {
	var list agonesv1.GameServerList
	if err := region.Client.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return err
	}
	h.locked(func() {
		for _, server := range list.Items {
			if h.versions[serverID{region.Name, server.Name}] != server.ResourceVersion {
				err = fmt.Errorf("the watch on %s is behind on %s", region.Name, server.Name)
			}
		}
	})
	return err
}
