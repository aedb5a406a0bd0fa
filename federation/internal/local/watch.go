package local

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	"github.com/billet-project/billet/cluster"
	"github.com/billet-project/billet/federation/internal/demand"
	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/federation/internal/rollouts"
)

const (
	// pushPause gathers changes under load. After a quiet spell a change goes out at once.
	pushPause = 20 * time.Millisecond
	// minorPause gathers the changes that reorder nothing, on a stream with no pings to carry them.
	minorPause = 250 * time.Millisecond
	// keysPerUpdate keeps a large set of keys from delaying heartbeats on a slow link.
	keysPerUpdate = 2000
	// forgetAfter this long without a ping, the watcher is gone. For a stream that shares a heartbeat, the server's keepalive decides.
	forgetAfter = 30 * time.Second
)

// EndWatches ends every watch stream, so that a graceful stop need not wait for them. Call it once.
func (c *Cluster) EndWatches() { close(c.closing) }

// Watch implements peerv1.PeerServer. Any replica can serve it, since each sees the whole pool.
func (c *Cluster) Watch(stream peerv1.Peer_WatchServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	select {
	case <-c.pool.Synced():
	default:
		return status.Error(codes.Unavailable, "the allocator is still loading its game servers")
	}
	w := &watcher{
		stream: stream, pool: c.pool, apiServer: c.apiServer, namespace: first.GetNamespace(), sequence: first.GetSequence(),
		cluster: c.name, replica: c.replica, fleets: c.demand.Fleets, rollouts: c.rollouts, policies: c.policies,
	}
	var changes, fleetChanges, rolloutChanges <-chan struct{}
	if w.namespace != "" {
		w.changes = c.pool.Subscribe(w.namespace)
		defer w.changes.Close()
		changes = w.changes.Changed()
		var unsubscribe func()
		fleetChanges, unsubscribe = w.fleets.Subscribe(w.namespace)
		defer unsubscribe()
		rolloutChanges, unsubscribe = w.rollouts.Subscribe(w.namespace)
		defer unsubscribe()
	}

	pings, ended := receivePings(stream)
	var silence, resume, minor <-chan time.Time
	forget := time.NewTimer(forgetAfter)
	defer forget.Stop()
	if !first.GetSharesHeartbeat() {
		silence = forget.C
	}
	pushes := changes
	for err = w.send(answer); err == nil; {
		select {
		case w.sequence = <-pings:
			forget.Reset(forgetAfter)
			err = w.send(answer)
		case <-pushes:
			pushes, resume = nil, time.After(pushPause)
			if minor == nil && first.GetSharesHeartbeat() {
				minor = time.After(minorPause)
			}
			err = w.send(news)
		case <-fleetChanges:
			err = w.send(news)
		case <-rolloutChanges:
			err = w.send(news)
		case <-w.policiesOutdated:
			err = w.send(news)
		case <-resume:
			pushes = changes
		case <-minor:
			minor, err = nil, w.send(anyChange)
		case <-ended:
			return nil
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		case <-silence:
			return nil
		case <-c.closing:
			return status.Error(codes.Unavailable, "the allocator is stopping")
		}
	}
	return err
}

// receivePings delivers the latest ping's number until the stream ends.
func receivePings(stream peerv1.Peer_WatchServer) (<-chan uint64, <-chan struct{}) {
	pings, ended := make(chan uint64, 1), make(chan struct{})
	go func() {
		defer close(ended)
		for {
			ping, err := stream.Recv()
			if err != nil {
				return
			}
			select {
			case <-pings:
			default:
			}
			pings <- ping.GetSequence()
		}
	}()
	return pings, ended
}

// watcher is what one stream has been told, and is still owed.
type watcher struct {
	stream    peerv1.Peer_WatchServer
	pool      *cluster.Pool
	apiServer *APIServer
	changes   *cluster.Subscription
	fleets    *demand.Fleets
	rollouts  *rollouts.Local
	policies  *peers.Directory
	namespace string
	sequence  uint64
	// cluster and replica are cleared once sent.
	cluster   string
	replica   uint64
	capacity  *peerv1.Capacity
	described *peerv1.Fleets
	progress  *peerv1.Rollouts
	// policiesOutdated is closed once told may no longer hold.
	told             *peerv1.Policies
	policiesOutdated <-chan struct{}
}

// occasion says what is worth an update.
type occasion uint8

const (
	// news is a change of keys, or one of capacity that could reorder a plan.
	news occasion = iota
	anyChange
	// answer is owed to a ping, whether or not anything has changed.
	answer
)

// send passes on what has changed.
func (w *watcher) send(worth occasion) error {
	update := &peerv1.Update{Sequence: w.sequence, KeysComplete: true, ApiServerFault: w.apiServer.Fault()}
	if w.changes != nil {
		// Capacity is read first: whoever learns that the last server has gone also learns its key.
		if capacity := w.pool.Capacity(w.namespace); capacity != w.capacity && (worth != news || isNews(w.capacity, capacity)) {
			update.Capacity, w.capacity = capacity, capacity
		}
		update.KeysAdded, update.KeysRemoved = w.changes.Keys()
		if described := w.fleets.Describe(w.namespace); described != w.described {
			update.Fleets, w.described = described, described
		}
		if progress := w.rollouts.Describe(w.namespace); progress != w.progress {
			update.Rollouts, w.progress = progress, progress
		}
		var policies *peerv1.Policies
		if policies, w.policiesOutdated = w.policies.Describe(w.namespace); policies != w.told {
			update.Policies, w.told = policies, policies
		}
	}
	unchanged := update.Capacity == nil && update.Fleets == nil && update.Rollouts == nil && update.Policies == nil
	if worth != answer && unchanged && len(update.KeysAdded)+len(update.KeysRemoved) == 0 {
		return nil
	}
	for len(update.KeysAdded)+len(update.KeysRemoved) > keysPerUpdate {
		part := &peerv1.Update{Sequence: w.sequence, Now: time.Now().UnixMilli()}
		if n := min(len(update.KeysRemoved), keysPerUpdate); n > 0 {
			part.KeysRemoved, update.KeysRemoved = update.KeysRemoved[:n], update.KeysRemoved[n:]
		} else {
			part.KeysAdded, update.KeysAdded = update.KeysAdded[:keysPerUpdate], update.KeysAdded[keysPerUpdate:]
		}
		if err := w.stream.Send(part); err != nil {
			return err
		}
	}
	update.Now, update.Cluster, update.Replica = time.Now().UnixMilli(), w.cluster, w.replica
	w.cluster, w.replica = "", 0
	return w.stream.Send(update)
}

// isNews reports whether an offer has come or gone, gained Ready servers, or changed its room.
func isNews(last, next *peerv1.Capacity) bool {
	sameRoom := func(a, b *peerv1.Room) bool { return a.GetKey() == b.GetKey() && a.GetMost() == b.GetMost() }
	return !slices.EqualFunc(last.GetOffers(), next.GetOffers(), func(a, b *peerv1.Offer) bool {
		return a.GetFleet() == b.GetFleet() && a.GetState() == b.GetState() &&
			(b.GetServers() <= a.GetServers() || b.GetState() == allocation.GameServerSelector_ALLOCATED) &&
			slices.EqualFunc(a.GetCounters(), b.GetCounters(), sameRoom) && slices.EqualFunc(a.GetLists(), b.GetLists(), sameRoom)
	})
}
