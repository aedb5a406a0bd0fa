package memapi

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	defaultWatchTime = 30 * time.Minute
	bookmarkEvery    = time.Minute
	// lastBookmark is how long before a watch times out it is sent one.
	lastBookmark = 2 * time.Second
	// watchDelay is how far the slowest healthy watch is behind.
	watchDelay = 4 * time.Millisecond
)

// watcher is the body of a watch's reply. It has no goroutine: its reader does the waiting.
type watcher struct {
	server     *Server
	collection *collection
	selected   selection
	ctx        context.Context
	cancel     context.CancelFunc
	// slowness, from 0 to 1, makes each watch lag by its own amount.
	slowness float64
	ends     time.Time
	// bookmarkAt is zero if no more are due.
	bookmarkAt time.Time
	restarts   int

	// next counts the changes that this watch has passed, forgotten ones included.
	next   int
	unread bytes.Buffer
	over   bool
}

func (s *Server) watch(ctx context.Context, r Resource, selected selection, options metav1.ListOptions) (io.ReadCloser, error) {
	from, err := strconv.ParseUint(cmp.Or(options.ResourceVersion, "0"), 10, 64)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.collections[r]
	w := &watcher{
		server: s, collection: c, selected: selected, slowness: s.draws.Float64(), restarts: s.faults.restarts,
		ends: time.Now().Add(defaultWatchTime),
	}
	w.ctx, w.cancel = context.WithCancel(ctx)
	if options.TimeoutSeconds != nil {
		w.ends = time.Now().Add(time.Duration(*options.TimeoutSeconds) * time.Second)
	}
	if options.AllowWatchBookmarks {
		w.planBookmark()
	}
	streamsList := options.SendInitialEvents != nil && *options.SendInitialEvents
	if from == 0 || streamsList {
		from = s.version
		c.objects.Ascend(func(o *object) bool {
			if selected.matches(o) {
				w.send(watch.Added, selected.render(o))
			}
			return true
		})
	}
	if streamsList {
		w.bookmark(document{metav1.InitialEventsAnnotationKey: "true"})
	}
	if w.next = c.forgotten + c.firstAfter(from); from < c.horizon {
		w.expire()
	}
	return w, nil
}

func (w *watcher) Close() error {
	w.cancel()
	return nil
}

func (w *watcher) Read(p []byte) (int, error) {
	for w.unread.Len() == 0 {
		if err := w.server.awaitThaw(w.ctx); err != nil {
			return 0, err
		}
		if w.over {
			return 0, io.EOF
		}
		changed, due := w.collect()
		if w.unread.Len() > 0 || w.over {
			continue
		}
		timer := time.NewTimer(time.Until(due))
		select {
		case <-changed:
		case <-timer.C:
		case <-w.ctx.Done():
		}
		timer.Stop()
	}
	return w.unread.Read(p)
}

// collect sends what is due, and says what to wait for next.
func (w *watcher) collect() (changed <-chan struct{}, due time.Time) {
	s, c, now := w.server, w.collection, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.over = w.restarts != s.faults.restarts || !now.Before(w.ends); w.over {
		return nil, now
	}
	if w.next < c.forgotten {
		w.expire()
		return nil, now
	}
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	lag := time.Duration(w.slowness * float64(watchDelay+s.faults.watchLag))
	for _, one := range c.history[w.next-c.forgotten:] {
		if due := one.at.Add(lag); due.After(now) {
			if s.faults.watchLag == 0 {
				return nil, due
			}
			return c.changed, due // healing wakes it
		}
		w.report(one)
		w.next++
	}
	if !w.bookmarkAt.IsZero() && !now.Before(w.bookmarkAt) {
		w.bookmark(nil)
		w.planBookmark()
	}
	return c.changed, cmp.Or(w.bookmarkAt, w.ends)
}

// report tells of a change as this watch's selectors see it: an object that stops matching is deleted.
func (w *watcher) report(c change) {
	was, is := w.selected.matches(c.before), !c.deleted && w.selected.matches(c.after)
	switch {
	case was && is:
		w.send(watch.Modified, w.selected.render(c.after))
	case is:
		w.send(watch.Added, w.selected.render(c.after))
	case was && c.deleted:
		w.send(watch.Deleted, w.selected.render(c.after))
	case was:
		w.send(watch.Deleted, w.selected.render(newObject(c.before.doc, c.version)))
	}
}

func (w *watcher) planBookmark() {
	switch last := w.ends.Add(-lastBookmark); {
	case time.Until(last) <= 0:
		w.bookmarkAt = time.Time{}
	case time.Until(last) < bookmarkEvery:
		w.bookmarkAt = last
	default:
		w.bookmarkAt = time.Now().Add(bookmarkEvery)
	}
}

func (w *watcher) bookmark(annotations document) {
	apiVersion, kind := w.selected.typeOf(w.collection.Resource)
	doc := document{"apiVersion": apiVersion, "kind": kind, "metadata": document{"annotations": annotations}}
	w.send(watch.Bookmark, newObject(doc, w.server.version).json)
}

func (w *watcher) expire() {
	_, status := statusOf(apierrors.NewResourceExpired("too old resource version"))
	w.send(watch.Error, status)
	w.over = true
}

func (w *watcher) send(kind watch.EventType, object []byte) {
	w.unread.WriteString(`{"type":"` + string(kind) + `","object":`)
	w.unread.Write(object)
	w.unread.WriteString("}\n")
}
