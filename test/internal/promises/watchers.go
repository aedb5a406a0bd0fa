package promises

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/allocation"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
)

// forever ends a span that is still open.
var forever = time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)

// watcher is what one user of the Go client's watch was told.
type watcher struct {
	name string
	// fleet is the one that it selects, if any.
	fleet     string
	sightings []sighting
	// lost holds when each cluster was said to be lost. The empty name stands for all.
	lost map[string][]span
	// running counts the matches of each server that it has seen start and not end.
	running map[serverID]int
}

// sighting is news of a match, other than a change.
type sighting struct {
	serverID
	match     string
	startedAt time.Time
	what      billetv1.MatchEvent_Type
	reason    billetv1.MatchEnd_Reason
	at        time.Time
}

func (s sighting) String() string {
	text := fmt.Sprintf("%s: %v %v of %s, started at %s", clock(s.at), s.what, s.serverID, s.match, clock(s.startedAt))
	if s.what == billetv1.MatchEvent_ENDED {
		text += fmt.Sprintf(": %v", s.reason)
	}
	return text
}

func newWatcher(name, fleet string) *watcher {
	return &watcher{name: name, fleet: fleet, lost: map[string][]span{}, running: map[serverID]int{}}
}

func (w *watcher) hear(event *billetv1.MatchEvent, at time.Time) {
	cluster, match := event.GetCluster(), event.GetMatch()
	id := serverID{cluster, match.GetServerName()}
	switch event.GetType() {
	case billetv1.MatchEvent_SYNCED, billetv1.MatchEvent_CHANGED:
		return
	case billetv1.MatchEvent_CLUSTER_LOST:
		if !w.lostDuring(cluster, span{forever, forever}) {
			w.lost[cluster] = append(w.lost[cluster], span{at, forever})
		}
		return
	case billetv1.MatchEvent_CLUSTER_FOUND:
		if spans := w.lost[cluster]; w.lostDuring(cluster, span{forever, forever}) {
			spans[len(spans)-1].to = at
		}
		return
	case billetv1.MatchEvent_PRESENT, billetv1.MatchEvent_STARTED:
		w.running[id]++
	default:
		if w.running[id]--; w.running[id] <= 0 {
			delete(w.running, id)
		}
	}
	w.sightings = append(w.sightings, sighting{
		serverID: id, match: match.GetLabels()[matchLabel], startedAt: match.GetStartedAt().AsTime(),
		what: event.GetType(), reason: event.GetEnd().GetReason(), at: at,
	})
}

func (w *watcher) lostDuring(cluster string, when span) bool {
	return slices.ContainsFunc(w.lost[cluster], when.overlaps)
}

// blindDuring reports whether the watcher had been told, at some point in that time, that it could not see the region.
func (w *watcher) blindDuring(region string, when span) bool {
	return w.lostDuring(region, when) || w.lostDuring("", when)
}

func (w *watcher) follows(t *tenancy) bool { return w.fleet == "" || w.fleet == t.fleet }

// startWatchers returns once each has been given the present. Each enters at another region, and every other one has a selector.
func (r *run) startWatchers(ctx context.Context) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	stop = func() { cancel(); watching.Wait() }
	regions := regionsOf(r.replicas)
	for i := range r.Watchers {
		first := i % len(regions)
		c, err := r.world.NewClient(slices.Concat(regions[first:], regions[:first]), client.Options{})
		if err != nil {
			stop()
			return nil, fmt.Errorf("making a client: %w", err)
		}
		w := newWatcher(fmt.Sprintf("watcher %d, nearest %s", i, regions[first]), []string{"", Fleet}[i%2])
		r.history.locked(func() { r.history.watchers = append(r.history.watchers, w) })
		begun := make(chan struct{})
		watching.Go(func() {
			defer c.Close()
			r.watch(ctx, c, w, sync.OnceFunc(func() { close(begun) }))
		})
		select {
		case <-begun:
		case <-time.After(patience):
			stop()
			return nil, errors.New(w.name + " was never given the present")
		}
	}
	return stop, nil
}

func (r *run) watch(ctx context.Context, c *client.Client, w *watcher, begun func()) {
	defer begun()
	request := &billetv1.WatchMatchesRequest{Namespace: r.Namespace}
	if w.fleet != "" {
		request.Selectors = []*allocation.GameServerSelector{{MatchLabels: map[string]string{agonesv1.FleetLabel: w.fleet}}}
	}
	for event, err := range c.WatchMatches(ctx, request) {
		if err != nil {
			if ctx.Err() == nil {
				r.giveUp(fmt.Errorf("%s was refused: %w", w.name, err))
			}
			return
		}
		r.history.locked(func() { w.hear(event, time.Now()) })
		if event.GetType() == billetv1.MatchEvent_SYNCED {
			begun()
		}
	}
}

// watchersBehind reports whether a watcher has yet to find a region again, or to hear of an end.
func (h *History) watchersBehind() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range h.watchers {
		for cluster := range w.lost {
			if w.lostDuring(cluster, span{forever, forever}) {
				return true
			}
		}
		for id := range w.running {
			if h.open[id] == nil {
				return true
			}
		}
	}
	return false
}
