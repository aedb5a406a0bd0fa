package matches

import (
	"context"
	"sync"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

// Hub holds the feeds that somebody watches.
type Hub struct {
	Atlas
	limits limits
	recaps chan struct{}

	mu    sync.Mutex
	feeds map[feedKey]*feed
}

// NewHub returns a Hub that does nothing until it is watched.
func NewHub(atlas Atlas) *Hub {
	return &Hub{Atlas: atlas, limits: defaultLimits, feeds: map[feedKey]*feed{}, recaps: make(chan struct{}, maxRecaps)}
}

// Streams counts the clusters' namespaces that are being followed.
func (h *Hub) Streams() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.feeds)
}

func (h *Hub) attach(w *watcher, key feedKey) *feed {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.feeds[key]
	if f == nil {
		ctx, stop := context.WithCancel(context.Background())
		f = &feed{feedKey: key, atlas: h.Atlas, stop: stop, watchers: map[*watcher]bool{}, known: newKnown(key.place.Cluster)}
		h.feeds[key] = f
		go f.run(ctx)
	}
	f.attach(w)
	return f
}

func (h *Hub) detach(w *watcher, f *feed, wantsMatches bool) []*billetv1.Match {
	h.mu.Lock()
	defer h.mu.Unlock()
	believed, unused := f.detach(w, wantsMatches)
	if unused && h.feeds[f.feedKey] == f {
		f.stop()
		delete(h.feeds, f.feedKey)
	}
	return believed
}
