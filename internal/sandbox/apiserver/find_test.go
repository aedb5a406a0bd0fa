package apiserver

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// bareMachine has an empty cache and nothing on its PATH but the folder returned.
func bareMachine(t *testing.T) (bin string) {
	bin = t.TempDir()
	t.Setenv("PATH", bin)
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	return bin
}

func script(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+text), 0o700))
	return path
}

func TestAssetsComeBeforePath(t *testing.T) {
	onPath := script(t, bareMachine(t), program, "")
	found, err := Find(t.Context(), io.Discard)
	require.NoError(t, err)
	require.Equal(t, onPath, found)

	assets := t.TempDir()
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	_, err = Find(t.Context(), io.Discard)
	require.ErrorContains(t, err, "KUBEBUILDER_ASSETS")
	want := script(t, assets, program, "")
	found, err = Find(t.Context(), io.Discard)
	require.NoError(t, err)
	require.Equal(t, want, found)
}

func TestConcurrentCallersInstallOnce(t *testing.T) {
	bin := bareMachine(t)
	script(t, bin, "micromamba", `echo run >> "$0.runs"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && cp "$0" "$2/bin/kube-apiserver"`)
	var callers errgroup.Group
	for range 4 {
		callers.Go(func() error {
			found, err := Find(t.Context(), io.Discard)
			if err == nil {
				_, err = os.Stat(found)
			}
			return err
		})
	}
	require.NoError(t, callers.Wait())
	runs, err := os.ReadFile(filepath.Join(bin, "micromamba.runs"))
	require.NoError(t, err)
	require.Equal(t, "run\n", string(runs))
}

func TestFailedInstallFallsBackOnSource(t *testing.T) {
	script(t, bareMachine(t), "micromamba", "echo no such package >&2; exit 1")
	var progress strings.Builder
	_, err := Find(t.Context(), &progress)
	require.ErrorContains(t, err, `"go": executable file not found`)
	require.Contains(t, progress.String(), "no such package")
	require.Contains(t, progress.String(), "from source")
}

func TestModuleReplacesEveryStagingFolder(t *testing.T) {
	got := moduleFor([]byte(`module k8s.io/kubernetes
require k8s.io/klog/v2 v2.140.0
replace (
	k8s.io/api => ./staging/src/k8s.io/api
	k8s.io/cri-api => ./staging/src/k8s.io/cri-api
)`), "1.26.0")
	require.Equal(t, strings.ReplaceAll(`module apiserver

go 1.26.0

require k8s.io/kubernetes v1.X

replace k8s.io/api => k8s.io/api v0.X
replace k8s.io/cri-api => k8s.io/cri-api v0.X
`, "X", sourceRelease), string(got))
}
