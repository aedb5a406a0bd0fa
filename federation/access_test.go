package federation

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/sandbox"
)

func (w *world) plainCertificate() certs.Bundle {
	bundle, err := sandbox.PlainCertificate(w.ca)
	require.NoError(w, err)
	return bundle
}

func (w *world) dial(addr string, as certs.Bundle) *grpc.ClientConn {
	material := w.source(as).Current()
	config := &tls.Config{Certificates: []tls.Certificate{*material.Certificate}, RootCAs: material.Pool()}
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	require.NoError(w, err)
	w.Cleanup(func() { _ = conn.Close() })
	return conn
}

// presenting has a policy use a certificate from a Secret.
func (r *region) presenting(bundle certs.Bundle) func(*gsap) {
	require.NoError(r, r.cluster.Client.Create(r.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: "client"},
		Data:       map[string][]byte{certs.CertFile: bundle.CertPEM, certs.KeyFile: bundle.KeyPEM, certs.CAFile: bundle.CAPEM},
	}))
	return func(p *gsap) { p.Spec.ConnectionInfo.SecretName = "client" }
}

// rules gives a region access rules, and returns a way to change them.
func (w *world) rules(text string) (edit func(*region), change func(string)) {
	path := filepath.Join(w.TempDir(), "rules.yaml")
	change = func(text string) { require.NoError(w, os.WriteFile(path, []byte("rules: ["+text+"]"), 0o600)) }
	change(text)
	return func(r *region) { r.gateway.AccessRules = path }, change
}

func (r *region) firstUpdate(peer peerv1.PeerClient) *peerv1.Update {
	watch, err := peer.Watch(r.Context())
	require.NoError(r, err)
	require.NoError(r, watch.Send(&peerv1.Ping{Namespace: r.namespace, Sequence: 1}))
	update, err := watch.Recv()
	require.NoError(r, err)
	return update
}

func TestAMatchmakerWithARegionsPlainCertificateEndsNoMatch(t *testing.T) {
	w := newWorld(t)
	entry, eu, shared := w.region("entry", 0), w.region("eu", 3), w.plainCertificate()
	entry.use(eu, 1, entry.presenting(shared))
	for _, match := range []string{"one", "two", "three"} {
		entry.mustAllocate(key(match))
	}

	peer := peerv1.NewPeerClient(w.dial(eu.addr, shared))
	update := eu.firstUpdate(peer)
	assert.Contains(t, update.GetMissingRule(), `identities: ["unnamed"]`)
	require.Len(t, update.GetKeysAdded(), 3)
	for _, held := range update.GetKeysAdded() {
		_, err := peer.UseKey(t.Context(), &peerv1.UseKeyRequest{
			Namespace: eu.namespace, Key: held.GetKey(), Use: peerv1.UseKeyRequest_RELEASE, KeyText: "a guess",
		})
		w.failure(err, codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED)
		check, err := peer.Check(t.Context(), &peerv1.CheckRequest{Namespace: eu.namespace, Key: held.GetKey()})
		require.NoError(t, err)
		_, err = peer.TakeBack(t.Context(),
			&peerv1.TakeBackRequest{Namespace: eu.namespace, Sender: "entry", Items: []*peerv1.TakeBackRequest_Item{
				{Attempt: held.GetAttempt()}, {Attempt: check.GetHolding().GetAttempt()},
			}})
		require.NoError(t, err)
	}
	assert.Equal(t, 3, eu.count(agonesv1.StateAllocated))
}

func TestARegionWithAPlainCertificateKeepsFederating(t *testing.T) {
	w := newWorld(t)
	entry, eu, us := w.region("entry", 0), w.region("eu", 2), w.region("us", 1)
	path := entry.use(eu, 1, entry.presenting(w.plainCertificate()))
	entry.use(us, 2)
	first := entry.mustAllocate(key("match"))
	id := keys.Digest(entry.namespace, "match")
	routes := entry.federation.directory.Table(entry.namespace).Routes
	w.eventually("the stream has told of the key", func() bool { _, held := routes[0].Hold(id); return held })
	assert.Len(t, entry.federation.finder.holders(id, routes, nil), 1, "an attempt and its digest are one holder")
	assert.Equal(t, nameOf(first), nameOf(entry.mustAllocate(key("match"))))
	_, err := entry.api().Release(t.Context(), entry.naming("match", first))
	require.NoError(t, err)

	eu.loseNextAnswer(path)
	assert.Equal(t, "us", entry.mustAllocate(key("next")).GetCluster())
	require.NoError(t, path.Heal())
	eu.awaitCount(agonesv1.StateShutdown, 2)
}

func TestTheRuleThatIsNamedMakesARegion(t *testing.T) {
	w := newWorld(t)
	withRules, change := w.rules(`{identities: ["*"], namespaces: ["*"], verbs: ["*"]}`)
	eu := w.region("eu", 1, withRules)
	eu.mustAllocate(key("match"), hereOnly)
	peer := peerv1.NewPeerClient(w.dial(eu.addr, w.plainCertificate()))
	rule := eu.firstUpdate(peer).GetMissingRule()
	require.NotEmpty(t, rule, "a rule that gives everything to everyone makes nobody a region")

	change(rule)
	w.eventually("the rule is in force", func() bool { return eu.firstUpdate(peer).GetMissingRule() == "" })
	_, err := peer.UseKey(t.Context(), &peerv1.UseKeyRequest{
		Namespace: eu.namespace, Key: keys.Digest(eu.namespace, "match").Bytes(), Use: peerv1.UseKeyRequest_RELEASE,
	})
	require.NoError(t, err)
	assert.Equal(t, 1, eu.count(agonesv1.StateShutdown))
}

func TestAKnownKeySurvivesLosingThePeerService(t *testing.T) {
	w := newWorld(t)
	withRules, change := w.rules(`{identities: ["*"], namespaces: ["*"], verbs: ["*"]}`)
	entry, eu := w.region("entry", 0), w.region("eu", 3, withRules)
	entry.use(eu, 1)
	first := entry.mustAllocate(key("match"))
	entry.restart() // now only the stream tells of the key
	entry.awaitReason("eu", "Connected")

	change(`{identities: ["*"], namespaces: ["*"], verbs: [allocate]}`)
	entry.awaitReason("eu", "PeerServiceRefused")
	_, err := entry.allocate(key("match"))
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)
	assert.ErrorContains(t, err, "no access rule gives")
	_, err = entry.api().Lookup(t.Context(), entry.keyRequest("match"))
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)
	entry.mustAllocate(key("another"))

	entry.restart() // now it has never heard of the key
	entry.awaitReason("eu", "PeerServiceRefused")
	_, err = entry.api().Confirm(t.Context(), entry.naming("match", first))
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)
	_, err = entry.allocate(key("match"), func(r *billetv1.AllocateRequest) { r.CheckAllClusters = true })
	w.failure(err, codes.Unavailable, billetv1.Failure_KEY_UNREACHABLE)

	change(`{identities: ["*"], namespaces: ["*"], verbs: [peer]}`)
	entry.awaitReason("eu", "Connected")
	assert.Equal(t, nameOf(first), nameOf(entry.mustAllocate(key("match"))))
}

func TestARuleLimitsWhereClaimsLand(t *testing.T) {
	w := newWorld(t)
	const rule = `{identities: [lobby], namespaces: ["*"], verbs: ["*"], targetNamespaces: [`
	theirs := w.region("theirs", 3)
	withRules, change := w.rules(rule + theirs.namespace + `]}`)
	entry := w.region("entry", 0, withRules, func(r *region) { r.options.GossipAddr = w.address() })
	entry.use(theirs, 1)
	second := entry.start(w.address(), func(o *Options) { o.GossipAddr, o.GossipJoin = w.address(), []string{entry.options.GossipAddr} })
	w.eventually("two replicas", func() bool {
		return len(second.federation.group.Names()) == 2 && len(entry.federation.group.Names()) == 2
	})
	var replicas []billetv1.AllocatorClient // one of them forwards
	for _, addr := range []string{entry.addr, second.addr} {
		replicas = append(replicas, billetv1.NewAllocatorClient(w.dial(addr, w.issue(w.ca, "lobby", "127.0.0.1"))))
	}
	_, err := replicas[0].Allocate(t.Context(), entry.request(key("match")))
	require.NoError(t, err)

	change(rule + `]}`)
	for _, lobby := range replicas {
		w.eventually("the rule is in force", func() bool {
			plan, _ := lobby.Explain(t.Context(), entry.request(key("new")))
			return len(plan.GetPlacements()) == 1 && plan.GetPlacements()[0].GetPlace() == 0
		})
		for _, request := range []*billetv1.AllocateRequest{entry.request(), entry.request(key("new"))} {
			_, err = lobby.Allocate(t.Context(), request)
			w.failure(err, codes.FailedPrecondition, billetv1.Failure_NO_USABLE_POLICY)
			assert.ErrorContains(t, err, "targetNamespaces")
		}
		_, err = lobby.Allocate(t.Context(), entry.request(key("match")))
		w.failure(err, codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED)
		_, err = lobby.Release(t.Context(), entry.keyRequest("match"))
		w.failure(err, codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED)
	}
	assert.Equal(t, 1, theirs.count(agonesv1.StateAllocated))
}
