package scratch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNewRemovesOnlyAbandonedFolders(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	stranger := filepath.Join(os.TempDir(), prefix+"1")
	require.NoError(t, os.Mkdir(stranger, 0o700))
	live, err := New()
	require.NoError(t, err)
	defer live.Remove()
	abandoned, err := New()
	require.NoError(t, err)
	require.NoError(t, abandoned.lock.Close())

	next, err := New()
	require.NoError(t, err)
	defer next.Remove()
	require.NoDirExists(t, abandoned.Path)
	require.DirExists(t, live.Path)
	require.DirExists(t, stranger)
}
