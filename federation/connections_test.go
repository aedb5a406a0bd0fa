package federation

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	multiclusterv1 "github.com/billet-project/billet/api/multicluster/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/link"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// pingCounts are of the pings after each stream's first: on streams with no namespace, and on the rest.
type pingCounts struct{ heartbeatStreams, heartbeats, others atomic.Int32 }

func (p countingPeer) Watch(stream peerv1.Peer_WatchServer) error {
	return p.PeerServer.Watch(&countingWatch{Peer_WatchServer: stream, counts: &p.region.pings})
}

type countingWatch struct {
	peerv1.Peer_WatchServer
	counts *pingCounts
	count  *atomic.Int32
}

func (w *countingWatch) Recv() (*peerv1.Ping, error) {
	ping, err := w.Peer_WatchServer.Recv()
	switch {
	case err != nil:
	case w.count != nil:
		w.count.Add(1)
	case ping.GetNamespace() == "":
		w.count = &w.counts.heartbeats
		w.counts.heartbeatStreams.Add(1)
	default:
		w.count = &w.counts.others
	}
	return ping, err
}

// countedPath leads to an address, and counts the connections that are open.
func (w *world) countedPath(addr string) (*link.Link, *atomic.Int32) {
	path, open := w.proxy(addr), new(atomic.Int32)
	path.Divert(func(dial link.Dial) link.Dial {
		return func(ctx context.Context) (net.Conn, error) {
			conn, err := dial(ctx)
			if err != nil {
				return nil, err
			}
			open.Add(1)
			return countedConn{conn, sync.OnceFunc(func() { open.Add(-1) })}, nil
		}
	})
	return path, open
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func secretOf(namespace string, bundle certs.Bundle) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "client"},
		Data:       map[string][]byte{certs.CertFile: bundle.CertPEM, certs.KeyFile: bundle.KeyPEM, certs.CAFile: bundle.CAPEM},
	}
}

func TestThreeHundredNamespacesShareAConnection(t *testing.T) {
	w := newWorldAlone(t)
	eu := w.region("eu", 2)
	path, open := w.countedPath(eu.addr)
	// The entry serves every namespace, so it must not see the other tests'.
	own, identity := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{}), w.issue(w.ca, "entry", "127.0.0.1")
	namespaces := []string{eu.namespace}
	for i := range 299 {
		namespaces = append(namespaces, fmt.Sprint("games-", i))
	}
	var creating errgroup.Group
	creating.SetLimit(16)
	for _, namespace := range namespaces {
		creating.Go(func() error {
			for _, object := range []client.Object{
				&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, secretOf(namespace, identity),
				&gsap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "eu"}, Spec: multiclusterv1.PolicySpec{
					Weight: 100, ConnectionInfo: multiclusterv1.ConnectionInfo{
						ClusterName: "eu", Namespace: namespace, AllocationEndpoints: []string{path.Addr()}, SecretName: "client",
					},
				}},
			} {
				if err := own.Client.Create(t.Context(), object); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, creating.Wait())
	entry := &region{world: w, name: "entry", namespace: eu.namespace, identity: w.source(identity)}
	entry.replica = entry.start(w.address(), func(o *Options) { o.Config, o.Namespaces = own.Config, nil })
	allConnected := func() bool {
		for _, namespace := range namespaces {
			if seen := describe(entry.federation.directory.Table(namespace)); len(seen) != 1 || seen[0].GetReason() != "Connected" {
				return false
			}
		}
		return true
	}
	w.eventually("every namespace is connected, over one connection", func() bool { return allConnected() && open.Load() == 1 })

	streams, heartbeats, others := eu.pings.heartbeatStreams.Load(), eu.pings.heartbeats.Load(), eu.pings.others.Load()
	began := time.Now()
	w.eventually("two seconds' heartbeats", func() bool { return eu.pings.heartbeats.Load() >= heartbeats+8 })
	assert.Greater(t, time.Since(began), time.Second, "one heartbeat is four pings a second")
	assert.Less(t, eu.pings.heartbeatStreams.Load()-streams, int32(3), "a starved machine may reconnect, but not once a namespace")
	assert.Less(t, eu.pings.others.Load()-others, int32(8))

	// With no pings, a namespace still hears of keys, and of a change that reorders nothing.
	eu.mustAllocate(hereOnly, key("match"))
	entry.awaitAvailable("eu", 1)
	_, held := entry.federation.directory.Table(eu.namespace).Routes[0].Hold(keys.Digest(eu.namespace, "match"))
	assert.True(t, held)

	require.NoError(t, own.Client.Update(t.Context(), secretOf(eu.namespace, w.issue(w.ca, "entry", "127.0.0.1"))))
	w.eventually("another identity has its own connection", func() bool { return open.Load() == 2 && allConnected() })
	assert.Equal(t, "eu", entry.mustAllocate().GetCluster())
	require.NoError(t, own.Client.Update(t.Context(), secretOf(eu.namespace, identity)))
	w.eventually("it closes when nothing uses it", func() bool { return open.Load() == 1 && allConnected() })
}

func TestANamespaceInTroubleSpoilsNoOtherOnItsConnection(t *testing.T) {
	w := newWorld(t)
	everything := `{identities: ["*"], namespaces: ["*"], verbs: ["*"]}`
	withRules, change := w.rules(everything)
	entry, eu := w.region("entry", 0), w.region("eu", 3, withRules)
	// eu serves a second namespace, which a second policy leads to by the same path.
	other := sandboxtest.Namespace(t, w.cluster)
	require.NoError(t, w.cluster.Seed(t.Context(), other, 3, nil))
	eu.stop()
	eu.replica = eu.start(eu.addr, func(o *Options) { o.Namespaces = append(o.Namespaces, other) })
	path, open := w.countedPath(eu.addr)
	entry.policy("eu", eu.namespace, path.Addr(), 1)
	entry.policy("other", other, path.Addr(), 2)
	entry.awaitAvailable("eu", 3)
	entry.awaitAvailable("other", 3)
	first := entry.mustAllocate(key("match"))
	require.Equal(t, "eu", first.GetCluster())
	entry.awaitAvailable("eu", 2)

	// The stream is quiet by now, so only the change of rules can end it.
	change(fmt.Sprintf(`{identities: ["*"], namespaces: [%q], verbs: ["*"]}`, other))
	entry.awaitReason("eu", "PeerServiceRefused")
	assert.Equal(t, "OtherName", entry.statusOf("other").GetReason())
	_, err := entry.allocate(key("match"))
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)
	assert.Equal(t, "other", entry.mustAllocate(key("another")).GetCluster())
	change(everything)
	entry.awaitReason("eu", "Connected")
	assert.Equal(t, nameOf(first), nameOf(entry.mustAllocate(key("match"))))

	endpoint := entry.federation.directory.Table(entry.namespace).Routes[0].Endpoints[0]
	w.eventually("failed attempts set the namespace aside", func() bool {
		late, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, release := eu.holdWrites()
		defer release()
		endpoint.Claim(late, &peerv1.ClaimRequest{
			Allocation: wanted(nil, eu.namespace), Attempt: keys.Digest("", time.Now().String()).Bytes(),
			ExpiresAt: time.Now().Add(time.Minute).UnixMilli(),
		})
		return entry.statusOf("eu").GetReason() == "Failing"
	})
	assert.Equal(t, "OtherName", entry.statusOf("other").GetReason())
	w.eventually("they share a connection", func() bool { return open.Load() == 1 })
}

// freezable holds back every request to the API server while it is frozen.
type freezable struct {
	thawed atomic.Pointer[chan struct{}]
}

func (f *freezable) freeze() (thaw func()) {
	thawed := make(chan struct{})
	f.thawed.Store(&thawed)
	return sync.OnceFunc(func() { close(thawed) })
}

type freezableTransport struct {
	*freezable
	next http.RoundTripper
}

func (f freezableTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if thawed := f.thawed.Load(); thawed != nil {
		select {
		case <-*thawed:
		case <-request.Context().Done():
			return nil, request.Context().Err()
		}
	}
	return f.next.RoundTrip(request)
}

func TestARegionWhoseAPIServerIsDownIsSkippedButKeepsItsKeys(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 3), w.region("us", 2)
	var api freezable
	eu.stop()
	eu.replica = eu.start(eu.addr, func(o *Options) {
		o.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return freezableTransport{&api, next} })
	})
	for _, r := range []*region{entry, eu} {
		r.use(eu, 1)
		r.use(us, 2)
	}
	first := entry.mustAllocate(key("match"))
	entry.restart() // now only the stream tells of the key
	entry.awaitReason("eu", "Connected")

	thaw := api.freeze()
	defer thaw()
	claims := eu.claims.Load()
	for _, r := range []*region{entry, eu} {
		r.awaitReason("eu", "APIServerDown")
		assert.Equal(t, []string{"us allocated"}, story(r.mustAllocate().GetAttempts()))
	}
	_, err := entry.allocate()
	failure := w.failure(err, codes.Unavailable, billetv1.Failure_CLUSTERS_UNAVAILABLE)
	assert.Equal(t, []string{"us full", "eu not done"}, story(failure.GetAttempts()))
	assert.ErrorContains(t, err, "API server has stopped answering")
	assert.Equal(t, claims, eu.claims.Load())

	expired, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err = eu.api().Allocate(expired, eu.request(hereOnly))
	assert.ErrorContains(t, err, "API server has stopped answering", "a timeout at the only cluster says why")

	// A retry goes only to its key's cluster, and a region with no alternative is tried all the same.
	us.seedAndCatchUp(1)
	entry.awaitAvailable("us", 1)
	held, release := eu.holdWrites()
	var asking sync.WaitGroup
	asking.Go(func() {
		again, err := entry.allocate(key("match"))
		assert.NoError(t, err)
		assert.Equal(t, nameOf(first), nameOf(again))
	})
	asking.Go(func() {
		_, err := eu.allocate(hereOnly)
		assert.NoError(t, err)
	})
	w.eventually("the retry reaches eu", func() bool { return eu.claims.Load() > claims })
	thaw()
	<-held
	release()
	asking.Wait()
	assert.Equal(t, 1, us.count(agonesv1.StateReady))
	entry.awaitReason("eu", "Connected")
	eu.awaitReason("eu", "Local")
	assert.Equal(t, "eu", entry.mustAllocate().GetCluster())
}
