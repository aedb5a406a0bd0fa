package main

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"
)

// programDir holds the smallest ELF file, named "game", which ends in the platform's name.
func programDir(t *testing.T, platform string, segment elf.ProgType) string {
	t.Helper()
	header := elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
	content, err := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		Segment elf.Prog64
	}{header, elf.Prog64{Type: uint32(segment)}})
	require.NoError(t, err)
	dir := filepath.Join(t.TempDir(), platform)
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "game"), append(content, platform...), 0o700))
	return dir
}

func unpack(t *testing.T, r io.Reader) map[string]entry {
	t.Helper()
	entries := map[string]entry{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		require.NoError(t, err)
		content, err := io.ReadAll(archive)
		require.NoError(t, err)
		entries[header.Name] = entry{mode: header.FileInfo().Mode(), content: content}
	}
}

func requireImage(t *testing.T, image v1.Image, arch string) {
	t.Helper()
	require.NoError(t, validate.Image(image))
	config, err := image.ConfigFile()
	require.NoError(t, err)
	require.Equal(t, arch, config.Architecture)
	require.Equal(t, "65532:65532", config.Config.User)
	require.Equal(t, []string{"/game"}, config.Config.Entrypoint)
	files := unpack(t, mutate.Extract(image))
	require.Len(t, files, 5, "the program, the CAs and their three folders")
	require.EqualValues(t, 0o755, files["game"].mode)
	require.True(t, strings.HasSuffix(string(files["game"].content), arch))
	require.True(t, x509.NewCertPool().AppendCertsFromPEM(files[bundlePath].content))
}

func TestSavedImage(t *testing.T) {
	out := t.TempDir()
	armPrograms := programDir(t, "linux-arm64", elf.PT_LOAD)
	require.NoError(t, run(t.Context(), []string{"images", "-tag", "1.2.3", "-out", out, armPrograms}, io.Discard))
	path := filepath.Join(out, "game-arm64.tar")
	image, err := tarball.ImageFromPath(path, nil)
	require.NoError(t, err)
	requireImage(t, image, "arm64")
	manifest, err := tarball.LoadManifest(func() (io.ReadCloser, error) { return os.Open(path) })
	require.NoError(t, err)
	require.Equal(t, []string{"localhost/game:1.2.3"}, manifest[0].RepoTags)
}

func TestPushedImageServesEachArchitecture(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	host := server.Listener.Addr().String()
	require.NoError(t, run(t.Context(), []string{
		"images", "-push", "-registry", " " + host + "/studio/", "-tag", "1.2.3",
		programDir(t, "linux-amd64", elf.PT_LOAD), programDir(t, "linux-arm64", elf.PT_LOAD),
	}, io.Discard))
	tag, err := name.NewTag(host + "/studio/game:1.2.3")
	require.NoError(t, err)
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		require.NoError(t, err)
		requireImage(t, image, arch)
	}
}

func TestSameProgramsGiveSameBytes(t *testing.T) {
	pack := func(age time.Duration, mode os.FileMode) (image, archive []byte) {
		dir, out := programDir(t, "linux-amd64", elf.PT_LOAD), t.TempDir()
		require.NoError(t, os.Chtimes(filepath.Join(dir, "game"), time.Time{}, time.Now().Add(-age)))
		require.NoError(t, os.Chmod(filepath.Join(dir, "game"), mode))
		require.NoError(t, run(t.Context(), []string{"images", "-out", out, dir}, io.Discard))
		require.NoError(t, run(t.Context(), []string{"archive", "-out", filepath.Join(out, "a.tar.gz"), dir}, io.Discard))
		image, err := os.ReadFile(filepath.Join(out, "game-amd64.tar"))
		require.NoError(t, err)
		archive, err = os.ReadFile(filepath.Join(out, "a.tar.gz"))
		require.NoError(t, err)
		return image, archive
	}
	image, archive := pack(0, 0o700)
	imageAgain, archiveAgain := pack(time.Hour, 0o775)
	require.Equal(t, image, imageAgain)
	require.Equal(t, archive, archiveAgain)

	unzipped, err := gzip.NewReader(strings.NewReader(string(archive)))
	require.NoError(t, err)
	require.EqualValues(t, 0o755, unpack(t, unzipped)["linux-amd64/game"].mode)
}

func TestMistakesWriteNothing(t *testing.T) {
	good := programDir(t, "linux-amd64", elf.PT_LOAD)
	for want, args := range map[string][]string{
		"CGO_ENABLED=0":              {good, programDir(t, "linux-arm64", elf.PT_INTERP)},
		"images are for Linux":       {programDir(t, "darwin-arm64", elf.PT_LOAD)},
		`"studio" does not start`:    {"-registry", "studio", good},
		"does not start with a host": {"-registry", "https://registry.invalid", good},
		"make no image name":         {"-tag", "1.0+dirty", good},
		"usage":                      {},
	} {
		out := filepath.Join(t.TempDir(), "out")
		require.ErrorContains(t, run(t.Context(), append([]string{"images", "-out", out}, args...), io.Discard), want)
		require.NoDirExists(t, out)
	}
}

// The program has no builds and the context has ended, so nothing is sent even if the check fails.
func TestPushNeedsARegistry(t *testing.T) {
	tag, err := name.NewTag("localhost/game:dev")
	require.NoError(t, err)
	ended, end := context.WithCancel(t.Context())
	end()
	require.ErrorContains(t, pushImages(ended, []*program{{name: "game", tag: tag}}, io.Discard), "set REGISTRY")
}
