//go:build compat

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// bufBreaking applies buf's strictest rules, whatever buf.yaml says. They cover the wire, JSON and generated code.
func bufBreaking(t *testing.T, protos string) (string, error) {
	t.Helper()
	output, err := exec.Command(tool(t, "buf"), "breaking", protos, "--against", released(t, "api/proto"),
		"--config", `{"version": "v2", "breaking": {"use": ["FILE"]}}`).CombinedOutput()
	return string(output), err
}

func TestProtos(t *testing.T) {
	t.Parallel()
	breaks, err := bufBreaking(t, today(t, "api/proto"))
	require.NoError(t, err, breaks)
}

func TestProtoBreaksAreFound(t *testing.T) {
	t.Parallel()
	const field, rpc = "bool replayed = 3;", "rpc Lookup(KeyRequest) returns (KeyResponse);"
	for name, tc := range map[string]struct{ from, to, want string }{
		"a new field":        {field, field + " bool more = 1000;", ""},
		"a new RPC":          {rpc, rpc + " rpc More(KeyRequest) returns (KeyResponse);", ""},
		"a renumbered field": {field, "bool replayed = 1000;", "was deleted"},
		"a renamed field":    {field, "bool repeated_call = 3;", "changed name"},
		"a removed RPC":      {rpc, "", `RPC "Lookup"`},
	} {
		t.Run(name, func(t *testing.T) {
			protos := t.TempDir()
			require.NoError(t, os.CopyFS(protos, os.DirFS(released(t, "api/proto"))))
			file := filepath.Join(protos, "billet/v1/billet.proto")
			require.Contains(t, read(t, file), tc.from)
			write(t, file, strings.Replace(read(t, file), tc.from, tc.to, 1))

			breaks, err := bufBreaking(t, protos)
			require.Equal(t, tc.want != "", err != nil, breaks)
			require.Contains(t, breaks, tc.want)
		})
	}
}
