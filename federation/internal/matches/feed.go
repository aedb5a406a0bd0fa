package matches

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/ticks"
)

// Time is counted in ticks, so that a process that is short of CPU does not blame a cluster.
const (
	tick = 250 * time.Millisecond
	// graceTicks are how long a broken stream may fail to reopen before its cluster is lost. Another replica may take it.
	graceTicks = 4
	// openingTicks are how long the new one may take to catch up. It goes on after that, until stuckTicks pass without a word.
	openingTicks = 20
	stuckTicks   = 140
	// silentTicks without a word break a stream that has caught up. The connection's heartbeat may be speaking for another replica.
	silentTicks = 14
	// retryTicks lie between tries at a lost cluster.
	retryTicks = 4
)

var (
	errNoPolicy = errors.New("no policy names it any longer")
	errSilent   = errors.New("it stopped sending its matches")
	errSlow     = errors.New("it is taking long to send its matches")
	errMoved    = errors.New("its policy leads elsewhere now")
)

// news is what a feed tells a watcher, which must not change it.
type news struct {
	from    *feed
	present []*billetv1.Match
	changes []change
	bytes   int
	// lost says why the feed is. found means that the watcher is up to date again, or for the first time.
	lost  string
	found bool
}

type feedKey struct {
	Scope
	place peers.Place
}

// feed follows one source for all who watch it.
type feed struct {
	feedKey
	atlas Atlas
	stop  context.CancelFunc

	mu sync.Mutex
	// watchers says of each whether it has had the present.
	watchers map[*watcher]bool
	known    *known
	// opened is set once any stream has caught up.
	opened bool
	lost   string

	// The rest belongs to run.
	table  *peers.Table
	misled peers.Misled
	source *Source
	stream *stream
	// heard is the source's clock when it last said that nothing was outstanding.
	heard int64
	// outage counts the ticks since a stream was last up to date, and pause those until the next may open.
	outage, pause, tries int
}

// stream is one call of StreamMatches.
type stream struct {
	endpoint *peers.Endpoint
	cancel   context.CancelFunc
	updates  chan *peerv1.MatchUpdate
	ended    chan error
	opening  []*peerv1.MatchState
	complete bool
	quiet    int
}

func (f *feed) run(ctx context.Context) {
	ticked := ticks.Every(ctx, tick)
	for f.check(ctx); ; {
		var updates <-chan *peerv1.MatchUpdate
		var ended <-chan error
		if f.stream != nil {
			updates, ended = f.stream.updates, f.stream.ended
		}
		select {
		case <-ctx.Done():
			return
		case update := <-updates:
			f.hear(update)
		case err := <-ended:
			f.fail(err)
		case <-ticked:
			f.age()
			f.check(ctx)
		}
	}
}

func (f *feed) age() {
	f.pause = max(0, f.pause-1)
	s := f.stream
	if s == nil || !s.complete {
		f.outage++
	}
	if s == nil {
		return
	}
	if s.quiet++; s.quiet >= stuckTicks || s.complete && s.quiet >= silentTicks {
		f.fail(errSilent)
	} else if f.outage >= openingTicks {
		f.lose(errSlow)
	}
}

// check keeps a stream open to where the policies lead now.
func (f *feed) check(ctx context.Context) {
	table := f.atlas.Directory.Table(f.Namespace)
	if misled := table.Misled(); table != f.table || !maps.Equal(misled, f.misled) {
		f.table, f.misled, f.source = table, misled, nil
		for _, source := range f.atlas.Sources(f.Scope) {
			if source.Place == f.place {
				f.source = &source
			}
		}
	}
	if f.source == nil {
		f.fail(errNoPolicy)
		return
	}
	if f.source.misled != nil {
		f.fail(f.source.misled)
		return
	}
	leadsToStream := func(route *peers.Route) bool { return slices.Contains(route.Endpoints, f.stream.endpoint) }
	if f.stream != nil && !slices.ContainsFunc(f.source.routes, leadsToStream) {
		f.fail(errMoved)
	}
	if f.stream != nil || f.pause > 0 {
		return
	}
	if endpoints, err := f.source.endpoints(); err != nil {
		f.fail(err)
	} else {
		f.open(ctx, endpoints[f.tries%len(endpoints)])
	}
}

func (f *feed) open(ctx context.Context, endpoint *peers.Endpoint) {
	s := &stream{endpoint: endpoint, updates: make(chan *peerv1.MatchUpdate), ended: make(chan error, 1)}
	ctx, s.cancel = context.WithCancel(ctx)
	f.stream = s
	request := &peerv1.StreamMatchesRequest{Namespace: f.place.Namespace, ResumeFrom: f.heard}
	go func() {
		s.ended <- endpoint.Cluster().FollowMatches(ctx, request, func(update *peerv1.MatchUpdate) error {
			select {
			case s.updates <- update:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
}

// fail gives up the stream, if there is one.
func (f *feed) fail(cause error) {
	if !f.opened || f.outage >= graceTicks {
		f.lose(cause)
	}
	if f.stream == nil {
		return
	}
	f.stream.cancel()
	f.stream = nil
	if f.tries++; f.lost != "" {
		f.pause = retryTicks
	}
}

func (f *feed) lose(cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	wasLost := f.lost != ""
	if f.lost = describe(cause); !wasLost {
		for w := range f.watchers {
			w.offer(news{from: f, lost: f.lost})
		}
	}
}

func (f *feed) hear(update *peerv1.MatchUpdate) {
	s := f.stream
	s.quiet = 0
	if !s.complete {
		if s.opening = append(s.opening, update.GetMatches()...); !update.GetComplete() {
			return
		}
	}
	if update.GetNow() != 0 {
		f.heard = update.GetNow()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if s.complete {
		if changes := f.known.follow(update.GetMatches()); len(changes) > 0 {
			f.publish(news{from: f, changes: changes})
		}
		return
	}
	changes := f.known.reopen(s.opening, timestamppb.New(time.UnixMilli(f.heard)))
	if !f.opened {
		changes = nil
	}
	s.opening, s.complete, f.opened, f.lost, f.outage, f.tries = nil, true, true, "", 0, 0
	f.publish(news{from: f, changes: changes, found: true})
}

// publish gives the changes to those who have had the present, and the present to the rest.
func (f *feed) publish(n news) {
	const perChange = 100
	for _, c := range n.changes {
		n.bytes += perChange + max(proto.Size(c.before), proto.Size(c.after))
	}
	present := sync.OnceValue(f.known.present)
	for w, hadPresent := range f.watchers {
		if f.watchers[w] = true; hadPresent {
			w.offer(n)
		} else {
			w.offer(news{from: f, present: present(), found: true})
		}
	}
}

func (f *feed) attach(w *watcher) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watchers[w] = f.opened && f.lost == ""
	if f.lost != "" {
		w.offer(news{from: f, lost: f.lost})
	} else if f.opened {
		w.offer(news{from: f, present: f.known.present(), found: true})
	}
}

// detach returns the matches that the watcher believes to run, once it has read all that it was offered.
func (f *feed) detach(w *watcher, wantsMatches bool) (believed []*billetv1.Match, unused bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if wantsMatches && f.watchers[w] {
		believed = f.known.present()
	}
	delete(f.watchers, w)
	return believed, len(f.watchers) == 0
}
