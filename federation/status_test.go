package federation

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/internal/certs"
)

func (r *region) secret(name string, data map[string][]byte) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.namespace, Name: name}, Data: data}
	require.NoError(r, r.cluster.Client.Create(r.Context(), secret))
	return secret
}

func withSecret(name string) func(*gsap) {
	return func(p *gsap) { p.Spec.ConnectionInfo.SecretName = name }
}

func TestEachPolicySaysWhy(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("entry", 0), w.region("us", 3)
	foreign, err := certs.NewAuthority("foreign")
	require.NoError(t, err)
	serving := func(name string, bundle certs.Bundle) string {
		return w.region(name, 0, func(r *region) { r.identity = w.source(bundle) }).addr
	}
	shortLived, err := w.ca.Issue(certs.Request{Name: "expired", Role: certs.Region, Hosts: []string{"127.0.0.1"}, Lifetime: time.Second})
	require.NoError(t, err)
	expired := w.source(shortLived)
	stranger := w.issue(foreign, "stranger", "127.0.0.1")
	stranger.CAPEM = w.ca.CertPEM()
	entry.secret("stranger", stranger.Files())
	entry.secret("garbage", map[string][]byte{certs.CertFile: []byte("hello"), certs.KeyFile: []byte("world")})

	entry.use(entry, 2)
	entry.use(us, 1)
	entry.policy("missing", "x", us.addr, 1, withSecret("absent"))
	entry.policy("garbage", "x", us.addr, 1, withSecret("garbage"))
	entry.policy("rejected", "x", us.addr, 1, withSecret("stranger"))
	entry.policy("bad-ca", "x", us.addr, 1, func(p *gsap) { p.Spec.ConnectionInfo.ServerCA = []byte("not PEM") })
	entry.policy("url", "x", "https://"+us.addr, 1)
	entry.policy("untrusted", "x", serving("untrusted", w.issue(foreign, "untrusted", "127.0.0.1")), 1)
	entry.policy("misnamed", "x", serving("misnamed", w.issue(w.ca, "misnamed", "other.example")), 1)
	entry.policy("unreachable", "x", w.address(), 1)
	entry.policy("drained", us.namespace, us.addr, 1, func(p *gsap) { p.Spec.Weight = 0 })
	entry.policy("us-again", us.namespace, us.addr, 5, func(p *gsap) { p.Spec.ConnectionInfo.ClusterName = "us" })
	w.eventually("the certificate expires", func() bool { return time.Now().After(expired.Current().Certificate.Leaf.NotAfter) })
	entry.policy("expired", "x", w.region("expired", 0, func(r *region) { r.identity = expired }).addr, 1)

	for name, want := range map[string]struct{ reason, message string }{
		"entry":       {"Local", "this cluster"},
		"us":          {"Connected", "connected to"},
		"missing":     {"MissingSecret", "create it"},
		"garbage":     {"InvalidSecret", "/garbage"},
		"rejected":    {"CertificateRejected", "add our CA"},
		"bad-ca":      {"InvalidPolicy", "serverCa"},
		"url":         {"InvalidPolicy", "no scheme"},
		"untrusted":   {"UntrustedCertificate", "add that cluster's CA"},
		"misnamed":    {"WrongHostName", "reissue"},
		"expired":     {"ExpiredCertificate", "renew"},
		"unreachable": {"Unreachable", "connection refused; check that its allocator runs"},
		"drained":     {"Drained", "raise the weight"},
		"us-again":    {"DuplicateClusterName", "keep one policy with the labels of both"},
	} {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			ready := meta.FindStatusCondition(entry.stored(name).Status.Conditions, readyCondition)
			require.NotNil(t, ready)
			assert.Equal(t, want.reason, ready.Reason, ready.Message)
			assert.Contains(t, ready.Message, want.message)
			assert.Equal(t, name == "entry" || name == "us" || name == "drained", ready.Status == metav1.ConditionTrue)
		}, time.Minute, 50*time.Millisecond, name)
	}
	stored := entry.stored("us").Status
	assert.EqualValues(t, 3, *stored.Available)
	assert.NotEmpty(t, stored.RoundTrip)
	assert.NotNil(t, stored.CertificateExpiry)
	assert.InDelta(t, 1, entry.statusOf("us").GetShare(), 1e-9)
	assert.Equal(t, []string{"us allocated"}, story(entry.mustAllocate().GetAttempts()), "broken policies spoil no other")
}

func TestASecretRotatesUnderLoadAndABrokenUpdateKeepsTheLastGood(t *testing.T) {
	w := newWorld(t)
	entry, us := w.region("entry", 0), w.region("us", 1)
	secret := entry.secret("client", w.issue(w.ca, "client", "127.0.0.1").Files())
	entry.use(us, 1, withSecret("client"))
	entry.mustAllocate(key("match"))

	done := make(chan struct{})
	var load sync.WaitGroup
	defer load.Wait()
	defer close(done)
	load.Go(func() {
		for !isClosed(done) {
			_, err := entry.allocate(key("match"))
			assert.NoError(t, err)
		}
	})
	update := func(data map[string][]byte) {
		before := entry.federation.directory.Table(entry.namespace)
		secret.Data = data
		require.NoError(t, w.cluster.Client.Update(t.Context(), secret))
		w.eventually("the update is read", func() bool { return entry.federation.directory.Table(entry.namespace) != before })
	}
	renewed, err := w.ca.Issue(certs.Request{Name: "client", Role: certs.Region, Hosts: []string{"127.0.0.1"}, Lifetime: time.Hour})
	require.NoError(t, err)
	isRenewed := func() bool {
		return time.Until(entry.statusOf("us").GetCertificateExpiry().AsTime()).Abs() < 2*time.Hour
	}
	require.False(t, isRenewed())
	update(renewed.Files())
	w.eventually("the new certificate is in use", isRenewed)
	update(map[string][]byte{certs.CertFile: []byte("half written")})
	assert.True(t, isRenewed())
	entry.mustAllocate(key("match"))
}
