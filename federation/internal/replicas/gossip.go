package replicas

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/hashicorp/memberlist"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Rejoining heals a split, which memberlist does not do by itself.
	rejoinEvery = 3 * time.Second
	farewell    = 2 * time.Second
	lastCalls   = 10 * time.Second
)

// New checks the configuration. Until Run has joined the others, this replica owns every namespace.
func New(config Config) (*Group, error) {
	hostname, _ := os.Hostname()
	g := &Group{
		config: config, self: hostname, joined: make(chan struct{}), leave: make(chan struct{}), notes: make(chan string, maxNotes),
		others: map[string]member{}, gone: map[string]time.Time{},
	}
	if config.Addr == "" {
		if len(config.Join) > 0 {
			return nil, fmt.Errorf("--gossip-join is set without --gossip-addr; give the host:port to gossip on")
		}
		return g, nil
	}
	addr, err := net.ResolveTCPAddr("tcp", config.Addr)
	if err != nil || addr.Port == 0 {
		return nil, fmt.Errorf("--gossip-addr %q is not an address of this machine; give host:port, such as the Pod's IP and 7946", config.Addr)
	}
	// A restarted replica keeps its name, so the others need not wait for the old one to die.
	if g.self = addr.String(); addr.IP == nil || addr.IP.IsUnspecified() {
		g.self = net.JoinHostPort(hostname, strconv.Itoa(addr.Port))
	}
	g.addr = addr
	return g, nil
}

// Run gossips and takes forwarded calls until ctx ends.
func (g *Group) Run(ctx context.Context) error {
	joined := sync.OnceFunc(func() { close(g.joined) })
	defer joined()
	if g.addr == nil {
		joined()
		<-ctx.Done()
		return nil
	}
	secret, err := g.awaitSecret(ctx, joined)
	if err != nil {
		return nil //nolint:nilerr // only the end of ctx stops the wait
	}
	var gossipKey []byte
	if gossipKey, g.tls, err = deriveKeys(secret); err != nil {
		return fmt.Errorf("deriving the replicas' keys: %w", err)
	}
	listener, err := g.listen()
	if err != nil {
		return fmt.Errorf("listening for other replicas: %w; choose another --replica-port", err)
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(g.tls)), grpc.UnaryInterceptor(resume),
		// A forwarded wait must end soon after its caller has gone silent, or it would win a server for nobody.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Second, Timeout: 2 * time.Second}),
		grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(1<<20))
	g.config.Register(server)
	server.RegisterService(&siblingsDesc, g)
	go func() { _ = server.Serve(listener) }()
	defer func() {
		defer time.AfterFunc(lastCalls, server.Stop).Stop()
		server.GracefulStop()
		g.closeConns(true)
	}()

	members, err := g.startGossip(gossipKey, listener.Addr().(*net.TCPAddr).Port)
	if err != nil {
		return fmt.Errorf("gossiping on %s: %w; choose another --gossip-addr", g.config.Addr, err)
	}
	defer func() { _ = members.Shutdown() }()
	rejoining, stopRejoining := context.WithCancel(ctx)
	defer stopRejoining()
	go g.rejoin(rejoining, members, joined)
	sayFarewell := sync.OnceFunc(func() {
		stopRejoining()
		_ = members.Leave(farewell) // if nobody hears, they notice the closed connection
	})
	defer sayFarewell()

	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	for leave := g.leave; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-leave:
			leave = nil
			sayFarewell()
		case note := <-g.notes:
			for _, other := range g.currentOthers() {
				_ = members.SendBestEffort(&other.node, []byte(note))
			}
		case <-ticker.C:
			g.Epoch()
			g.closeConns(false)
		}
	}
}

// awaitSecret calls giveUp if it takes more than a moment, so that the replica serves alone meanwhile.
func (g *Group) awaitSecret(ctx context.Context, giveUp func()) ([]byte, error) {
	failures := 0
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMaxInterval(5*time.Second), backoff.WithMaxElapsedTime(0))
	return backoff.RetryNotifyWithData(
		func() ([]byte, error) { return loadSecret(ctx, g.config.Client.CoreV1().Secrets(g.config.Namespace)) },
		backoff.WithContext(pauses, ctx),
		func(err error, _ time.Duration) {
			if failures++; failures == 3 {
				g.config.Logger.Error("serving without the other replicas until their shared key can be read", "error", err)
				giveUp()
			}
		})
}

func (g *Group) listen() (net.Listener, error) {
	addr := net.TCPAddr{IP: g.addr.IP, Zone: g.addr.Zone, Port: g.config.Port}
	if g.config.Network != nil {
		return g.config.Network.Listen(addr.String())
	}
	return net.Listen("tcp", addr.String())
}

func (g *Group) startGossip(key []byte, forwardPort int) (_ *memberlist.Memberlist, err error) {
	config := memberlist.DefaultLANConfig()
	config.Name, config.Label, config.SecretKey = g.self, "billet", key
	config.BindPort, config.AdvertisePort = g.addr.Port, g.addr.Port
	if g.addr.IP != nil && !g.addr.IP.IsUnspecified() {
		config.BindAddr = g.addr.IP.String()
	}
	config.TCPTimeout = time.Second // a frozen replica must not hold up joining the rest
	config.DeadNodeReclaimTime = time.Second
	hooks := delegate{group: g, meta: []byte(strconv.Itoa(forwardPort))}
	config.Delegate, config.Events = hooks, hooks
	config.Logger = slog.NewLogLogger(g.config.Logger.Handler(), slog.LevelDebug)
	if g.config.Network != nil {
		if config.Transport, err = g.config.Network.Gossip(g.addr.String()); err != nil {
			return nil, err
		}
	}
	return memberlist.Create(config)
}

func (g *Group) rejoin(ctx context.Context, members *memberlist.Memberlist, joined func()) {
	var lastProblem string
	for ctx.Err() == nil {
		seeds, err := g.seeds(ctx)
		if len(seeds) > 0 {
			_, joinErr := members.Join(seeds)
			err = cmp.Or(err, joinErr)
		}
		g.settle(ctx)
		joined()
		if err != nil && err.Error() != lastProblem && ctx.Err() == nil {
			lastProblem = err.Error()
			g.config.Logger.Warn("cannot reach the replicas named by --gossip-join; trying again", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(rejoinEvery):
		}
	}
}

func (g *Group) seeds(ctx context.Context) (seeds []string, problem error) {
	ctx, cancel := context.WithTimeout(ctx, rejoinEvery)
	defer cancel()
	for _, target := range g.config.Join {
		service, isService := strings.CutPrefix(strings.TrimSpace(target), "service/")
		if !isService {
			seeds = append(seeds, service)
			continue
		}
		slices, err := g.config.Client.DiscoveryV1().EndpointSlices(g.config.Namespace).List(ctx,
			metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service, ResourceVersion: "0"})
		if err != nil {
			problem = err
			continue
		}
		for _, slice := range slices.Items {
			for _, endpoint := range slice.Endpoints {
				seeds = append(seeds, endpoint.Addresses...) // memberlist adds our own port
			}
		}
	}
	return seeds, problem
}

// delegate gossips one thing, the port that takes forwarded calls, and takes in notes.
type delegate struct {
	group *Group
	meta  []byte
}

func (d delegate) NodeMeta(int) []byte                { return d.meta }
func (d delegate) NotifyJoin(node *memberlist.Node)   { d.group.observe(node, true) }
func (d delegate) NotifyUpdate(node *memberlist.Node) { d.group.observe(node, true) }
func (d delegate) NotifyLeave(node *memberlist.Node)  { d.group.observe(node, false) }
func (d delegate) NotifyMsg(note []byte)              { d.group.config.Hear(string(note)) }
func (delegate) GetBroadcasts(int, int) [][]byte      { return nil }
func (delegate) LocalState(bool) []byte               { return nil }
func (delegate) MergeRemoteState([]byte, bool)        {}
