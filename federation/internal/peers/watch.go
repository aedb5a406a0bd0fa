package peers

import (
	"errors"

	"google.golang.org/grpc/status"

	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
)

const (
	// maxListing is how many streams name their keys at once, so that on a slow link some finish.
	maxListing = 64
	// stuckBeats without a word start a namespace's stream anew. Sooner would throw away a long list on a slow link.
	stuckBeats = 120
	// Streams that need messages of their own, pings or retries, take about perBeat of them between them. Each still gets one
	// every slowestPace beats, well inside the 30 s after which an older peer forgets it.
	perBeat     = 4
	slowestPace = 32
	// fastestPings is enough, as the heartbeat already judges the connection.
	fastestPings = 4
)

var errSilentWatch = errors.New("it answers heartbeats, but not the watch of this namespace")

// watch follows one namespace's capacity and keys, on a stream of its own beside the heartbeat. So the other side checks
// its access rules for each namespace, and HTTP/2 shares the connection fairly among them. The Conn's lock guards it.
type watch struct {
	*channel
	namespace string
	readers   map[*Keys]struct{}
	// current has named every key. next is to replace it, and until then current goes on.
	current, next *stream
	// table is that of the last stream to name every key.
	table *keyTable
	// failures counts the streams in a row that ended too soon, and pause the beats until the next may open.
	failures, pause int
}

func newWatch(over *Conn, namespace string) *watch {
	w := &watch{channel: newChannel(over.transport), namespace: namespace, readers: map[*Keys]struct{}{}}
	w.inherit(over.View())
	return w
}

func (w *watch) addReader(held *Keys) {
	w.readers[held] = struct{}{}
	// What a lost stream said is better than nothing, but may be older than what another endpoint has.
	if w.current != nil {
		held.table.Store(w.table)
	} else {
		held.table.CompareAndSwap(nil, w.table)
	}
}

// share makes this stream the one that the readers believe.
func (w *watch) share() {
	for held := range w.readers {
		held.table.Store(w.table)
	}
}

// inherit takes what the heartbeat shows. Only the namespace's own stream can put it Up as Billet, since its keys must be known by then.
func (w *watch) inherit(conn *View) {
	view := *w.View()
	switch {
	case conn.Phase == Down:
		w.reset()
		view = view.down(conn.Fault)
	case conn.agonesOnly:
		w.reset()
		view = *conn
	default:
		view.RoundTrip, view.ClockAhead, view.apiServerFault = conn.RoundTrip, conn.ClockAhead, conn.apiServerFault
		view.FirstRelease = conn.FirstRelease
	}
	w.publish(view)
}

func (w *watch) reset() {
	w.closeStreams()
	w.failures, w.pause = 0, 0
}

func (w *watch) closeStreams() {
	w.current.close()
	w.next.close()
	w.current, w.next = nil, nil
}

func (w *watch) hear(from *stream, update *peerv1.Update) {
	from.apply(update)
	from.answered(update.GetSequence())
	from.keys.apply(update)
	if from == w.next {
		if !update.GetKeysComplete() {
			return
		}
		if w.failures > 0 {
			w.config.Logger.Info("a namespace is watched again", "endpoint", w.config.Endpoint, "namespace", w.namespace)
		}
		w.current.close()
		w.current, w.next, w.table, w.failures = from, nil, from.keys, 0
	}
	w.share()
	view := *w.View()
	view.Phase, view.Fault, view.agonesOnly, view.peerRefusal = Up, Fault{}, false, ""
	view.cluster, view.capacity, view.fleets, view.rollouts = from.cluster, from.capacity, from.fleets, from.rollouts
	view.policies = from.policies
	w.publish(view)
}

// fail gives up the streams for a pause, which grows to pace. The keys that they told of stay.
func (w *watch) fail(err error, pace int) {
	w.closeStreams()
	w.failures++
	w.pause = min(w.failures, pace)
	if w.failures == 1 {
		w.config.Logger.Warn("a namespace cannot be watched",
			"endpoint", w.config.Endpoint, "namespace", w.namespace, "cause", status.Convert(err).Message())
	}
	last := w.View()
	view, refused := asAgones(err)
	if !refused {
		w.publish(last.down(w.handshakes.diagnose(err)))
		return
	}
	view.RoundTrip, view.apiServerFault = last.RoundTrip, last.apiServerFault
	w.publish(view)
}

// openWatches gives a stream to each namespace that lacks one on the heartbeat's connection, as far as there is room.
func (s *supervisor) openWatches() {
	if s.current == nil || s.current.generation != s.generation {
		return
	}
	room := maxListing
	for _, w := range s.owner.watches {
		if w.next != nil && w.next.quiet < dialBeats { // one that is stuck must not keep the others out
			room--
		}
	}
	for _, w := range s.owner.watches {
		outdated := w.current == nil || w.current.generation != s.generation
		if outdated && w.next == nil && w.pause == 0 && room > 0 {
			room--
			w.next = s.openStream(w, &peerv1.Ping{Namespace: w.namespace, SharesHeartbeat: true}, s.watchEvents)
		}
	}
}

func (s *supervisor) handleWatch(e event) {
	w, listing := e.from.watch, e.from == e.from.watch.next
	switch {
	case !listing && e.from != w.current:
		return
	case e.update != nil:
		if listing || !e.update.GetKeysComplete() {
			// Keys in bulk can hold up other answers. They soon stop if our side of the link is cut, as flow control needs it.
			s.missed, s.sinceBulk = 0, 0
		}
		if w.hear(e.from, e.update); !listing {
			return
		}
	case listing:
		w.fail(e.err, s.pace(func(w *watch) bool { return w.failures > 0 }))
	default:
		// As with the heartbeat, only a failed reopening counts.
		w.current.close()
		if w.current = nil; e.from.age == 0 {
			w.pause = 1
		}
	}
	s.openWatches()
}

// covers reports whether the heartbeat speaks for a stream: both are on one connection to one process, which needs no other pings.
func (s *supervisor) covers(other *stream) bool {
	return other.replica != 0 && other.replica == s.current.replica && other.generation == s.current.generation
}

// shareCovered follows each answered heartbeat: of a cluster's endpoints, one that has gone silent must not have the last word.
func (s *supervisor) shareCovered() {
	for _, w := range s.owner.watches {
		if w.current != nil && s.covers(w.current) {
			w.share()
		}
	}
}

// pace is how many beats lie between the messages of each of the watches that need them.
func (s *supervisor) pace(needs func(*watch) bool) int {
	count := 0
	for _, w := range s.owner.watches {
		if needs(w) {
			count++
		}
	}
	return min(1+count/perBeat, slowestPace)
}

// tickWatches judges and pings the streams that the heartbeat does not speak for.
func (s *supervisor) tickWatches() {
	s.sinceBulk++
	pingEvery := max(fastestPings, s.pace(func(w *watch) bool { return w.current != nil && !s.covers(w.current) }))
	for _, w := range s.owner.watches {
		w.pause = max(0, w.pause-1)
		w.current.tick()
		w.next.tick()
		switch {
		case w.current == nil, s.covers(w.current):
		case !w.current.awaitsAnswer():
			if w.current.sincePing >= pingEvery {
				w.current.ping()
			}
		case min(w.current.sincePing, w.current.quiet, s.sinceBulk) >= dialBeats:
			w.current.close()
			w.current = nil
		}
		switch {
		case w.next == nil:
		case w.next.quiet >= silentBeats && w.next.generation != s.current.generation: // it may be on a path that has since died
			w.next.close()
			w.next = nil
		case w.next.quiet >= stuckBeats:
			w.fail(errSilentWatch, 1)
		case w.current == nil && min(w.next.quiet, s.sinceBulk) >= silentBeats && w.View().Phase != Down:
			w.publish(w.View().down(w.handshakes.diagnose(errSilentWatch)))
		default:
			w.next.ping()
		}
	}
	s.openWatches()
}
