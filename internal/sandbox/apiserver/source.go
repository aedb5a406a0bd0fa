package apiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
)

const (
	// sourceRelease is the Kubernetes release that is built, less its leading "v1.".
	sourceRelease = "36.3"
	sourceModule  = "k8s.io/kubernetes"
	mainPackage   = sourceModule + "/cmd/kube-apiserver"
)

// stagingModule matches the modules that Kubernetes's go.mod points at folders of its own repository.
var stagingModule = regexp.MustCompile(`(?m)^\s*(?:replace\s+)?(k8s\.io/\S+) => \./staging/`)

func build(ctx context.Context, work string, progress io.Writer) (string, error) {
	fmt.Fprintf(progress,
		"Building %s v1.%s from source, once. This takes about 20 CPU-minutes; with micromamba installed it takes seconds.\n",
		program, sourceRelease)
	packages, err := resolve(ctx, work, progress)
	if err != nil {
		return "", err
	}
	minor, _, _ := strings.Cut(sourceRelease, ".")
	const version = "-X k8s.io/component-base/version."
	path := filepath.Join(work, program)
	cmd := goCommand(work, "build", "-v", "-o", path, "-ldflags",
		"-s -w "+version+"gitVersion=v1."+sourceRelease+" "+version+"gitMajor=1 "+version+"gitMinor="+minor, mainPackage)
	var compiled lineCounter
	cmd.Stderr = &compiled
	return path, run(ctx, cmd, progress, func() string {
		return fmt.Sprintf("compiled %d of at most %d packages", compiled.Load(), packages)
	})
}

// resolve writes a module in which kube-apiserver builds, downloads what it needs and counts its packages.
func resolve(ctx context.Context, work string, progress io.Writer) (int, error) {
	output := func(args ...string) ([]byte, error) {
		var out bytes.Buffer
		cmd := goCommand(work, args...)
		cmd.Stdout = &out
		err := run(ctx, cmd, progress, func() string { return "downloading modules" })
		return out.Bytes(), err
	}
	goMod := filepath.Join(work, "go.mod")
	if err := os.WriteFile(goMod, []byte("module apiserver\n"), 0o600); err != nil {
		return 0, err
	}
	described, err := output("list", "-m", "-json", sourceModule+"@v1."+sourceRelease)
	if err != nil {
		return 0, err
	}
	var module struct{ GoMod, GoVersion string }
	if err := json.Unmarshal(described, &module); err != nil {
		return 0, fmt.Errorf("reading the description of %s: %w", sourceModule, err)
	}
	upstream, err := os.ReadFile(module.GoMod)
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(goMod, moduleFor(upstream, module.GoVersion), 0o600); err != nil {
		return 0, err
	}
	packages, err := output("list", "-deps", mainPackage)
	return bytes.Count(packages, []byte("\n")), err
}

// moduleFor swaps each staging folder for the module published from it.
func moduleFor(upstream []byte, goVersion string) []byte {
	text := fmt.Appendf(nil, "module apiserver\n\ngo %s\n\nrequire %s v1.%s\n\n", goVersion, sourceModule, sourceRelease)
	for _, match := range stagingModule.FindAllSubmatch(upstream, -1) {
		text = fmt.Appendf(text, "replace %s => %[1]s v0.%s\n", match[1], sourceRelease)
	}
	return text
}

func goCommand(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GOFLAGS=-mod=mod -buildvcs=false", "GOWORK=off", "CGO_ENABLED=0")
	return cmd
}

type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.Add(int64(bytes.Count(p, []byte("\n"))))
	return len(p), nil
}
