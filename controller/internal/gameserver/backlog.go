package gameserver

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// maxBacklog is how many of one set's Pods may wait for the scheduler. It is enough to keep the scheduler busy.
	maxBacklog = 64
	// schedulerPatience is how long the scheduler may deal with none of them before the rest are made regardless.
	// It may be waiting for them all, or be away.
	schedulerPatience = 3 * time.Second
)

// schedulerBacklog holds back a set's next Pods while many of them wait for the scheduler. The scheduler takes
// Pods in the order they were made, so a thousand made at once would all go ahead of another Fleet's one.
type schedulerBacklog struct {
	mu       sync.Mutex
	bySet    map[types.UID]*setBacklog
	byServer map[types.NamespacedName]*setBacklog
}

type setBacklog struct {
	set types.UID
	// waiting are the servers whose Pods the scheduler has yet to deal with, and held those whose Pods are not made yet.
	waiting, held sets.Set[types.NamespacedName]
	// moved is when waiting began, or last shrank.
	moved time.Time
}

// schedulerAnswered is also true of a Pod that fits nowhere, since a cluster autoscaler must see all of those.
func schedulerAnswered(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" ||
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
}

// admit reports whether a server's Pod may be made now, and then counts it. A server of no set is never held.
func (b *schedulerBacklog) admit(server types.NamespacedName, set types.UID, now time.Time) bool {
	if set == "" {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bySet == nil {
		b.bySet, b.byServer = map[types.UID]*setBacklog{}, map[types.NamespacedName]*setBacklog{}
	}
	backlog := b.byServer[server]
	if backlog == nil {
		if b.bySet[set] == nil {
			b.bySet[set] = &setBacklog{set: set, waiting: sets.New[types.NamespacedName](), held: sets.New[types.NamespacedName]()}
		}
		backlog = b.bySet[set]
		b.byServer[server] = backlog
	}
	if len(backlog.waiting) == 0 {
		backlog.moved = now
	}
	if len(backlog.waiting) >= maxBacklog && now.Sub(backlog.moved) < schedulerPatience {
		backlog.held.Insert(server)
		return false
	}
	backlog.held.Delete(server)
	backlog.waiting.Insert(server)
	return true
}

// remove forgets a server. If that makes room, it returns one that was held, which should ask again.
func (b *schedulerBacklog) remove(server types.NamespacedName, now time.Time) (next types.NamespacedName, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	backlog := b.byServer[server]
	if backlog == nil {
		return next, false
	}
	delete(b.byServer, server)
	backlog.held.Delete(server)
	if backlog.waiting.Has(server) {
		backlog.waiting.Delete(server)
		backlog.moved = now
		if next, found = backlog.held.PopAny(); found {
			delete(b.byServer, next)
		}
	}
	if len(backlog.waiting)+len(backlog.held) == 0 {
		delete(b.bySet, backlog.set)
	}
	return next, found
}
