package sandboxtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/scratch"
)

// Federation starts regions for the rest of the test, and shows their logs if it fails. Each costs
// seconds, so let subtests share one, with Heal in between.
func Federation(t testing.TB, regions ...sandbox.RegionOptions) *sandbox.Federation {
	t.Helper()
	federation, err := sandbox.StartFederation(t.Context(), sandbox.FederationOptions{Programs: Programs(t), Regions: regions})
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, region := range federation.Regions {
			showLogs(t, region.Name, region.LogDir())
		}
		federation.Close()
	})
	return federation
}

// Dial connects as a matchmaker for the rest of the test, to a region's Endpoint.Addr() or an allocator's Addr.
func Dial(t testing.TB, federation *sandbox.Federation, addr string) *grpc.ClientConn {
	t.Helper()
	conn, err := federation.Dial(addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Programs builds what regions run.
func Programs(t testing.TB) sandbox.Programs {
	t.Helper()
	return sandbox.Programs{Billet: Build(t, "cmd/billet"), Sidecar: Build(t, "cmd/billet-sidecar"), Game: Build(t, "examples/udp-game")}
}

var built sync.Map

// Build compiles one of this module's commands, such as "cmd/billet", and returns its path. Test packages
// share the result under bin/test, and the go command links it again only when its sources change.
func Build(t testing.TB, command string) string {
	t.Helper()
	once, _ := built.LoadOrStore(command, sync.OnceValues(func() (string, error) { return build(command) }))
	binary, err := once.(func() (string, error))()
	require.NoError(t, err)
	return binary
}

func build(command string) (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	dir := filepath.Join(root, "bin", "test")
	if err := errors.Join(os.MkdirAll(dir, 0o755), dependOnSources(root)); err != nil {
		return "", err
	}
	unlock, err := scratch.Lock(context.Background(), dir, func() {})
	if err != nil {
		return "", err
	}
	defer unlock()
	binary := filepath.Join(dir, path.Base(command))
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "./"+command)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", command, err, output)
	}
	return binary, nil
}

// dependOnSources lists the module's folders. go test notes that, and so does not reuse a cached pass
// after a change to a command that the test runs but does not import.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name() == "bin" || entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		return err
	})
}
