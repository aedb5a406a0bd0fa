package simulation

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/transport"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/client"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/test/internal/memapi"
	"github.com/billet-project/billet/test/internal/memnet"
	"github.com/billet-project/billet/test/internal/promises"
)

const (
	callersZone   = "callers"
	takeBackGrace = 3 * time.Second
	probeEvery    = 2 * time.Second
	// sidecarLatency lies between a sidecar's read and its write.
	sidecarLatency = 2 * time.Millisecond
)

// These keep a seed's draws here apart from those that the checker's callers and schedule make.
const (
	layoutDraws = 1<<32 + iota
	worldDraws
)

var regionNames = []string{"eu", "us", "asia"}

// layout is what differs between worlds.
type layout struct {
	replicas int
	// buffer is how many Ready servers a region keeps. With few, regions are often full and callers wait.
	buffer int
	// localFirst has each region prefer itself. Otherwise all share alike.
	localFirst bool
	// distance is each zone's part of the delay between it and another.
	distance      map[string]time.Duration
	clockAhead    map[string]time.Duration
	connectionAge time.Duration
	// sabotage, if set, wraps the allocators' requests to their API servers.
	sabotage transport.WrapperFunc
}

func drawLayout(seed uint64, callers int) layout {
	draws := rand.New(rand.NewPCG(seed, layoutDraws))
	l := layout{
		replicas: pick(draws, 1, 2, 2, 2, 2, 3), buffer: pick(draws, 1+callers/6, callers, callers),
		localFirst:    pick(draws, false, false, true),
		connectionAge: pick(draws, 20*time.Second, 10*time.Minute),
		distance:      map[string]time.Duration{callersZone: time.Millisecond}, clockAhead: map[string]time.Duration{},
	}
	skew := pick(draws, 0, 2*time.Second, 10*time.Minute)
	for _, name := range regionNames {
		l.distance[name] = time.Duration(1+draws.IntN(30)) * time.Millisecond
		l.clockAhead[name] = time.Duration((2*draws.Float64() - 1) * float64(skew)).Round(time.Millisecond)
	}
	return l
}

func pick[T any](draws *rand.Rand, from ...T) T { return from[draws.IntN(len(from))] }

func (l layout) delay(flow memnet.Flow) time.Duration {
	if flow.From.Zone == flow.To.Zone {
		return 250 * time.Microsecond
	}
	return l.distance[flow.From.Zone] + l.distance[flow.To.Zone]
}

// world is a federation in a bubble.
type world struct {
	layout
	t       *testing.T
	log     *slog.Logger
	draws   *rand.Rand
	network *memnet.Network
	regions map[string]*region
	lastIP  netip.Addr
	history atomic.Pointer[promises.History]
	running sync.WaitGroup

	callers    *memnet.Host
	callersTLS string
}

// newWorld returns once every replica is in touch. The test's end stops it.
func newWorld(t *testing.T, l layout, draws *rand.Rand, log *slog.Logger) *world {
	w := &world{
		layout: l, t: t, log: log, draws: draws, network: memnet.New(l.delay), regions: map[string]*region{},
		lastIP: netip.MustParseAddr("198.18.0.0"), callersTLS: t.TempDir(),
	}
	t.Cleanup(w.close)
	authority := must(certs.NewAuthority("simulation"))
	for _, name := range regionNames {
		w.addRegion(name, authority)
	}
	for _, region := range w.regions {
		for _, r := range region.replicas {
			w.start(r, w.newIP())
		}
		region.publishReplicas()
		w.every(reconcileEvery, region.fleets.reconcile)
		w.every(probeEvery, region.probe)
	}
	w.connectCallers(authority)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, w.awaitInTouch(ctx))
	return w
}

func (w *world) newIP() netip.Addr {
	w.lastIP = w.lastIP.Next()
	return w.lastIP
}

func (w *world) every(period time.Duration, do func()) {
	w.running.Go(func() {
		for sleep(w.t.Context(), period) == nil {
			do()
		}
	})
}

func (w *world) connectCallers(authority *certs.Authority) {
	w.callers = w.network.Host(callersZone, w.newIP())
	bundle := must(authority.Issue(certs.Request{Name: "matchmaker", Role: certs.Matchmaker}))
	bundle.CAPEM = authority.CertPEM()
	require.NoError(w.t, bundle.WriteDir(w.callersTLS))
	identity := must(certs.Parse(bundle.CertPEM, bundle.KeyPEM, bundle.CAPEM))
	for r := range w.eachReplica {
		config := &tls.Config{
			ServerName: hostOf(r.Region), Certificates: []tls.Certificate{*identity.Certificate}, RootCAs: identity.Pool(),
		}
		conn := must(grpc.NewClient("passthrough:///"+r.endpoint(),
			grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithContextDialer(w.callers.Dial),
			grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second},
				MinConnectTimeout: 5 * time.Second,
			})))
		w.t.Cleanup(func() { _ = conn.Close() })
		r.entry = billetv1.NewAllocatorClient(conn)
	}
}

func (w *world) eachReplica(yield func(*replica) bool) {
	for _, name := range regionNames {
		for _, r := range w.regions[name].replicas {
			if !yield(r) {
				return
			}
		}
	}
}

func (w *world) close() {
	w.network.Heal()
	for r := range w.eachReplica {
		r.process.Load().kill()
	}
	w.running.Wait()
	for _, region := range w.regions {
		assert.NoError(w.t, region.api.Close())
	}
	time.Sleep(time.Hour) // the bubble's clock stops with the test, and then any goroutine that is left fails it
}

func (w *world) Replicas() (all []promises.Replica) {
	for r := range w.eachReplica {
		all = append(all, r.Replica)
	}
	return all
}

func (w *world) replica(id promises.Replica) *replica { return w.regions[id.Region].replicas[id.Index] }

func (w *world) Entry(id promises.Replica) billetv1.AllocatorClient { return w.replica(id).entry }

func (w *world) NewClient(regions []string, options client.Options) (*client.Client, error) {
	options.TLSDir, options.Dial = w.callersTLS, w.callers.Dial
	for _, name := range regions {
		options.Endpoints = append(options.Endpoints, endpointOf(name))
	}
	return client.New(options)
}

func (w *world) Observe(_ context.Context, history *promises.History) error {
	w.history.Store(history)
	for name, region := range w.regions {
		region.fleets.cache.follow(func(server *agonesv1.GameServer, gone bool) { history.ServerChanged(name, server, gone) })
		region.api.Observe(memapi.ConfigMaps, func(change memapi.Change) {
			if configMap := fromJSON[corev1.ConfigMap](change.JSON); !change.Deleted && configMap.Labels["billet.dev/take-back"] != "" {
				assert.NoError(w.t, history.TakeBackStored(configMap))
			}
		})
	}
	return nil
}

func (w *world) Servers(_ context.Context, region string) (servers []agonesv1.GameServer, _ error) {
	cache := &w.regions[region].fleets.cache
	for _, server := range cache.list(cache.all) {
		servers = append(servers, *server)
	}
	return servers, nil
}

func (w *world) Update(ctx context.Context, in, name string, edit func(*agonesv1.GameServer) bool) error {
	region := w.regions[in]
	if region.api.Frozen() {
		return errFrozen
	}
	server := region.fleets.cache.get(name).DeepCopy()
	if server == nil || !edit(server) {
		return nil
	}
	if err := sleep(ctx, sidecarLatency); err != nil {
		return err
	}
	if region.api.Frozen() {
		return errFrozen
	}
	if _, err := region.api.Update(memapi.GameServers, gameNamespace, name, toJSON(server)); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

var errFrozen = errors.New("the API server does not answer")

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err()
}
