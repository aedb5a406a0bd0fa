// Package replicas lets one cluster's allocators find each other, and agree on an owner for each namespace and each key.
// Nothing rests on that agreement but speed and tidiness: claims stay correct when it is wrong.
package replicas

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"google.golang.org/grpc"
	"k8s.io/client-go/kubernetes"

	"github.com/billet-project/billet/federation/internal/peers"
	"github.com/billet-project/billet/internal/network"
)

const (
	pulse = 250 * time.Millisecond
	// A replica that was stopped for this long may have been stood in for.
	longPause = time.Second
	// A replica that left this lately may only be cut off.
	lately = time.Minute
	// maxNotes bounds those that wait to be sent.
	maxNotes = 512
)

// Config says how to meet the other replicas.
type Config struct {
	// Addr is the host:port to gossip on. Empty means that this replica is alone.
	Addr string
	// Join lists host:port addresses, or service/NAME for the Pods behind a Service in Namespace.
	Join []string
	// Port takes forwarded calls. Zero picks any.
	Port      int
	Network   network.Network
	Client    kubernetes.Interface
	Namespace string
	// Register adds the services that other replicas call.
	Register func(grpc.ServiceRegistrar)
	// Hear takes what another replica passed to Tell. It must not block.
	Hear   func(note string)
	Logger *slog.Logger
}

// Group is this replica's view of the others.
type Group struct {
	config  Config
	self    string
	addr    *net.TCPAddr
	joined  chan struct{}
	leave   chan struct{}
	notes   chan string
	tls     *tls.Config
	answers sync.Map

	mu        sync.Mutex
	others    map[string]member
	retired   []*peers.Conn
	epoch     uint64
	lastPulse time.Time
	lastLeft  time.Time
	// gone has when each replica left.
	gone map[string]time.Time
}

type member struct {
	endpoint string
	conn     *peers.Conn
	// node is a copy. Memberlist changes its own, which Members returns, under a lock that only it can take.
	node memberlist.Node
}

// Joined is closed after the first try at joining, whatever came of it.
func (g *Group) Joined() <-chan struct{} { return g.joined }

// Leave hands this replica's namespaces and keys to the others. It must be called at most once.
func (g *Group) Leave() { close(g.leave) }

// Tell sends a short note to each other replica, in one datagram that may be lost. Those of the first release ignore it.
func (g *Group) Tell(note string) {
	select {
	case g.notes <- note:
	default:
	}
}

func (g *Group) currentOthers() []member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.others))
}

func (g *Group) leaving() bool {
	select {
	case <-g.leave:
		return true
	default:
		return false
	}
}

// Subject says by what to find the owner of a request with this key, which may be empty. A replica of the first release
// sends every key to its namespace's owner, so while there is one the rest do too, or equal keys would not meet.
func (g *Group) Subject(namespace, key string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if key == "" || len(g.others) == 0 {
		return namespace
	}
	for _, other := range g.others {
		if other.conn.View().FirstRelease {
			return namespace
		}
	}
	return namespace + "/" + key
}

// PreferredOwners returns the reachable replicas with a better right to a subject than this one, best first.
// None means that this replica is its owner.
func (g *Group) PreferredOwners(subject string) []*peers.Conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.others) == 0 {
		return nil
	}
	names := []string{g.self}
	for name, other := range g.others {
		if other.conn.View().Phase != peers.Down {
			names = append(names, name)
		}
	}
	var ahead []*peers.Conn
	for _, name := range rank(names, subject) {
		if name != g.self {
			ahead = append(ahead, g.others[name].conn)
		} else if !g.leaving() {
			break
		}
	}
	return ahead
}

// Reachable returns the other replicas that are not known to be down.
func (g *Group) Reachable() (conns []*peers.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, other := range g.others {
		if other.conn.View().Phase != peers.Down {
			conns = append(conns, other.conn)
		}
	}
	return conns
}

// settle waits until each replica's connection has succeeded or failed, so that Subject knows which release they run.
func (g *Group) settle(ctx context.Context) {
	g.mu.Lock()
	others := slices.Collect(maps.Values(g.others))
	g.mu.Unlock()
	for _, other := range others {
		other.conn.Settled(ctx)
	}
}

// MayBeSplit reports whether a replica is out of touch, and so may be serving the same namespaces as this one.
func (g *Group) MayBeSplit() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, other := range g.others {
		if other.conn.View().Phase == peers.Down {
			return true
		}
	}
	return time.Since(g.lastLeft) < lately
}

// rank is rendezvous hashing: a replica that comes or goes moves only its own subjects.
func rank(names []string, subject string) []string {
	scores := make(map[string][sha256.Size]byte, len(names))
	for _, name := range names {
		scores[name] = sha256.Sum256([]byte(name + "/" + subject))
	}
	slices.SortFunc(names, func(a, b string) int {
		left, right := scores[a], scores[b]
		return bytes.Compare(left[:], right[:])
	})
	return names
}

// Names lists the replicas, this one included.
func (g *Group) Names() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	names := append(slices.Collect(maps.Keys(g.others)), g.self)
	slices.Sort(names)
	return names
}

// Epoch changes whenever another replica may have been serving this one's namespaces or keys.
// It is 0 for a replica that has always been alone.
func (g *Group) Epoch() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	if g.epoch > 0 && now.Sub(g.lastPulse) > longPause {
		g.epoch++
	}
	g.lastPulse = now
	return g.epoch
}

func (g *Group) newEpoch() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.epoch++
}

// observe notes that a replica has come, changed or gone. memberlist calls it under its own lock.
func (g *Group) observe(node *memberlist.Node, present bool) {
	if node.Name == g.self {
		return
	}
	endpoint := net.JoinHostPort(node.Addr.String(), string(node.Meta))
	g.mu.Lock()
	defer g.mu.Unlock()
	known, wasPresent := g.others[node.Name]
	if present == wasPresent && (!present || known.endpoint == endpoint) {
		return
	}
	g.epoch++
	if wasPresent {
		delete(g.others, node.Name)
		g.lastLeft = time.Now()
		g.forgetGone()
		g.gone[node.Name] = g.lastLeft
		g.retired = append(g.retired, known.conn)
	}
	if present {
		g.others[node.Name] = member{endpoint: endpoint, node: *node, conn: peers.Dial(peers.ConnConfig{
			Endpoint: endpoint, TLS: g.tls, Network: g.config.Network, OnChange: g.newEpoch, Logger: g.config.Logger.With("replica", node.Name),
		})}
	}
	g.config.Logger.Info("replicas changed", "replica", node.Name, "present", present, "replicas", len(g.others)+1)
}

// closeConns closes the connections to replicas that have left, once their calls are done, or else all of them.
func (g *Group) closeConns(all bool) {
	var done []*peers.Conn
	g.mu.Lock()
	if all {
		for _, other := range g.others {
			done = append(done, other.conn)
		}
		clear(g.others)
	}
	g.retired = slices.DeleteFunc(g.retired, func(l *peers.Conn) bool {
		if all || !l.Busy() {
			done = append(done, l)
			return true
		}
		return false
	})
	g.mu.Unlock()
	for _, l := range done {
		l.Close()
	}
}
