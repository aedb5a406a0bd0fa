// Package manual runs the manual's own commands, so that tests and readers type the same thing.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Shell is a reader's terminal.
type Shell struct {
	// Checkout is the root of the repository.
	Checkout string
	// Dir is where commands run.
	Dir string
	// Env is added to the test's own environment.
	Env []string
	// Examples turns the manual's example names into real ones. Nil leaves them.
	Examples *strings.Replacer
}

// Link makes the checkout's chart and examples visible from Dir.
func (s Shell) Link(t testing.TB) {
	t.Helper()
	for _, name := range []string{"charts", "examples"} {
		require.NoError(t, os.Symlink(filepath.Join(s.Checkout, name), filepath.Join(s.Dir, name)))
	}
}

// Follow runs the block of a page in docs/ that opens with "```sh NAME", and returns its output.
func (s Shell) Follow(t testing.TB, page, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(s.Checkout, "docs", page))
	require.NoError(t, err)
	_, block, found := strings.Cut(string(text), "```sh "+name+"\n")
	require.True(t, found, "%s has no block named %s", page, name)
	block, _, _ = strings.Cut(block, "```")
	if s.Examples != nil {
		block = s.Examples.Replace(block)
	}
	return s.Run(t, block)
}

// Run fails the test unless every command of the script succeeds.
func (s Shell) Run(t testing.TB, script string) string {
	t.Helper()
	output, err := s.Try(script)
	require.NoError(t, err, "%s\n%s", script, output)
	return output
}

// Try returns what the script printed, on both streams.
func (s Shell) Try(script string) (string, error) {
	command := exec.Command("bash", "-euo", "pipefail", "-c", script)
	command.Dir, command.Env = s.Dir, append(os.Environ(), s.Env...)
	output, err := command.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}
