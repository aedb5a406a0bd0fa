//go:build chart

// Package chart tests the Helm chart with Helm and an API server, but no nodes. Run `make test-chart`.
package chart

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
	"github.com/billet-project/billet/test/internal/manual"
)

// variants between them render every template. Each is a list of Helm's flags.
var variants = map[string]string{
	"default":       "",
	"beside Agones": "--set mode=beside-agones",
	"entry point":   "--set mode=entry-point",
	"cleartext":     "--set tls.mode=none --set ping.replicas=0",
	"labelled":      "--set-string gameNamespaceLabels.games=true",
	"everything":    "-f everything.yaml",
	"mounted":       "-f everything.yaml --set tls.mount=true",
	"host network":  "-f everything.yaml --set pod.hostNetwork=true",
}

// newShell has the pinned helm and kubectl, and no cluster.
func newShell(t *testing.T) manual.Shell {
	t.Helper()
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	path := os.Getenv("PATH")
	for _, tool := range []string{"helm", "kubectl"} {
		find := exec.Command(filepath.Join(checkout, "hack/tool"), tool)
		find.Stderr = os.Stderr
		found, err := find.Output()
		require.NoError(t, err)
		path = filepath.Dir(strings.TrimSpace(string(found))) + ":" + path
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	shell := manual.Shell{Checkout: checkout, Dir: dir, Env: []string{"PATH=" + path, "HOME=" + dir, "KUBECONFIG=" + os.DevNull}}
	shell.Link(t)
	return shell
}

// newCluster starts an API server that has never seen Billet.
func newCluster(t *testing.T) (manual.Shell, *sandbox.Cluster) {
	t.Helper()
	shell := newShell(t)
	cluster := sandboxtest.OwnCluster(t, sandbox.ClusterOptions{Manifest: []byte{}})
	shell.Env = append(shell.Env, "KUBECONFIG="+cluster.Kubeconfig)
	return shell, cluster
}

const template = "helm template billet charts/billet -n billet-system --set clusterName=eu "

func decode(t *testing.T, manifest string) (objects []unstructured.Unstructured) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		var object map[string]any
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		if object != nil {
			objects = append(objects, unstructured.Unstructured{Object: object})
		}
	}
}

func ofKind[T any](t *testing.T, objects []unstructured.Unstructured, kind string) (typed []T) {
	t.Helper()
	for _, object := range objects {
		if object.GetKind() == kind {
			var one T
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, &one, true))
			typed = append(typed, one)
		}
	}
	return typed
}
