//go:build nodesdk

// Package nodesdk_test has Agones's own Node.js SDK drive the real sidecar. Run it with `make test-node`.
package nodesdk_test

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/sidecar/rig"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

func TestAGameServersLife(t *testing.T) {
	r := rig.New(t, func(server *agonesv1.GameServer) {
		server.Spec.Health = agonesv1.Health{PeriodSeconds: 2, FailureThreshold: 2}
	})
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	sidecar := rig.Start(t, r.Env(), "--health-port="+portOf(t, free.Addr().String()))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	game := exec.CommandContext(ctx, "node", "game.js")
	game.Env, game.Stderr = append(os.Environ(), "AGONES_SDK_GRPC_PORT="+portOf(t, sidecar.GRPC)), t.Output()
	output, err := game.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, game.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	if line != "ready\n" {
		t.Fatalf("the game said %q and ended with %v", line, game.Wait())
	}

	// The kubelet's first probe starts the health checks.
	response, err := http.Get("http://" + free.Addr().String() + "/gshealthz")
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	r.Update(func(server *agonesv1.GameServer) {
		require.Equal(t, agonesv1.StateReady, server.Status.State)
		rig.Claim(server)
		server.Labels["mode"] = "duel"
	})
	require.NoError(t, game.Wait())

	server := r.Get()
	assert.Equal(t, agonesv1.StateShutdown, server.Status.State)
	assert.Equal(t, "dust", server.Labels["agones.dev/sdk-map"])
	assert.Equal(t, "good luck", server.Annotations["agones.dev/sdk-motd"])
	assert.Equal(t, agonesv1.Counter{Count: 15, Capacity: 20}, server.Status.Counters["rooms"])
	assert.Equal(t, agonesv1.List{Capacity: 5, Values: []string{"bo", "cy"}}, server.Status.Lists["players"])
	assert.Equal(t, &agonesv1.PlayersStatus{Count: 1, Capacity: 2, IDs: []string{"bo"}}, server.Status.Players)
}

func portOf(t *testing.T, addr string) string {
	_, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	return port
}
