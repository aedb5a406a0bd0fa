package demo

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/billet-project/billet/internal/sandbox"
)

// GameVerb is the argument with which this program must play the example game.
const GameVerb = "game"

// FindPrograms looks for billet and billet-sidecar beside this program, then on PATH.
func FindPrograms() (programs sandbox.Programs, err error) {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return programs, fmt.Errorf("finding this program: %w", err)
	}
	programs.Game, programs.GameArgs = self, []string{GameVerb}
	if programs.Billet, err = find(filepath.Dir(self), "billet"); err == nil {
		programs.Sidecar, err = find(filepath.Dir(self), "billet-sidecar")
	}
	return programs, err
}

func find(beside, name string) (string, error) {
	for _, candidate := range []string{filepath.Join(beside, name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is neither in %s nor on PATH; `make build` puts all three programs in bin/", name, beside)
}
