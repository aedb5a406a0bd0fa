//go:build realcluster

package realcluster

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// The steps are the life of a third region, in order. What would disturb the other two is done here.
func TestThirdRegion(t *testing.T) {
	federate(t)
	addNode(t, asia, "", 30)
	t.Cleanup(func() {
		eu.run(t, "rm -rf billet-trust/regions/asia*; for r in eu us; do kubectl delete gsap asia --context $r --ignore-not-found; done")
	})
	step := func(name string, do func(t *testing.T)) {
		if !t.Run(name, do) {
			asia.describe(t)
			t.FailNow()
		}
	}
	reconfigure := func(t *testing.T, flags string) {
		asia.run(t, "helm upgrade billet charts/billet -n billet-system --reset-then-reuse-values --wait %s", flags)
		asia.awaitSettled(t)
	}

	step("comes up with no identity, and says so", func(t *testing.T) {
		asia.follow(t, "region")
		asia.balance(t)
		require.Contains(t, asia.run(t, "kubectl logs -n billet-system deployment/billet-allocator"), "billet trust region")
		output, err := asia.try("helm test billet -n billet-system --logs")
		require.Error(t, err)
		require.Contains(t, output, "the allocator has no identity")
	})

	step("joins the federation", func(t *testing.T) {
		asia.follow(t, "join")
		eu.awaitPeers(t, asia, eu, us)
		asia.awaitPeers(t, asia, eu, us)
		startFleet(t, asia, "far", 1).allocate(t, eu).say(t, "hello")
	})

	step("runs two replicas on the host's network, with mounted certificates and access rules", func(t *testing.T) {
		const second region = "second"
		addNode(t, second, asia, 30)
		asia.run(t, "kubectl taint node %s extra-; kubectl create namespace doomed; kubectl create namespace left", second)
		reconfigure(t, `--set pod.hostNetwork=true --set allocator.replicas=2 --set allocator.shutdownSeconds=3 --set tls.mount=true \
			--set 'gameNamespaces={default,doomed,left}' \
			--set-json 'allocator.accessRules=[{"identities": ["lobby"], "namespaces": ["*"], "verbs": ["allocate"]},
				{"identities": ["*"], "role": "region", "namespaces": ["*"], "verbs": ["*"]}]'`)
		for _, node := range []region{asia, second} {
			asia.await(t, `billet_replicas\S* 2`, "curl -sS -m 10 http://%s:8445/metrics | grep ^billet_replicas", node.ip())
			require.Equal(t, "ok", asia.run(t, "curl -sS -m 10 http://%s:8448/ready", node.ip()))
			require.Equal(t, "ok", asia.run(t, "curl -sS -m 10 http://%s:8449/", node.ip()))
		}
		eu.awaitPeers(t, asia, eu, us)
		games := startFleet(t, asia, "hosted", 1)
		asia.run(t, "billet trust matchmaker stranger")
		output, err := asia.post("billet-trust/matchmakers/stranger", "/gameserverallocation", `{"namespace": "default"}`)
		require.Error(t, err)
		require.Contains(t, output, "no access rule")
		games.allocate(t, eu).say(t, "hello")

		// Every node has its ports taken, which is where a rollout can wait for ever.
		reconfigure(t, "--set logLevel=warn")

		asia.run(t, "kubectl delete fleet hosted --cascade=foreground --timeout 2m; kubectl cordon %s", second)
		reconfigure(t, "--set pod.hostNetwork=false")
	})

	step("lets a namespace with a match in it be deleted", func(t *testing.T) {
		games := fleet{region: asia, namespace: "doomed", name: "doomed", replicas: 2}
		games.create(t)
		games.awaitReady(t, 2)
		games.allocate(t, asia).say(t, "hello")
		asia.run(t, "kubectl delete namespace doomed --timeout 2m")

		// It is still in the values, and must not keep new replicas from working.
		asia.run(t, "kubectl rollout restart -n billet-system deployment/billet-allocator deployment/billet-controller")
		asia.awaitSettled(t)
	})

	left := fleet{region: asia, namespace: "left", name: "left", replicas: 1}
	var match server
	left.create(t)
	step("serves as an entry point", func(t *testing.T) {
		left.awaitReady(t, 1)
		match = left.allocate(t, asia)
		reconfigure(t, "--set mode=entry-point --set 'gameNamespaces={default}'")
		asia.awaitPeers(t, asia, eu, us)
		startFleet(t, us, "through-asia", 1).allocate(t, asia).say(t, "hello")
	})

	step("uninstalls, ending no match and holding no namespace", func(t *testing.T) {
		asia.follow(t, "uninstall")
		match.say(t, "still here")
		asia.run(t, "kubectl delete namespace left --timeout 2m")
		asia.follow(t, "purge")
	})
}
