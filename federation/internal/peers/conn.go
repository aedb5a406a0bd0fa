package peers

import (
	"context"
	"crypto/tls"
	"log/slog"
	"slices"
	"sync"

	"github.com/billet-project/billet/internal/network"
)

// maxWatches leaves most of the 10,000 streams that a gateway allows on a connection for calls.
const maxWatches = 2000

var unused = Fault{Reason: Unreachable, Cause: "the connection is no longer in use"}

// ConnConfig says where a connection leads.
type ConnConfig struct {
	Endpoint string
	TLS      *tls.Config
	Network  network.Network
	// OnChange is called when the phase or a namespace's capacity changes. It must not block.
	OnChange func()
	Logger   *slog.Logger
}

// Conn is a gRPC connection that looks after itself. It has one heartbeat, however many namespaces are watched over it.
type Conn struct {
	*channel
	stop    context.CancelFunc
	stopped chan struct{}
	// added tells the supervisor of a new watch.
	added chan struct{}

	// mu guards the watches and their streams, and orders the changes to every view.
	mu      sync.Mutex
	watches []*watch
}

// Dial starts connecting, and keeps at it until Close.
func Dial(config ConnConfig) *Conn {
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{channel: newChannel(&transport{config: config}), stop: stop, stopped: make(chan struct{}), added: make(chan struct{}, 1)}
	go c.run(ctx)
	return c
}

// Close ends the connection and any call on it.
func (c *Conn) Close() {
	c.stop()
	<-c.stopped
}

// follow keeps held current with a namespace's keys, until unfollow. It returns nil if the connection has no room for the namespace.
func (c *Conn) follow(namespace string, held *Keys) *watch {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.watches, func(w *watch) bool { return w.namespace == namespace })
	if i < 0 {
		if i = len(c.watches); i >= maxWatches {
			return nil
		}
		c.watches = append(c.watches, newWatch(c, namespace))
		select {
		case c.added <- struct{}{}:
		default:
		}
	}
	c.watches[i].addReader(held)
	return c.watches[i]
}

func (c *Conn) unfollow(w *watch, held *Keys) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(w.readers, held)
}

// prune ends the watches that have neither readers nor calls, and reports whether any is left.
func (c *Conn) prune() (inUse bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watches = slices.DeleteFunc(c.watches, func(w *watch) bool {
		idle := len(w.readers) == 0 && !w.Busy()
		if idle {
			w.closeStreams()
			w.store(w.View().down(unused))
		}
		return idle
	})
	return len(c.watches) > 0
}

// announce replaces the connection's view, and passes on to each namespace what holds for all.
func (c *Conn) announce(next View) {
	switch last := c.publish(next); {
	case next.Phase == Up && (last.Phase != Up || last.agonesOnly != next.agonesOnly):
		c.config.Logger.Info("link is up", "endpoint", c.config.Endpoint, "agonesOnly", next.agonesOnly)
	case next.Phase == Down && (last.Phase != Down || last.Fault.Reason != next.Fault.Reason):
		c.config.Logger.Warn("link is down", "endpoint", c.config.Endpoint, "reason", next.Fault.Reason, "cause", next.Fault.Cause)
	}
	for _, w := range c.watches {
		w.inherit(&next)
	}
}

func (c *Conn) fail(err error) {
	view, fault := c.View(), c.handshakes.diagnose(err)
	if view.Phase == Down && view.Fault.Reason == Rejected && lostAlert(err) {
		fault = view.Fault
	}
	c.announce(view.down(fault))
}
