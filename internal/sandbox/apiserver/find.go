// Package apiserver finds a kube-apiserver binary, fetching or building one the first time.
package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/billet-project/billet/internal/sandbox/proc"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

const (
	program      = "kube-apiserver"
	condaPackage = "kubernetes-server=1.34.3"
)

// Find returns the path of a kube-apiserver: from KUBEBUILDER_ASSETS, PATH or the per-user cache.
// Failing those it fills the cache from conda-forge or from source, and tells progress so.
func Find(ctx context.Context, progress io.Writer) (string, error) {
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		path, err := exec.LookPath(filepath.Join(assets, program))
		if err != nil {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS: %w; point it at a folder that holds %s, or unset it", err, program)
		}
		return path, nil
	}
	if path, err := exec.LookPath(program); err == nil {
		return path, nil
	}
	cache, err := scratch.Cache(program + "-" + runtime.GOOS + "-" + runtime.GOARCH)
	if err != nil {
		return "", err
	}
	unlock, err := scratch.Lock(ctx, cache, func() {
		fmt.Fprintf(progress, "Waiting for another process that is getting %s\n", program)
	})
	if err != nil {
		return "", err
	}
	defer unlock()
	path := filepath.Join(cache, program)
	if _, err := exec.LookPath(path); err == nil {
		return path, nil
	}
	if err := fill(ctx, path, progress); err != nil {
		return "", fmt.Errorf("getting %s: %w; to use your own, put it on PATH", program, err)
	}
	return path, nil
}

// fill works in a folder beside path and renames the result, so an interrupted run caches nothing.
func fill(ctx context.Context, path string, progress io.Writer) error {
	work := path + ".partial"
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(work)

	if _, err := exec.LookPath("micromamba"); err == nil {
		fmt.Fprintf(progress, "Installing %s from conda-forge, once, into %s\n", program, filepath.Dir(path))
		installed, err := install(ctx, work, progress)
		if err == nil {
			return os.Rename(installed, path)
		}
		if ctx.Err() != nil {
			return err
		}
		fmt.Fprintf(progress, "That failed: %v\n", err)
	}
	built, err := build(ctx, work, progress)
	if err != nil {
		return err
	}
	return os.Rename(built, path)
}

func install(ctx context.Context, work string, progress io.Writer) (string, error) {
	prefix := filepath.Join(work, "conda")
	cmd := exec.Command("micromamba", "create", "--yes", "--quiet", "--no-deps", "--prefix", prefix,
		"--root-prefix", filepath.Join(work, "root"), "--override-channels", "--channel", "conda-forge", condaPackage)
	return filepath.Join(prefix, "bin", program), run(ctx, cmd, progress, func() string { return "installing" })
}

// run waits for a command, printing status now and then. Its error holds the command's complaints.
func run(ctx context.Context, cmd *exec.Cmd, progress io.Writer, status func() string) error {
	var complaints bytes.Buffer
	if cmd.Stderr == nil {
		cmd.Stderr = &complaints
	} else {
		cmd.Stderr = io.MultiWriter(cmd.Stderr, &complaints)
	}
	process, err := proc.Launch(cmd)
	if err != nil {
		return err
	}
	defer process.Kill()
	started := time.Now()
	ticker := time.NewTicker(10 * time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
			fmt.Fprintf(progress, "  %s (%s)\n", status(), time.Since(started).Round(time.Second))
		case <-process.Done():
			if code := process.ExitCode(); code != 0 {
				last := complaints.Bytes()[max(0, complaints.Len()-2000):]
				return fmt.Errorf("%s %s exited with status %d: %s", cmd.Args[0], cmd.Args[1], code, bytes.TrimSpace(last))
			}
			return nil
		}
	}
}
