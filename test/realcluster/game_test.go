//go:build realcluster

package realcluster

import (
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// server is an allocation's reply, over REST or in a GameServerAllocation's status.
type server struct {
	GameServerName, Address, Source string
	Ports                           []struct{ Port int }
}

func parseServer(t testing.TB, reply string) (s server) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(reply), &s), reply)
	require.Len(t, s.Ports, 1, reply)
	return s
}

func (s server) address() string { return net.JoinHostPort(s.Address, strconv.Itoa(s.Ports[0].Port)) }

// say sends the game a packet, and expects its answer.
func (s server) say(t testing.TB, text string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		answer, err := exchange(s.address(), text)
		assert.NoError(c, err)
		assert.Equal(c, "ACK: "+text+"\n", answer)
	})
}

func exchange(address, text string) (string, error) {
	socket, err := net.Dial("udp", address)
	if err != nil {
		return "", err
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err := socket.Write([]byte(text)); err != nil {
		return "", err
	}
	answer := make([]byte, 1024)
	size, err := socket.Read(answer)
	return string(answer[:size]), err
}

// fleet is a Fleet of the example game.
type fleet struct {
	region          region
	namespace, name string
	replicas        int
	// nodeName places its Pods without the scheduler.
	nodeName region
}

// create makes the Fleet for one test, and does not wait.
func (f fleet) create(t testing.TB) {
	t.Helper()
	t.Cleanup(func() { _, _ = f.region.try("kubectl delete fleet %s -n %s --wait=false", f.name, f.namespace) })
	f.region.run(t, `kubectl create -n %s -f - <<'EOF'
apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: %s}
spec:
  replicas: %d
  template:
    spec:
      ports: [{name: game, containerPort: 7654}]
      health: {periodSeconds: 10}
      template:
        spec:
          nodeName: %q
          containers: [{name: game, image: "localhost/billet-udp-game:0.1.0"}]
EOF`, f.namespace, f.name, f.replicas, f.nodeName)
}

func (f fleet) awaitReady(t testing.TB, ready int) {
	t.Helper()
	f.region.await(t, strconv.Itoa(ready), "kubectl get fleet %s -n %s -o jsonpath={.status.readyReplicas}", f.name, f.namespace)
}

func startFleet(t testing.TB, r region, name string, replicas int) fleet {
	t.Helper()
	f := fleet{region: r, namespace: "default", name: name, replicas: replicas}
	f.create(t)
	f.awaitReady(t, replicas)
	return f
}

// post calls an allocator over REST, with the identity in a folder.
func (r region) post(identity, path, body string) (string, error) {
	return r.try(`curl -sS -m 20 --fail-with-body --cert %[1]s/tls.crt --key %[1]s/tls.key `+
		`--cacert %[2]s/ca.crt https://%[3]s%[4]s -d '%[5]s'`,
		identity, lobby, r.endpoint(), path, body)
}

const lobby = "billet-trust/matchmakers/lobby"

// allocate asks the entry region for one of the Fleet's servers.
func (f fleet) allocate(t testing.TB, entry region) server {
	t.Helper()
	reply, err := entry.post(lobby, "/gameserverallocation", fmt.Sprintf(
		`{"namespace": %q, "multiClusterSetting": {"enabled": %t}, "gameServerSelectors": [{"matchLabels": {"agones.dev/fleet": %q}}]}`,
		f.namespace, entry != f.region, f.name))
	require.NoError(t, err, reply)
	return parseServer(t, reply)
}
