package matches

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
)

const (
	// messageBytes bounds a message, unless one match is larger.
	messageBytes = 64 << 10
	// beatEvery is how often a quiet stream shows that it is alive.
	beatEvery = 5 * time.Second
	// policiesEvery is how often a watcher looks for new policies.
	policiesEvery = 500 * time.Millisecond
)

type limits struct {
	// stall is how long a watcher may take over one message, and backlog how many bytes of changes may wait for it.
	stall   time.Duration
	backlog int
}

var defaultLimits = limits{stall: 10 * time.Second, backlog: 32 << 20}

// ErrTooSlow ends a watch whose caller does not keep up.
var ErrTooSlow = errors.New("this watcher read its events too slowly, and was cut off; " +
	"watch again, which gives the present first, and read faster or narrow the selectors")

// Watch is what one caller wants.
type Watch struct {
	Scope
	// Allows says which namespaces the caller may see, and Admits which matches it wants.
	Allows func(namespace string) bool
	Admits func(*billetv1.Match) bool
	Send   func(*billetv1.WatchMatchesResponse) error
}

// watcher tests and sends on its caller's goroutine, so that neither its selectors nor its link hold up a feed.
type watcher struct {
	Watch
	hub   *Hub
	ctx   context.Context
	end   context.CancelCauseFunc
	woken chan struct{}

	mu      sync.Mutex
	inbox   []news
	backlog int

	// The rest belongs to the caller's goroutine.
	table    *peers.Table
	misled   peers.Misled
	feeds    map[*feed]*standing
	toldLost map[string]bool
	synced   bool
	unsent   []*billetv1.MatchEvent
	bytes    int
	lastSent time.Time
}

// standing is what a watcher has heard from a feed.
type standing struct {
	heard, lost bool
	// release stops the feed from being detached when the watch ends.
	release func() bool
}

// Watch serves a caller until ctx ends, Send fails or the caller falls behind.
func (h *Hub) Watch(ctx context.Context, watch Watch) error {
	w := &watcher{Watch: watch, hub: h, woken: make(chan struct{}, 1), feeds: map[*feed]*standing{}, toldLost: map[string]bool{}}
	w.ctx, w.end = context.WithCancelCause(ctx)
	defer w.end(nil)
	// Send may be blocked for long after the end, and must then keep nothing alive.
	context.AfterFunc(w.ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.inbox = nil
	})
	ticker := time.NewTicker(policiesEvery)
	defer ticker.Stop()
	w.lastSent = time.Now()
	for w.ctx.Err() == nil {
		w.followPolicies()
		w.readInbox()
		if len(w.unsent) > 0 || time.Since(w.lastSent) >= beatEvery {
			w.flush()
		}
		select {
		case <-w.ctx.Done():
		case <-w.woken:
		case <-ticker.C:
		}
	}
	return context.Cause(w.ctx)
}

// offer never blocks.
func (w *watcher) offer(n news) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backlog > w.hub.limits.backlog {
		w.end(ErrTooSlow)
	}
	if w.ctx.Err() != nil {
		return
	}
	w.inbox, w.backlog = append(w.inbox, n), w.backlog+n.bytes
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

func (w *watcher) next() (n news, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ok = len(w.inbox) > 0; ok {
		n, w.inbox[0] = w.inbox[0], news{}
		w.inbox, w.backlog = w.inbox[1:], w.backlog-n.bytes
	}
	return n, ok
}

// followPolicies attaches to each source that is new. One that no policy names stays attached, and lost, as its policy may come
// back. But if its cluster is now named with another namespace, it is dropped, or that cluster would count as lost for ever.
func (w *watcher) followPolicies() {
	table := w.hub.Directory.Table(w.Namespace)
	misled := table.Misled()
	if table == w.table && maps.Equal(misled, w.misled) {
		return
	}
	w.table, w.misled = table, misled
	sources := slices.DeleteFunc(w.hub.Sources(w.Scope), func(s Source) bool { return !w.Allows(s.Namespace) })
	attached := map[peers.Place]bool{}
	for f, s := range w.feeds {
		attached[f.place] = true
		named := slices.ContainsFunc(sources, func(s Source) bool { return s.Place == f.place })
		if !named && slices.ContainsFunc(sources, func(s Source) bool { return s.Cluster == f.place.Cluster }) {
			s.release()
			w.drop(f)
		}
	}
	for _, source := range sources {
		if !attached[source.Place] {
			f := w.hub.attach(w, feedKey{w.Scope, source.Place})
			w.feeds[f] = &standing{release: context.AfterFunc(w.ctx, func() { w.hub.detach(w, f, false) })}
		}
	}
}

func (w *watcher) drop(f *feed) {
	believed := w.hub.detach(w, f, true)
	for n, ok := w.next(); ok; n, ok = w.next() {
		w.read(n)
	}
	for _, match := range believed {
		if w.Admits(match) {
			w.tell(&billetv1.MatchEvent{Type: billetv1.MatchEvent_DESELECTED, Cluster: match.GetCluster(), Match: match})
		}
	}
	delete(w.feeds, f)
}

func (w *watcher) readInbox() {
	for w.ctx.Err() == nil {
		if !w.synced && !w.any(func(_ *feed, s *standing) bool { return !s.heard }) {
			w.synced = true
			w.tell(&billetv1.MatchEvent{Type: billetv1.MatchEvent_SYNCED})
		}
		n, ok := w.next()
		if !ok {
			break
		}
		w.read(n)
	}
	for cluster := range w.toldLost { // the feed that was lost may have been dropped
		w.tellIfFound(cluster)
	}
}

func (w *watcher) any(test func(*feed, *standing) bool) bool {
	for f, s := range w.feeds {
		if test(f, s) {
			return true
		}
	}
	return false
}

func (w *watcher) read(n news) {
	cluster, s := n.from.place.Cluster, w.feeds[n.from]
	for _, match := range n.present {
		if w.ctx.Err() == nil && w.Admits(match) {
			w.tell(&billetv1.MatchEvent{Type: billetv1.MatchEvent_PRESENT, Cluster: cluster, Match: match})
		}
	}
	for _, c := range n.changes {
		if kind, match := w.eventOf(c); match != nil {
			w.tell(&billetv1.MatchEvent{Type: kind, Cluster: cluster, Match: match, End: c.end})
		}
	}
	switch {
	case n.found:
		s.heard, s.lost = true, false
		w.tellIfFound(cluster)
	case n.lost != "":
		if s.heard, s.lost = true, true; !w.toldLost[cluster] {
			w.toldLost[cluster] = true
			w.tell(&billetv1.MatchEvent{Type: billetv1.MatchEvent_CLUSTER_LOST, Cluster: cluster, Message: n.lost})
		}
	}
}

func (w *watcher) tellIfFound(cluster string) {
	if w.toldLost[cluster] && !w.any(func(f *feed, s *standing) bool { return f.place.Cluster == cluster && (s.lost || !s.heard) }) {
		delete(w.toldLost, cluster)
		w.tell(&billetv1.MatchEvent{Type: billetv1.MatchEvent_CLUSTER_FOUND, Cluster: cluster})
	}
}

// eventOf says what a change is to this watcher. The match is nil if it is nothing.
func (w *watcher) eventOf(c change) (billetv1.MatchEvent_Type, *billetv1.Match) {
	was, is := c.before != nil && w.Admits(c.before), c.after != nil && w.Admits(c.after)
	switch {
	case is && c.before == nil:
		return billetv1.MatchEvent_STARTED, c.after
	case is && was:
		return billetv1.MatchEvent_CHANGED, c.after
	case is:
		return billetv1.MatchEvent_PRESENT, c.after
	case was && c.after == nil:
		return billetv1.MatchEvent_ENDED, c.before
	case was:
		return billetv1.MatchEvent_DESELECTED, c.after
	}
	return billetv1.MatchEvent_TYPE_UNSPECIFIED, nil
}

func (w *watcher) tell(event *billetv1.MatchEvent) {
	size := proto.Size(event)
	if w.bytes+size > messageBytes && len(w.unsent) > 0 {
		w.flush()
	}
	w.unsent, w.bytes = append(w.unsent, event), w.bytes+size
}

func (w *watcher) flush() {
	message := &billetv1.WatchMatchesResponse{Events: w.unsent}
	if w.unsent, w.bytes = nil, 0; w.ctx.Err() != nil {
		return
	}
	stalled := time.AfterFunc(w.hub.limits.stall, func() { w.end(ErrTooSlow) })
	defer stalled.Stop()
	if err := w.Send(message); err != nil {
		w.end(err)
	}
	w.lastSent = time.Now()
}
