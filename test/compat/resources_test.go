//go:build compat

package compat

import (
	"encoding/json"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/api/crds"
	"github.com/billet-project/billet/internal/sandbox/sandboxtest"
)

func documents[T any](t *testing.T, manifest string) (all []*T) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		var document *T
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		if document != nil {
			all = append(all, document)
		}
	}
}

// servedSchemas are keyed by the resource and its version.
func servedSchemas(t *testing.T, manifest string) map[string]schema {
	t.Helper()
	schemas := map[string]schema{}
	for _, crd := range documents[apiextensionsv1.CustomResourceDefinition](t, manifest) {
		for _, version := range crd.Spec.Versions {
			if !version.Served {
				continue
			}
			text, err := json.Marshal(version.Schema.OpenAPIV3Schema)
			require.NoError(t, err)
			schemas[crd.Name+"/"+version.Name] = parseSchema(t, string(text))
		}
	}
	require.NotEmpty(t, schemas)
	return schemas
}

// An API server drops a stored field that its schema no longer has, and refuses a write that the schema no longer allows.
func TestStoredFields(t *testing.T) {
	t.Parallel()
	current := servedSchemas(t, string(crds.Manifest()))
	for name, before := range servedSchemas(t, run(t, "", releasedPrograms(t).Billet, "crds")) {
		if assert.NotNil(t, current[name], "%s is no longer served", name) {
			assert.Empty(t, narrowings(name, before, current[name], nil))
		}
	}
}

func TestExampleManifests(t *testing.T) {
	t.Parallel()
	cluster := sandboxtest.Cluster(t)
	namespace := sandboxtest.Namespace(t, cluster)
	create := func(object *unstructured.Unstructured) error {
		object.SetNamespace(namespace)
		return cluster.Client.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict"))
	}
	for pattern, manifests := range map[string]*regexp.Regexp{
		"examples/*.yaml":     regexp.MustCompile(`(?s)(.+)`),
		"docs/resources/*.md": regexp.MustCompile("(?s)```yaml\n(.*?)```"),
	} {
		files, err := filepath.Glob(released(t, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, files, pattern)
		for _, file := range files {
			found := manifests.FindAllStringSubmatch(read(t, file), -1)
			require.NotEmpty(t, found, file)
			for _, manifest := range found {
				for _, object := range documents[unstructured.Unstructured](t, manifest[1]) {
					misspelt := object.DeepCopy()
					assert.NoError(t, create(object), file)
					require.NoError(t, unstructured.SetNestedField(misspelt.Object, true, "spec", "noSuchField"))
					assert.ErrorContains(t, create(misspelt), "noSuchField", "a field that has gone would not be noticed")
				}
			}
		}
	}
}

func TestExampleForALocalSidecar(t *testing.T) {
	t.Parallel()
	sidecar := exec.CommandContext(t.Context(), sandboxtest.Programs(t).Sidecar,
		"--local", "--file", released(t, "examples/udp-game/local.yaml"),
		"--address=127.0.0.1", "--grpc-port=0", "--http-port=0", "--timeout=1", "--log-level=warn")
	sidecar.Env = []string{}
	warnings, err := sidecar.CombinedOutput()
	require.NoError(t, err, "%s", warnings)
	require.Empty(t, string(warnings))
}
