package sidecar_test

import (
	"net/http"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/sdk"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/sidecar/rig"
)

func startProcess(t testing.TB, env ...string) (*game, *rig.Process) {
	r := rig.New(t)
	process := rig.Start(t, append(r.Env(), env...))
	return connect(t, r, process.GRPC), process
}

// playMatch uses every kind of call once, and REST as well as gRPC.
func playMatch(g *game, process *rig.Process, number int) {
	g.ready()
	g.seesState(agonesv1.StateReady)
	g.Update(rig.Claim)
	g.seesState(agonesv1.StateAllocated)
	pings, err := g.sdk.Health(g.t.Context())
	require.NoError(g.t, err)
	for range 10 {
		require.NoError(g.t, pings.Send(&sdk.Empty{}))
		g.addRooms(1)
		g.addRooms(-1)
	}
	g.ok(pings.CloseAndRecv())
	g.label("match", strconv.Itoa(number))
	response, err := http.Get("http://" + process.HTTP + "/gameserver")
	require.NoError(g.t, err)
	require.NoError(g.t, response.Body.Close())
}

func TestProcess(t *testing.T) {
	t.Parallel()

	t.Run("stores what is pending before it exits", func(t *testing.T) {
		t.Parallel()
		g, process := startProcess(t, "REQUESTS_RATE_LIMIT=1h")
		for burst := range 10 {
			g.label("score", strconv.Itoa(burst))
			g.sees(func(s *sdk.GameServer) bool {
				return s.ObjectMeta.Labels["agones.dev/sdk-score"] == strconv.Itoa(burst)
			})
		}
		g.label("score", "final")
		require.Equal(t, "9", g.Get().Labels["agones.dev/sdk-score"])
		require.NoError(t, process.Process.Signal(syscall.SIGTERM))
		require.NoError(t, process.Wait())
		assert.Equal(t, "final", g.Get().Labels["agones.dev/sdk-score"])
	})

	t.Run("outlives the game when it is an ordinary container", func(t *testing.T) {
		t.Parallel()
		g, process := startProcess(t, "FEATURE_GATES=Example=true&SidecarContainers=false")
		g.ready()
		require.NoError(t, process.Process.Signal(syscall.SIGTERM))
		process.AwaitLog("until the game calls Shutdown")
		g.settled()
		g.shutdown()
		require.NoError(t, process.Wait())
		assert.Equal(t, agonesv1.StateShutdown, g.Get().Status.State)
	})

	t.Run("stays within 25 MiB", func(t *testing.T) {
		t.Parallel()
		g, process := startProcess(t)
		for match := range 20 {
			playMatch(g, process, match)
		}
		assert.LessOrEqual(t, process.MiB("VmHWM"), 25.0)
	})

	t.Run("checks an SDK's calls", func(t *testing.T) {
		t.Parallel()
		for expected, code := range map[string]int{"Ready, setlabel": 0, "ready": 1, "ready,setlabel,watch": 1} {
			process := rig.Start(t, nil, "--test", expected)
			g := connect(t, nil, process.GRPC)
			g.ready()
			g.label("a", "b")
			require.NoError(t, process.Process.Signal(syscall.SIGTERM))
			_ = process.Wait()
			assert.Equal(t, code, process.ProcessState.ExitCode(), expected)
		}
	})

	t.Run("ends at its timeout", func(t *testing.T) {
		t.Parallel()
		require.NoError(t, rig.Start(t, []string{"LOCAL=true", "TIMEOUT=1"}).Wait())
	})

	t.Run("names a bad setting", func(t *testing.T) {
		t.Parallel()
		for variable, want := range map[string]string{
			"GRPC_PORT=70000":        "GRPC_PORT",
			"FILE=server.yaml":       "add --local",
			"LOG_LEVEL=info":         "--gameserver-name",
			"REQUEST_RATE_LIMIT=0s":  "above zero",
			"REQUESTS_RATE_LIMIT=50": "REQUESTS_RATE_LIMIT",
		} {
			command := exec.CommandContext(t.Context(), sandboxtest.Build(t, "cmd/billet-sidecar"))
			command.Env = []string{variable}
			output, err := command.CombinedOutput()
			assert.Error(t, err, variable)
			assert.Contains(t, string(output), want)
		}
	})
}
