package main

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/demo"
	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

// run is a demo with a temporary folder of its own.
type run struct {
	*proc.Process
	tmp    string
	output *bufio.Scanner
}

// start runs make's recipe itself, so that signals and the exit status are the demo's own.
func (c checkout) start(t *testing.T, command string) run {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	t.Cleanup(func() { reader.Close() })
	r := run{tmp: filepath.Join(t.TempDir(), "Ann's $files"), output: bufio.NewScanner(reader)}
	require.NoError(t, os.Mkdir(r.tmp, 0o700))
	cmd := exec.Command("sh", "-c", "exec "+c.recipe(t, command))
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = string(c), append(os.Environ(), "TMPDIR="+r.tmp), writer, writer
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

// children gives the logs, by process id, of the live processes that log into the run's folder, whoever their parent now is.
func (r run) children() map[int]string {
	logs := map[int]string{}
	outputs, _ := filepath.Glob("/proc/[0-9]*/fd/1")
	for _, output := range outputs {
		if log, _ := os.Readlink(output); strings.HasPrefix(log, r.tmp+"/") {
			pid, _ := strconv.Atoi(strings.Split(output, "/")[2]) // digits
			logs[pid] = filepath.Base(log)
		}
	}
	return logs
}

func (r run) files(t *testing.T) []os.DirEntry {
	entries, err := os.ReadDir(r.tmp)
	require.NoError(t, err)
	return entries
}

// Each of three regions has an API server, a controller, an allocator, and three games with their sidecars.
const processes = 3 * (3 + 3*2)

const sourceLine = "source bin/demo.env"

// printed finds the commands that the demo suggests, and that begin with a pattern.
func printed(output, start string) (commands []string) {
	for _, found := range regexp.MustCompile(`(?m)^  (`+start+`(.*\\\n)*.*)`).FindAllStringSubmatch(output, -1) {
		commands = append(commands, found[1])
	}
	return commands
}

// TestDemo shares one demo among its parts, which run in order.
func TestDemo(t *testing.T) {
	c := newCheckout(t)
	r := c.start(t, "make demo")
	t.Log(r.readUntil(t, "Every step went as told"))
	invitation := r.readUntil(t, "Press Ctrl-C")
	require.Equal(t, []string{sourceLine}, printed(invitation, "source "))
	shell := c.terminal(t)
	shell.must(t, sourceLine)

	t.Run("doctor finds nothing, and skips nothing", func(t *testing.T) {
		for _, region := range demo.Regions {
			sandboxtest.Eventually(t, "a clean report", func() error {
				output, _ := shell.run(t, "billet doctor --context "+region.Name)
				return names{}.match([]string{
					"...", "ok Identity: " + region.Name + ", ...", "...", "Context " + region.Name + ": 0 problems, 0 warnings, 0 skipped.",
				}, output)
			})
		}
	})
	t.Run("README", func(t *testing.T) { c.terminal(t).follow(t, "README.md") })
	t.Run("tutorial", func(t *testing.T) { c.terminal(t).follow(t, "docs/tutorial.md") })
	t.Run("printed commands", func(t *testing.T) { tryInvitation(t, shell, invitation) })
	t.Run("mistakes", func(t *testing.T) { makeMistakes(t, shell) })
	t.Run("a second demo, which is killed", func(t *testing.T) { killSecondDemo(t, shell) })

	require.NoError(t, syscall.Kill(-r.PID(), syscall.SIGINT)) // a terminal signals the whole group
	require.Zero(t, r.ExitCode())
	require.Empty(t, r.children())
	require.Empty(t, r.files(t))
	output, exit := c.terminal(t).run(t, sourceLine)
	require.NotZero(t, exit)
	require.Contains(t, output, "The demo has stopped")
}

func tryInvitation(t *testing.T, shell *terminal, invitation string) {
	commands := printed(invitation, "billet")
	require.NotEmpty(t, commands)
	for _, command := range commands {
		if !looks.MatchString(command) {
			shell.must(t, command)
			continue
		}
		sandboxtest.Eventually(t, command, func() error {
			if output, exit := shell.run(t, command); exit != 0 {
				return errors.New(output)
			}
			return nil
		})
	}
	for program, want := range map[string]string{"curl": `"gameServerName"`, "kubectl": "fleet.agones.dev/game"} {
		t.Run(program, func(t *testing.T) {
			if _, exit := shell.run(t, "command -v "+program); exit != 0 {
				t.Skipf("NOT CHECKED: there is no %s", program)
			}
			require.Contains(t, shell.must(t, strings.Join(printed(invitation, program), "\n")), want)
		})
	}
	console, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(invitation))
	require.NoError(t, err)
	require.NoError(t, console.Body.Close())
	require.Contains(t, console.Header.Get("Content-Type"), "text/html")
}

func makeMistakes(t *testing.T, shell *terminal) {
	for command, want := range map[string]string{
		"BILLET_DEMO= billet-sandbox apply examples/tutorial/game.yaml":     "knows of no demo",
		"BILLET_DEMO=gone billet-sandbox apply examples/tutorial/game.yaml": "demo has stopped",
		"billet-sandbox apply missing.yaml":                                 "missing.yaml",
		"echo '# nothing' | billet-sandbox apply -":                         "holds no object",
		"billet-sandbox say unused hello":                                   "holds no server",
		"billet-sandbox say unused " + strings.Repeat("a", 1025):            "at most 1024",
		"BILLET_ENDPOINT= billet-sandbox say unused hello":                  "not one of the demo's",
	} {
		output, exit := shell.run(t, command)
		require.Equal(t, 1, exit, command)
		require.Contains(t, output, want, command)
	}
}

func killSecondDemo(t *testing.T, first *terminal) {
	const endpoint = `echo "$BILLET_ENDPOINT"`
	before := first.must(t, endpoint)
	r := first.checkout.start(t, "make demo ARGS=--skip-story")
	invitation := r.readUntil(t, "Press Ctrl-C")
	require.Contains(t, invitation, "another demo is using it")
	second := first.checkout.terminal(t)
	second.must(t, strings.Join(printed(invitation, "source "), "\n"))
	require.Equal(t, before, first.must(t, endpoint))
	require.NotEqual(t, before, second.must(t, endpoint))
	require.Contains(t, second.must(t, "billet allocated"), "Of 3 servers")

	require.Len(t, r.children(), processes)

	// The Deployments that doctor reads follow the real processes.
	for pid, log := range r.children() {
		if log == "controller.log" {
			require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	sandboxtest.Eventually(t, "doctor to miss the controller", func() error {
		if output, exit := second.run(t, "billet doctor"); exit != 3 || !strings.Contains(output, "billet-controller has 0 of 1") {
			return errors.New(output)
		}
		return nil
	})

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

func TestOnceExitsAndLeavesNothing(t *testing.T) {
	c := newCheckout(t)
	r := c.start(t, "make demo ARGS='--once --skip-story'") // TestDemo hears the story
	r.readUntil(t, "The regions are up")
	require.Zero(t, r.ExitCode())
	require.Empty(t, r.children())
	require.Empty(t, r.files(t))
	require.NoFileExists(t, filepath.Join(string(c), "bin", "demo.env"))

	t.Setenv("KUBEBUILDER_ASSETS", t.TempDir())
	r = c.start(t, "make demo ARGS=--once")
	r.readUntil(t, "KUBEBUILDER_ASSETS")
	require.Equal(t, 1, r.ExitCode())
}
