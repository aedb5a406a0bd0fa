package sidecar_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/sidecar"
)

const manifest = "kind: GameServer\nmetadata:\n  name: desk\nstatus:\n  state: Allocated\n  counters:\n    rooms: {count: 1, capacity: 4}\n"

func save(t *testing.T, path, text string) string {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func newFile(t *testing.T, text string) string {
	return save(t, filepath.Join(t.TempDir(), "server.yaml"), text)
}

func TestTheExampleFileLoads(t *testing.T) {
	assert.Contains(t, newDesk(t, sidecar.Options{File: "../examples/udp-game/local.yaml"}).server(), `"values":["ann","bo"]`)
}

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	want := newDesk(t, sidecar.Options{File: newFile(t, manifest)}).server()
	require.Contains(t, want, `"rooms":{"count":"1","capacity":"4"}`)
	for name, text := range map[string]string{
		"Notepad":    "\ufeff" + strings.ReplaceAll(manifest, "\n", "\r\n"),
		"PowerShell": "\xff\xfe" + strings.Join(strings.Split(manifest, ""), "\x00") + "\x00",
		"JSON": "{\n\t\"metadata\": {\"name\": \"desk\"},\n" +
			"\t\"status\": {\"state\": \"Allocated\", \"counters\": {\"rooms\": {\"count\": 1, \"capacity\": 4}}}}",
		"among others":      "# desk\n---\nkind: ConfigMap\nmetadata: {name: other}\n--- # the server\n" + manifest + "---\n",
		"a Pod's file mode": manifest + "spec: {template: {spec: {volumes: [{secret: {defaultMode: 0644}}]}}}\n",
		"capital letters":   strings.NewReplacer("status", "Status", "count:", "Count:").Replace(manifest),
	} {
		assert.Equal(t, want, newDesk(t, sidecar.Options{File: newFile(t, text)}).server(), name)
	}
}

func TestABadFileIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "found 0 documents of kind GameServer",
		"kind: Fleet\nspec: {}":                  `kind is "Fleet"`,
		manifest + "---\n" + manifest:            "found 2 documents",
		manifest + "status: {}\n":                "line 8: status is given twice",
		"metadata:\n  labels: {version: 1.10}\n": "line 2: metadata.labels[version]: Kubernetes reads 1.10 as a number",
		"status:\n  ports: [{port: 010}]":        "line 2: status.ports[0].port: YAML can read 010 as octal",
		"metadata:\n  creationTimestamp: 5":      "line 2: metadata.creationTimestamp",
		"status:\n\tstate: Ready\n":              "line 2",
		"metadata: {name: Caf\xe9}":              "save it as UTF-8",
	} {
		_, err := openDesk(t, sidecar.Options{File: newFile(t, text)})
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "server.yaml")
	}
}

func TestASavedFileIsReadAgain(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	logged := func(text string) func() bool {
		return func() bool {
			lines, _ := os.ReadFile(log.Name())
			return strings.Contains(string(lines), text)
		}
	}
	path := newFile(t, manifest+"  hostName: here\n")
	d := newDesk(t, sidecar.Options{File: path, Logger: slog.New(slog.NewTextHandler(log, nil))})
	assert.Condition(t, logged("hostName"))
	awaitName := func(name string) {
		require.Eventually(t, func() bool { return strings.Contains(d.server(), `"name":"`+name+`"`) }, time.Minute, 10*time.Millisecond)
	}

	save(t, path, "status: [")
	require.Eventually(t, logged("keeping the previous"), time.Minute, 10*time.Millisecond)
	awaitName("desk")
	require.NoError(t, os.Rename(save(t, path+"~", "metadata: {name: replaced}"), path))
	awaitName("replaced")
	save(t, path, "metadata: {name: rewritten}")
	awaitName("rewritten")
}
