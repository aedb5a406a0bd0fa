package demo

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/billet-project/billet/internal/sandbox"
)

func requireHolds(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func TestOneDemoAtATimeHasThePath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "demo.env")
	withdraw, err := publish(path, heading+"first")
	require.NoError(t, err)
	_, err = publish(path, heading+"second")
	require.ErrorIs(t, err, errTaken)
	requireHolds(t, path, heading+"first")

	withdraw()
	requireHolds(t, path, farewell)
	withdraw, err = publish(path, heading+"third")
	require.NoError(t, err)
	defer withdraw()
	requireHolds(t, path, heading+"third")
}

func TestAnotherFileIsNotOverwritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), ".env")
	require.NoError(t, os.WriteFile(path, []byte("A=1\n"), 0o600))
	_, err := publish(path, heading)
	require.ErrorContains(t, err, "something else")
	requireHolds(t, path, "A=1\n")
}

func TestKubectlIsTakenFromBesideTheAPIServer(t *testing.T) {
	dir := t.TempDir()
	apiServer, kubectl := filepath.Join(dir, "kube-apiserver"), filepath.Join(dir, "kubectl")
	programs, err := shellPrograms(sandbox.Programs{}, apiServer)
	require.NoError(t, err)
	require.NotContains(t, programs, "kubectl")

	require.NoError(t, os.WriteFile(kubectl, nil, 0o700))
	programs, err = shellPrograms(sandbox.Programs{}, apiServer)
	require.NoError(t, err)
	require.Equal(t, kubectl, programs["kubectl"])
}
