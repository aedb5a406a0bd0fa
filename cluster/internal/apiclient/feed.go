package apiclient

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	watchSeconds = 300
	// listCost is about how long listing takes, for each object.
	listCost = 30 * time.Microsecond
	// restartTime is less than an API server takes to start.
	restartTime = 2 * time.Second
)

var errWatchExpired = errors.New("the watch cannot go on from where it was")

// Sink receives a feed's changes. It may be given a version older than one it has already seen.
type Sink[P any] struct {
	Put func(P)
	// Listing, if set, is called as each list of a namespace begins, and returns what takes Put's place for that list.
	// The list is newer than all that the sink knew by then, even where its versions are lower, as after etcd is restored.
	Listing func(namespace string) func(P)
	Delete  func(Ref)
	// Sweep drops what the listing shows to be gone.
	Sweep func(Listing)
}

// Feed follows one resource, in one namespace or in all. It is an informer with no store, which
// can also say when it has caught up.
type Feed struct {
	client    *Client
	resource  Resource
	namespace string
	log       *slog.Logger
	synced    chan struct{}

	list  func(context.Context) (Listing, error)
	next  func(*json.Decoder) (Version, error)
	sweep func(Listing)

	mu sync.Mutex
	// position is 0 while the feed must list.
	position Version
	// listed is when the last complete list began.
	listed time.Time
	moved  chan struct{} // nil unless somebody waits
}

// NewFeed returns a feed that has yet to run.
func NewFeed[T any, P object[T]](client *Client, resource Resource, namespace string, sink Sink[P], log *slog.Logger) *Feed {
	return &Feed{
		client: client, resource: resource, namespace: namespace, sweep: sink.Sweep, synced: make(chan struct{}),
		log: log.With("resource", resource.plural, "namespace", namespace),
		list: func(ctx context.Context) (Listing, error) {
			put := sink.Put
			if sink.Listing != nil {
				put = sink.Listing(namespace)
			}
			return list(ctx, client, resource, namespace, plainJSON, put)
		},
		next: func(decoder *json.Decoder) (Version, error) { return deliverEvent(decoder, sink) },
	}
}

func deliverEvent[T any, P object[T]](decoder *json.Decoder, sink Sink[P]) (Version, error) {
	var event struct {
		Type   string `json:"type"`
		Object T      `json:"object"`
	}
	header := P(&event.Object).header()
	if err := header.tolerate(decoder.Decode(&event)); err != nil {
		return 0, err
	}
	switch event.Type {
	case "ADDED", "MODIFIED":
		sink.Put(&event.Object)
	case "DELETED":
		sink.Delete(header.Meta.Ref)
	case "BOOKMARK":
	default:
		return 0, errWatchExpired
	}
	return header.Meta.Version, nil
}

// Synced is closed once the sink has had every object.
func (f *Feed) Synced() <-chan struct{} { return f.synced }

// Run feeds the sink until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	markSynced := sync.OnceFunc(func() { close(f.synced) })
	pauses := Backoff()
	failing := false
	working := func() {
		if failing {
			f.log.Info("Following the API server again")
		}
		failing = false
	}
	for {
		started, from := time.Now(), f.reached()
		var err error
		if from == 0 {
			err = f.relist(ctx)
		} else {
			err = f.checkPosition(ctx)
		}
		if err == nil {
			markSynced()
			err = f.watch(ctx, working)
		}
		if mustList(err) {
			f.advance(0)
		}
		if err != nil && !errors.Is(err, errWatchExpired) && !failing && ctx.Err() == nil {
			failing = true
			f.log.Warn("Cannot follow the API server; trying again. The allocator needs list and watch on this resource", "error", err)
		}
		// An API server short of CPU drops watches that work, and the pool must not lag further each time.
		if time.Since(started) > 10*time.Second || err == nil && f.reached() != from {
			pauses.Reset()
		}
		Pause(ctx, pauses, err)
		if ctx.Err() != nil {
			return
		}
	}
}

// mustList reports whether a feed that ended with err has lost its place. That is so after any outage, since etcd may have been
// restored in it: the versions then start again lower, and a watch from an old one is accepted, and silently skips changes.
func mustList(err error) bool {
	code := Code(err)
	return err != nil && (code/100 != 4 || code == http.StatusGone)
}

// checkPosition looks for a restore that no error told of, as when a load balancer held the call until the API server was back.
func (f *Feed) checkPosition(ctx context.Context) error {
	asked := time.Now()
	now, err := f.client.Now(ctx, f.resource, f.namespace)
	if err == nil && (now < f.reached() || time.Since(asked) > restartTime) {
		return errWatchExpired
	}
	return err
}

func (f *Feed) relist(ctx context.Context) error {
	began := time.Now()
	listing, err := f.list(ctx)
	if err != nil {
		return err
	}
	// The sink has its objects only from this feed, so whatever the list lacks is gone, at any version.
	f.sweep(Listing{Namespace: f.namespace, version: math.MaxUint64, names: listing.names})
	f.mu.Lock()
	f.listed = began
	f.mu.Unlock()
	f.advance(listing.version)
	return nil
}

func (f *Feed) watch(ctx context.Context, opened func()) error {
	ctx, cancel := context.WithTimeout(ctx, (watchSeconds+30)*time.Second)
	defer cancel()
	body, err := stream(ctx, f.client.request(http.MethodGet, f.resource, f.namespace).
		Param("watch", "true").Param("allowWatchBookmarks", "true").Param("timeoutSeconds", strconv.Itoa(watchSeconds)).
		Param("resourceVersion", strconv.FormatUint(uint64(f.reached()), 10)))
	if err != nil {
		return err
	}
	defer body.Close()
	opened()
	for decoder := json.NewDecoder(body); ; {
		version, err := f.next(decoder)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		f.advance(version)
	}
}

func (f *Feed) reached() Version {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.position
}

func (f *Feed) advance(to Version) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.position = to
	if f.moved != nil {
		close(f.moved)
		f.moved = nil
	}
}

// await returns once the feed has reached a version, or else has made a whole list since a time, which it reports.
// After a restore, it may never reach the version.
func (f *Feed) await(ctx context.Context, version Version, since time.Time) (relisted bool, err error) {
	for {
		f.mu.Lock()
		if relisted := f.listed.After(since); relisted || f.position >= max(version, 1) {
			f.mu.Unlock()
			return relisted, nil
		}
		if f.moved == nil {
			f.moved = make(chan struct{})
		}
		moved := f.moved
		f.mu.Unlock()
		select {
		case <-moved:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// CatchUp returns once the sink has every change made before the call to a namespace of about size objects.
//
// A busy watch soon passes the present version, but a quiet one never does, because other resources
// share the counter. So it waits about as long as a list would take, and then lists the objects'
// metadata: the newest of them is a change that the watch must deliver.
func (f *Feed) CatchUp(ctx context.Context, namespace string, size int) error {
	called := time.Now()
	now, err := f.client.Now(ctx, f.resource, namespace)
	if err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, time.Duration(size)*listCost)
	defer cancel()
	if _, err := f.await(patience, now, called); err == nil {
		return nil
	}
	var newest Version
	listing, err := list(ctx, f.client, f.resource, namespace, metadataJSON, func(h *Header) { newest = max(newest, h.Meta.Version) })
	if err != nil {
		return err
	}
	if relisted, err := f.await(ctx, newest, called); err != nil || relisted {
		return err
	}
	f.sweep(listing)
	return nil
}
