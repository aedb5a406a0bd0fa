package rig

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

// Process is a running billet-sidecar.
type Process struct {
	*exec.Cmd
	GRPC, HTTP string

	t       testing.TB
	logPath string
}

// Env returns the variables that tie a sidecar to the rig's GameServer.
func (r *Rig) Env() []string {
	path := filepath.Join(r.t.TempDir(), "kubeconfig")
	require.NoError(r.t, kubeconfig.Write(path, r.Config, "default"))
	return []string{"KUBECONFIG=" + path, "GAMESERVER_NAME=" + Name, "POD_NAMESPACE=" + r.Namespace}
}

// Start runs the sidecar on free ports, with only these variables, and waits until it serves.
func Start(t testing.TB, env []string, args ...string) *Process {
	p := &Process{Cmd: exec.Command(sandboxtest.Build(t, "cmd/billet-sidecar"), args...), t: t, logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(p.logPath)
	require.NoError(t, err)
	defer log.Close()
	p.Env, p.Stderr = append([]string{"ADDRESS=127.0.0.1", "GRPC_PORT=0", "HTTP_PORT=0", "HEALTH_PORT=0"}, env...), log
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		// Both fail if the test has already seen the process end.
		_ = p.Process.Kill()
		_ = p.Wait()
	})
	var serving struct{ GRPC, HTTP string }
	require.NoError(t, json.Unmarshal([]byte(p.AwaitLog("serving the SDK")), &serving))
	p.GRPC, p.HTTP = serving.GRPC, serving.HTTP
	return p
}

// AwaitLog returns the first line of the log that holds the text.
func (p *Process) AwaitLog(text string) (found string) {
	p.t.Helper()
	sandboxtest.Eventually(p.t, "the sidecar to say "+text, func() error {
		log, err := os.ReadFile(p.logPath)
		if err != nil {
			return err
		}
		for found = range strings.Lines(string(log)) {
			if strings.Contains(found, text) && strings.HasSuffix(found, "\n") {
				return nil
			}
		}
		return fmt.Errorf("it said %q", log)
	})
	return found
}

// MiB reads a memory figure, such as VmRSS, from Linux's account of the process.
func (p *Process) MiB(field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	if os.IsNotExist(err) {
		p.t.Skip("SKIPPED: measuring memory needs Linux's /proc")
	}
	require.NoError(p.t, err)
	_, rest, found := strings.Cut(string(status), field+":")
	require.True(p.t, found, field)
	kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	require.NoError(p.t, err)
	return kib / 1024
}
