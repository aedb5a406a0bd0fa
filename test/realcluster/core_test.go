//go:build realcluster

package realcluster

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCore(t *testing.T) {
	federate(t)

	t.Run("eu gives a server in us, and the game answers", func(t *testing.T) {
		match := parseServer(t, eu.follow(t, "allocate"))
		require.Equal(t, us.endpoint(), match.Source)
		require.Equal(t, us.ip(), match.Address)
		require.Equal(t, "Allocated", us.run(t, "kubectl get gameserver %s -o jsonpath={.status.state}", match.GameServerName))
		match.say(t, "hello")

		match.say(t, "EXIT")
		us.run(t, "kubectl wait gameserver/%s --for delete --timeout 2m", match.GameServerName)
		fleet{region: us, namespace: "default", name: "udp-game"}.awaitReady(t, 2)
	})

	t.Run("the API server could not reach a Pod meanwhile", func(t *testing.T) {
		for _, r := range []region{eu, us} {
			output, err := r.try(throughAPIServer, "2s")
			require.Error(t, err, output)
			require.Regexp(t, `(?i)deadline exceeded|timeout|timed out`, output)
		}
	})

	t.Run("replicas have found each other", func(t *testing.T) {
		us.await(t, `(billet_replicas\S* 3\n?){3}`, `for ip in $(kubectl get pods -n billet-system `+
			`-l app.kubernetes.io/component=allocator -o jsonpath={.items[*].status.podIP}); do
			cluster.sh exec us curl -sS -m 10 http://$ip:8445/metrics | grep ^billet_replicas; done`)
	})

	t.Run("ping answers", func(t *testing.T) {
		us.await(t, "ok", "curl -sS -m 10 http://%s/", us.ip())
		eventually(t, func(c *assert.CollectT) {
			echo, err := exchange(net.JoinHostPort(us.ip(), "50000"), "ping")
			assert.NoError(c, err)
			assert.Equal(c, "ping", echo)
		})
	})

	t.Run("the chart's roles are enough", func(t *testing.T) {
		for _, r := range []region{eu, us} {
			r.awaitSettled(t)
			require.NotContains(t, r.run(t, "kubectl logs -n billet-system -l app.kubernetes.io/component --tail -1"), "forbidden")
		}
	})
}

// throughAPIServer has the API server itself call a Pod.
const throughAPIServer = "kubectl get --raw /api/v1/namespaces/billet-system/services/billet-ping-http:http/proxy/ --request-timeout %s"
