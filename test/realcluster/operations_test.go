//go:build realcluster

package realcluster

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHelmTest(t *testing.T) {
	federate(t)
	require.Contains(t, eu.follow(t, "test"), "0 problems, 0 warnings, 0 skipped")
	require.Empty(t, eu.run(t, "kubectl get clusterrolebinding billet-test --ignore-not-found"))
}

func TestUpgradeUnderLoad(t *testing.T) {
	federate(t)
	load := startLoad(t, "upgrade")
	const images = `kubectl get pods -n billet-system -l app.kubernetes.io/component ` +
		`-o jsonpath='{range .items[*]}{.spec.containers[0].image}{"\n"}{end}' | sort -u`
	for _, r := range []region{eu, us} {
		require.Equal(t, "localhost/billet:0.1.0", r.run(t, "%s", images))
		r.tagNextVersion(t)
		shell := r.shell()
		shell.Examples = strings.NewReplacer("--kube-context eu", "--kube-context "+string(r))
		shell.Follow(t, "install.md", "upgrade")
	}
	for _, r := range []region{eu, us} {
		r.awaitSettled(t)
		require.Equal(t, "localhost/billet:0.2.0", r.run(t, "%s", images))
	}
	load.stop()

	later := startFleet(t, us, "after-upgrade", 1).allocate(t, eu)
	require.Equal(t, "localhost/billet-sidecar:0.2.0",
		us.run(t, "kubectl get pod %s -o jsonpath={.spec.initContainers[0].image}", later.GameServerName))
}

func TestRotationUnderLoad(t *testing.T) {
	federate(t)
	load := startLoad(t, "rotation")
	const pods = "kubectl get pods -n billet-system -l app.kubernetes.io/component=allocator -o jsonpath='{..uid} {..restartCount}'"
	before := us.run(t, pods)
	eu.run(t, "rm -rf former; cp -R %s former", lobby)

	// awaitServed waits until connections show the certificate on disk, whichever replica they reach.
	awaitServed := func() {
		for _, r := range []region{eu, us} {
			r.await(t, r.run(t, "openssl x509 -noout -serial -in billet-trust/regions/%s/tls.crt", r),
				"for i in {1..8}; do openssl s_client -connect %s -cert %[2]s/tls.crt -key %[2]s/tls.key </dev/null 2>/dev/null | openssl "+
					"x509 -noout -serial; done | sort -u", r.endpoint(), lobby)
		}
		load.flow()
	}
	eu.follow(t, "renew")
	awaitServed()
	for _, step := range []string{"begin", "switch", "finish"} {
		eu.run(t, "billet trust rotate %s --install", step)
		awaitServed()
	}
	output, err := eu.post("former", "/gameserverallocation", "{}")
	require.Error(t, err)
	require.Regexp(t, "alert|reset", output, "the former CA's callers are refused by TLS")

	us.run(t, `kubectl patch secret allocator-tls -n billet-system -p '{"stringData": {"tls.crt": "broken"}}'`)
	t.Cleanup(func() { us.run(t, "billet trust install") })
	us.await(t, ".*last good.*", "kubectl logs -n billet-system -l app.kubernetes.io/component=allocator")
	load.stop()
	require.Equal(t, before, us.run(t, pods))
}

func TestGameServerAllocation(t *testing.T) {
	federate(t)
	// The aggregated API alone needs the path that the other tests run without.
	eu.run(t, "cluster.sh exec eu nft add table ip fence '{ flags dormant; }'")
	t.Cleanup(func() { eu.run(t, "cluster.sh exec eu nft add table ip fence") })
	require.Equal(t, "ok", eu.run(t, throughAPIServer, "30s"))

	eu.follow(t, "aggregated")
	t.Cleanup(func() {
		eu.run(t, "helm upgrade billet charts/billet -n billet-system --reset-then-reuse-values --wait --set aggregatedAPI.enabled=false")
		eu.awaitSettled(t)
	})
	eu.run(t, "kubectl wait apiservice/v1.allocation.agones.dev --for condition=Available --timeout 2m")
	startFleet(t, us, "by-kubectl", 1)
	eu.await(t, ".*gameserverallocations.*", "kubectl api-resources --api-group allocation.agones.dev")

	const create = `kubectl create %s -o jsonpath={.status} -f - <<'EOF'
apiVersion: allocation.agones.dev/v1
kind: GameServerAllocation
spec:
  multiClusterSetting: {enabled: true}
  selectors: [{matchLabels: {agones.dev/fleet: by-kubectl}}]
EOF`
	output, err := eu.try(create, "--as nobody")
	require.Error(t, err)
	require.Contains(t, output, "Forbidden")
	parseServer(t, eu.run(t, create, "")).say(t, "hello")
	require.Contains(t, eu.run(t, create, ""), `"state":"UnAllocated"`)
}
