package main

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

// run is a billet-sandbox started away from the checkout, with a temporary folder of its own.
type run struct {
	*proc.Process
	tmp    string
	output *bufio.Scanner
}

func start(t *testing.T, args ...string) run {
	sandboxtest.Programs(t)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	t.Cleanup(func() { reader.Close() })
	r := run{tmp: t.TempDir(), output: bufio.NewScanner(reader)}
	cmd := exec.Command(sandboxtest.Build(t, "cmd/billet-sandbox"), args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", append(os.Environ(), "TMPDIR="+r.tmp), writer, writer
	r.Process, err = proc.Launch(cmd)
	require.NoError(t, err)
	t.Cleanup(r.Kill)
	return r
}

func (r run) readUntil(t *testing.T, want string) (output string) {
	for !strings.Contains(output, want) {
		require.True(t, r.output.Scan(), "the output ended before %q:\n%s", want, output)
		output += r.output.Text() + "\n"
	}
	return output
}

// children lists the live processes that log into the run's folder, whoever their parent now is.
func (r run) children() (commands []string) {
	outputs, _ := filepath.Glob("/proc/[0-9]*/fd/1")
	for _, output := range outputs {
		if log, _ := os.Readlink(output); strings.HasPrefix(log, r.tmp+"/") {
			commands = append(commands, filepath.Base(log))
		}
	}
	return commands
}

func (r run) files(t *testing.T) []os.DirEntry {
	entries, err := os.ReadDir(r.tmp)
	require.NoError(t, err)
	return entries
}

// Each of three regions has an API server, a controller, an allocator, and three games with their sidecars.
const processes = 3 * (3 + 3*2)

func TestOnceTellsTheStory(t *testing.T) {
	r := start(t, "--once")
	t.Log(r.readUntil(t, "Every step went as told"))
	require.Zero(t, r.ExitCode())
	require.Empty(t, r.children())
	require.Empty(t, r.files(t))
}

func TestPrintedCommandWorksAndCtrlCLeavesNothing(t *testing.T) {
	r := start(t, "--skip-story")
	output := r.readUntil(t, "Press Ctrl-C")
	require.Len(t, r.children(), processes)

	for program, want := range map[string]string{"curl": `"gameServerName"`, "kubectl": "fleet.agones.dev/game"} {
		t.Run(program, func(t *testing.T) {
			if _, err := exec.LookPath(program); err != nil {
				t.Skipf("NOT CHECKED: %v", err)
			}
			cmd := exec.Command("sh", "-c", regexp.MustCompile(`(?m)^  `+program+` (.*\\\n)*.*`).FindString(output))
			cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
			answer, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", answer)
			require.Contains(t, string(answer), want)
		})
	}

	console, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(output))
	require.NoError(t, err)
	require.NoError(t, console.Body.Close())
	require.Contains(t, console.Header.Get("Content-Type"), "text/html")

	require.NoError(t, syscall.Kill(-r.PID(), syscall.SIGINT)) // a terminal signals the whole group
	require.Zero(t, r.ExitCode())
	require.Empty(t, r.children())
	require.Empty(t, r.files(t))
}

func TestSIGKILLLeavesNoProcess(t *testing.T) {
	r := start(t, "--skip-story")
	r.readUntil(t, "Press Ctrl-C")
	require.Len(t, r.children(), processes)
	require.NoError(t, syscall.Kill(r.PID(), syscall.SIGKILL))
	sandboxtest.Eventually(t, "the children to die", func() error {
		if left := r.children(); len(left) > 0 {
			return fmt.Errorf("still running: %v", left)
		}
		return nil
	})

	// The next sandbox begins by removing what this one left.
	<-r.Done()
	require.NotEmpty(t, r.files(t))
	t.Setenv("TMPDIR", r.tmp)
	next, err := scratch.New()
	require.NoError(t, err)
	next.Remove()
	require.Empty(t, r.files(t))
}
