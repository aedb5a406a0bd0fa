package controller_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

// history is every version of every server in a world, so that a test can see what polling would miss.
type history struct {
	mu      sync.Mutex
	moments []moment
}

type moment struct {
	at     time.Time
	kind   watch.EventType
	name   string
	status agonesv1.GameServerStatus
}

func (m moment) String() string {
	return fmt.Sprint(m.kind, " ", m.status.State, " ", m.status.Reason, ";")
}

func (h *history) follow(w *world) {
	var list agonesv1.GameServerList
	require.NoError(w, w.api.List(w.Context(), &list))
	watcher, err := watchtools.NewRetryWatcherWithContext(w.Context(), list.ResourceVersion, &toolscache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return &list, nil },
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return w.cluster.Client.Watch(ctx, &agonesv1.GameServerList{}, &client.ListOptions{Namespace: w.namespace, Raw: &options})
		},
	})
	require.NoError(w, err)
	go func() {
		for event := range watcher.ResultChan() {
			if server, ok := event.Object.(*agonesv1.GameServer); ok {
				h.mu.Lock()
				h.moments = append(h.moments, moment{time.Now(), event.Type, server.Name, server.Status})
				h.mu.Unlock()
			}
		}
	}()
}

func (h *history) where(keep func(moment) bool) []moment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.moments), func(m moment) bool { return !keep(m) })
}

func (h *history) all() []moment { return h.where(func(moment) bool { return true }) }

func (h *history) of(name string) []moment {
	return h.where(func(m moment) bool { return m.name == name })
}

func (h *history) births() []moment {
	return h.where(func(m moment) bool { return m.kind == watch.Added })
}

// fewestReady is the lowest number of Ready servers at any moment from the given one on.
func (h *history) fewestReady(from int) int {
	ready, fewest := map[string]bool{}, -1
	for i, m := range h.all() {
		if ready[m.name] = true; m.status.State != agonesv1.StateReady || m.kind == watch.Deleted {
			delete(ready, m.name)
		}
		if i >= from && (fewest < 0 || len(ready) < fewest) {
			fewest = len(ready)
		}
	}
	return fewest
}

// most is the highest number of servers at any moment, not counting those that have left service.
func (h *history) most() (most int) {
	present := map[string]bool{}
	for _, m := range h.all() {
		if present[m.name] = true; m.status.State.Final() || m.kind == watch.Deleted {
			delete(present, m.name)
		}
		most = max(most, len(present))
	}
	return most
}

// awaitEnd returns the moment at which a server left service.
func (w *world) awaitEnd(name string) (end moment) {
	w.Helper()
	w.await(name+" to leave service", func() error {
		ends := w.history.where(func(m moment) bool { return m.name == name && m.status.State.Final() })
		if len(ends) == 0 {
			return errors.New("it has not")
		}
		end = ends[0]
		return nil
	})
	return end
}

// mark waits until the history has caught up with the Ready servers, and returns its length.
func (w *world) mark(ready int) (length int) {
	w.await("the history to catch up", func() error {
		length = len(w.history.all())
		return expect(w.history.fewestReady(length-1), ready)
	})
	return length
}
