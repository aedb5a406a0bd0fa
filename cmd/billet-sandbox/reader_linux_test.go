package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

const repository = "../.."

// checkout is a folder that looks as the repository does after `make build`. Its path is awkward for a shell.
type checkout string

func newCheckout(t *testing.T) checkout {
	dir := filepath.Join(t.TempDir(), "Ann's $games")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "bin"), 0o700))
	links := map[string]string{"Makefile": repository + "/Makefile", "examples": repository + "/examples"}
	for _, program := range []string{"billet", "billet-sidecar", "billet-sandbox"} {
		links["bin/"+program] = sandboxtest.Build(t, "cmd/"+program)
	}
	for name, target := range links {
		target, err := filepath.Abs(target)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	return checkout(dir)
}

// recipe is what a make command would run, once the programs are built.
func (c checkout) recipe(t *testing.T, command string) string {
	cmd := exec.Command("sh", "-c", "make --dry-run --old-file=build --no-print-directory"+strings.TrimPrefix(command, "make"))
	cmd.Dir, cmd.Env = string(c), append(os.Environ(), "MAKEFLAGS=", "ARGS=")
	recipe, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", command, recipe)
	return strings.TrimSpace(string(recipe))
}

// terminal is a reader's shell in the checkout. It has none of the test's variables but PATH.
type terminal struct {
	checkout checkout
	home     string
	// sourced is run before each command.
	sourced string
}

func (c checkout) terminal(t *testing.T) *terminal { return &terminal{checkout: c, home: t.TempDir()} }

func (s *terminal) run(t *testing.T, command string) (output string, exit int) {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-eo", "pipefail", "-c", s.sourced+command)
	cmd.Dir, cmd.Env, cmd.WaitDelay = string(s.checkout), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.home}, time.Second
	printed, err := cmd.CombinedOutput()
	if !errors.As(err, new(*exec.ExitError)) {
		require.NoError(t, err, command)
	}
	if strings.HasPrefix(command, "source ") && err == nil {
		s.sourced += command + "\n"
	}
	return string(printed), cmd.ProcessState.ExitCode()
}

func (s *terminal) must(t *testing.T, command string) string {
	output, exit := s.run(t, command)
	require.Zero(t, exit, "%s\n%s", command, output)
	return output
}

// looks matches the commands that change nothing. A reader is slower than the regions, so these are repeated until they agree.
var looks = regexp.MustCompile(`^billet (status|explain|matches|lookup|why|doctor|rollout status)\b`)

// follow runs every command of a page, in order, against the demo that is running.
func (s *terminal) follow(t *testing.T, page string) {
	text, err := os.ReadFile(filepath.Join(repository, page))
	require.NoError(t, err)
	steps, err := stepsOf(string(text))
	require.NoError(t, err, page)
	known, ran := names{}, 0
	for _, step := range steps {
		// One of these started the demo, and another runs this test.
		if strings.HasPrefix(step.command, "make ") {
			if program, flags, _ := strings.Cut(s.checkout.recipe(t, step.command), " "); program == "bin/billet-sandbox" {
				s.must(t, program+" "+flags+" --help")
			}
			continue
		}
		check := func() error {
			output, exit := s.run(t, step.command)
			var err error
			if exit != step.exit {
				err = fmt.Errorf("the exit status is %d, not %d", exit, step.exit)
			} else if step.shown != nil {
				err = known.match(step.shown, output)
			}
			if err != nil {
				return fmt.Errorf("%s:%d: %s\n%s\n%w", page, step.line, step.command, output, err)
			}
			return nil
		}
		if ran++; looks.MatchString(step.command) {
			sandboxtest.Eventually(t, "the page to be right", check)
		} else {
			require.NoError(t, check())
		}
	}
	require.Greater(t, ran, 1, "%s has no commands", page)
}
