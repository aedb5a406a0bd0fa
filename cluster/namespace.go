package cluster

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/cluster/internal/capacity"
	"github.com/billet-project/billet/cluster/internal/index"
	"github.com/billet-project/billet/internal/ending"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/liveness"
)

// server is one committed version of a GameServer. It never changes.
type server struct {
	name    string
	uid     types.UID
	version apiclient.Version
	state   agonesv1.State
	// cause is set once the server has left service.
	cause    *ending.Cause
	deleting bool
	// hasRecord is true of a void record too.
	hasRecord bool
	// candidate is nil unless the server is Ready or Allocated, and is not being deleted.
	candidate *index.Server
	// record is nil unless it is valid.
	record *claim.Record
	// lastAllocated is in Unix nanoseconds, and 0 if it is unknown.
	lastAllocated int64
	// confirmWithin is the annotation that gives the game a time to confirm each match in.
	confirmWithin string
	development   bool
	acknowledged  bool
	// awaitsAddress is true of a game that allocated itself while the controller can give it no address.
	awaitsAddress bool
	// readyContainer is the container that Agones saw become Ready, if it noted one.
	readyContainer string
	// dropManagedFields is for set-owned servers only: on others it would break server-side apply.
	dropManagedFields bool
	annotationsFull   bool
}

func newServer(from *apiclient.GameServer) *server {
	meta, status := &from.Meta, &from.Status
	s := &server{name: meta.Name.Name, uid: meta.UID, version: meta.Version, state: status.State, deleting: from.Deleting()}
	if status.State.Final() {
		s.cause = &ending.Cause{Reason: status.Reason, Message: status.Message}
	}
	if from.Deleting() || (status.State != agonesv1.StateReady && status.State != agonesv1.StateAllocated) {
		return s
	}
	if record, ok := claim.Read(status.State, meta.Annotations); ok {
		s.record = &record
	}
	if at, err := time.Parse(time.RFC3339Nano, meta.Annotations[agonesv1.LastAllocatedAnnotation]); err == nil {
		s.lastAllocated = at.UnixNano()
	}
	_, s.hasRecord = meta.Annotations[claim.Annotation]
	s.confirmWithin = meta.Annotations[confirmWithinAnnotation]
	_, s.development = meta.Annotations[agonesv1.DevAddressAnnotation]
	_, s.acknowledged = meta.Annotations[agonesv1.AcknowledgedAnnotation]
	s.awaitsAddress = status.Address == "" && status.Reason != ""
	s.readyContainer = meta.Annotations[liveness.ReadyContainerAnnotation]
	s.dropManagedFields = len(meta.ManagedFields) > 0 && from.InSet()
	s.annotationsFull = annotationsFull(meta.Annotations)
	if from.Malformed == nil {
		s.candidate = index.NewServer(s.name, status.NodeName, meta.Labels, status.Counters, status.Lists)
		s.candidate.Allocated = status.State == agonesv1.StateAllocated
	}
	return s
}

func (s *server) entries() []claim.Entry {
	if s == nil || s.record == nil {
		return nil
	}
	return s.record.Entries
}

func (s *server) awaitsConfirm() bool {
	return s != nil && s.record != nil && !s.record.Sealed && !s.record.ConfirmBy.IsZero()
}

// livePod is a Pod whose game is alive. Its server is still not offered if the game has restarted since it became Ready.
type livePod struct {
	version apiclient.Version
	game    liveness.Game
}

// namespace is one namespace's part of the pool. The pool's lock guards it.
type namespace struct {
	pool *Pool
	name string

	servers  map[string]*server
	livePods map[string]livePod
	aside    map[string]*aside
	// usable are the candidates that are not set aside or withheld and whose Node and Pod are well, without their
	// queued claims. The summary counts these.
	usable  map[string]*index.Server
	summary *capacity.Summary
	// index holds the usable servers as they will be once their queued claims are written.
	index *index.Index

	keys        keys.Table[heldServer]
	unconfirmed map[string]struct{}
	// uncollected has, by server, when to take back a claim that waits for its game.
	uncollected map[string]time.Time
	// toSeal has, by server, the unsealed attempts that a restore brought back.
	toSeal map[string]claim.ID
	// suspects has the matches whose Pods are to be read, and when.
	suspects map[string]time.Time
	// rewound has the matches whose servers a restore took back in time, and until when they count as running all the same.
	rewound map[string]time.Time

	queues  map[string]*serverQueue // by server
	waiting []*serverQueue          // those that wait for a writer, oldest first
	writers int
}

func (p *Pool) namespace(name string) *namespace {
	n := p.namespaces[name]
	if n == nil {
		n = &namespace{
			pool: p, name: name, servers: map[string]*server{}, livePods: map[string]livePod{}, aside: map[string]*aside{},
			usable: map[string]*index.Server{}, summary: capacity.New(), index: index.New(p.nodeTotals),
			keys: keys.Table[heldServer]{}, unconfirmed: map[string]struct{}{}, queues: map[string]*serverQueue{},
			toSeal: map[string]claim.ID{}, uncollected: map[string]time.Time{},
			suspects: map[string]time.Time{}, rewound: map[string]time.Time{},
		}
		p.namespaces[name] = n
	}
	return n
}

func (n *namespace) forgetIfEmpty() {
	if len(n.servers) == 0 && len(n.livePods) == 0 && n.writers == 0 {
		delete(n.pool.namespaces, n.name)
	}
}

func (n *namespace) nameOf(server string) apiclient.Name {
	return apiclient.Name{Namespace: n.name, Name: server}
}

// set replaces what is known of a server. Nil forgets it.
func (n *namespace) set(name string, s *server) {
	n.rekey(name, n.servers[name].entries(), s.entries())
	if state := n.aside[name]; state != nil && state.endedBy(n.servers[name], s) {
		delete(n.aside, name)
	}
	if s == nil {
		delete(n.servers, name)
	} else {
		n.servers[name] = s
		n.noteMatch(s)
	}
	if s.awaitsConfirm() {
		n.unconfirmed[name] = struct{}{}
	} else {
		delete(n.unconfirmed, name)
	}
	n.noteUncollected(name, s)
	for _, w := range n.pool.gameWaits[n.nameOf(name)] {
		w.see(s)
	}
	n.pool.late.notice(s.entries())
	n.offer(name)
}

// learn takes in what a read or write of ours returned, ahead of the watch. A server that the
// watch has meanwhile deleted or overtaken stays as it is.
func (n *namespace) learn(s *server) {
	if known := n.servers[s.name]; known != nil && known.version < s.version {
		n.set(s.name, s)
	}
}

// vanished stands for a server that was found deleted, until the watch says so too.
func vanished(last *server) *server {
	return &server{name: last.name, version: last.version + 1}
}

// offer brings the summary and the index into line with a server, its Node, its Pod and its queue.
func (n *namespace) offer(name string) {
	var usable *index.Server
	splits := n.splits()
	if s := n.servers[name]; s != nil && s.candidate != nil && !n.isAside(name) && !splits.Withholds(s.candidate) {
		pod, hasPod := n.livePods[name]
		_, nodeReady := n.pool.readyNodes[s.candidate.Node.Value()]
		if s.development || (hasPod && pod.game.Offered(s.readyContainer) && nodeReady && !s.awaitsAddress) {
			usable = s.candidate
		}
	}
	if before := n.usable[name]; before != usable {
		if usable == nil {
			delete(n.usable, name)
		} else {
			n.usable[name] = usable
		}
		n.summary.Replace(before, usable)
		splits.Replace(before, usable)
		n.pool.notify(n.name)
	}
	if q := n.queues[name]; q != nil {
		usable = q.project(usable)
	}
	n.index.Set(name, usable)
}
