package cli_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// Agones's allocator takes a policy with endpoints for a remote one, and calls that only with a Secret.
func TestPoliciesSuitAgones(t *testing.T) {
	t.Parallel()
	eu := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{}) // its Deployment would be found from every test
	us := sandboxtest.Cluster(t)
	namespace := sandboxtest.Namespace(t, us)
	require.NoError(t, eu.CreateNamespace(t.Context(), namespace))
	sh := offline(t).with("KUBECONFIG=" + contexts(t, &sandbox.Region{Cluster: eu}, &sandbox.Region{Cluster: us}))
	sh.ok("trust init")
	sh.ok("trust region eu=127.0.0.1:1 us=127.0.0.1:2")
	sh.exits(1, "trust policies --agones asia").says(`no region "asia"`)
	sh.exits(1, "trust policies --agones eu,us").says("name one")
	sh.ok("trust policies --agones EU").says("secretName: billet-region", "127.0.0.1:2").omits("127.0.0.1:1")

	apply := "trust policies --apply -n " + namespace
	sh.ok(apply).omits("Secret")
	allocator := deployment("default", "allocator")
	allocator.Name = "agones-allocator"
	create(t, eu, allocator)
	sh.ok(apply).says("region eu: policy for eu configured", "region eu: policy for us configured").omits("region us: Secret")
	require.Empty(t, get[policy](t, eu, namespace, "eu").Spec.ConnectionInfo.AllocationEndpoints)
	require.Empty(t, get[policy](t, us, namespace, "eu").Spec.ConnectionInfo.SecretName)
	remote := get[policy](t, eu, namespace, "us").Spec.ConnectionInfo
	require.Equal(t, []string{"127.0.0.1:2"}, remote.AllocationEndpoints)
	requireCurrent := func() {
		for _, name := range []string{"tls.crt", "tls.key", "ca.crt"} {
			require.Equal(t, sh.read("billet-trust/regions/eu/"+name), string(get[corev1.Secret](t, eu, namespace, remote.SecretName).Data[name]))
		}
	}
	requireCurrent()
	sh.ok(apply).omits("configured").omits("created")

	t.Log("The Secret follows a renewal, even once Agones has gone")
	require.NoError(t, eu.Client.Delete(t.Context(), allocator))
	sh.ok("trust renew")
	sh.ok(apply)
	requireCurrent()
}
