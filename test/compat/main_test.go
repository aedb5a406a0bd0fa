//go:build compat

// Package compat holds today's code to the release that hack/released names. Run `make test-compat`.
// What the release offers is read from its own source and binaries, so there is no list to keep.
package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

// checkout is the root of today's source.
const checkout = "../.."

var unpackRelease = sync.OnceValues(func() (string, error) {
	unpack := exec.Command(filepath.Join(checkout, "hack/released"))
	unpack.Stderr = os.Stderr
	dir, err := unpack.Output()
	return strings.TrimSpace(string(dir)), err
})

// released returns the path of something in the released source.
func released(t *testing.T, name string) string {
	t.Helper()
	dir, err := unpackRelease()
	require.NoError(t, err, "hack/released has printed why")
	return filepath.Join(dir, name)
}

// today returns the path of something in the checkout.
func today(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join(checkout, name))
	require.NoError(t, err)
	return path
}

var buildRelease = sync.OnceValues(func() ([]byte, error) {
	dir, err := unpackRelease()
	if err != nil {
		return nil, err
	}
	return exec.Command("go", "-C", dir, "build", "-buildvcs=false", "-o", "bin/",
		"./cmd/billet", "./cmd/billet-sidecar", "./examples/udp-game").CombinedOutput()
})

func releasedPrograms(t *testing.T) sandbox.Programs {
	t.Helper()
	output, err := buildRelease()
	require.NoError(t, err, "building the release:\n%s", output)
	return sandbox.Programs{
		Billet: released(t, "bin/billet"), Sidecar: released(t, "bin/billet-sidecar"), Game: released(t, "bin/udp-game"),
	}
}

// run returns a command's standard output, and fails the test unless it succeeds.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Stderr = dir, &complaints
	output, err := command.Output()
	require.NoError(t, err, "%s\n%s%s", command, output, &complaints)
	return strings.TrimSpace(string(output))
}

// tool returns the path of one of hack/tool's.
func tool(t *testing.T, name string) string {
	t.Helper()
	return run(t, "", today(t, "hack/tool"), name)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestAShallowCloneIsToldTheCure(t *testing.T) {
	t.Parallel()
	clone := t.TempDir()
	run(t, clone, "git", "init", "--quiet")
	write(t, filepath.Join(clone, "hack/released"), read(t, today(t, "hack/released")))
	unpack := exec.Command("bash", filepath.Join(clone, "hack/released"))
	unpack.Env = append(os.Environ(), "XDG_CACHE_HOME="+t.TempDir())
	output, err := unpack.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "git fetch --unshallow")
}
