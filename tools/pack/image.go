package main

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	// user is numeric, or the kubelet could not tell that it is not root.
	user       = "65532:65532"
	bundlePath = "etc/ssl/certs/ca-certificates.crt"
)

// program is one image name, with a build for each architecture.
type program struct {
	name   string
	tag    name.Tag
	builds []build
}

type build struct{ arch, path string }

// findPrograms checks every input, so that a mistake is found before anything is written or pushed.
func findPrograms(registry, tag string, dirs []string) ([]*program, error) {
	registry, tag = strings.TrimRight(strings.TrimSpace(registry), "/"), strings.TrimSpace(tag)
	if host, _, _ := strings.Cut(registry, "/"); host != "localhost" && !strings.ContainsAny(host, ".:") || strings.Contains(registry, "://") {
		return nil, fmt.Errorf("registry %q does not start with a host; write it like registry.example.com/billet", registry)
	}
	var programs []*program
	for _, dir := range dirs {
		arch, isLinux := strings.CutPrefix(filepath.Base(dir), "linux-")
		if !isLinux {
			return nil, fmt.Errorf("%s is not named like linux-amd64; images are for Linux", dir)
		}
		files, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		if len(files) == 0 {
			return nil, fmt.Errorf("%s is empty; build the programs into it", dir)
		}
		for _, file := range files {
			path := filepath.Join(dir, file.Name())
			if err := checkStatic(path); err != nil {
				return nil, err
			}
			i := slices.IndexFunc(programs, func(p *program) bool { return p.name == file.Name() })
			if i < 0 {
				reference, err := name.NewTag(registry+"/"+file.Name()+":"+tag, name.WithDefaultTag(""))
				if err != nil {
					return nil, fmt.Errorf("registry %q and tag %q make no image name: %w", registry, tag, err)
				}
				i, programs = len(programs), append(programs, &program{name: file.Name(), tag: reference})
			}
			programs[i].builds = append(programs[i].builds, build{arch, path})
		}
	}
	return programs, nil
}

func checkStatic(path string) error {
	binary, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is not a Linux program: %w", path, err)
	}
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("%s needs a C library, which the image lacks; build it with CGO_ENABLED=0", path)
	}
	return nil
}

func (p *program) image(b build) (v1.Image, error) {
	binary, err := os.ReadFile(b.path)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: b.arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: user, Entrypoint: []string{"/" + p.name}, Env: []string{"PATH=/"},
			Labels: map[string]string{
				"org.opencontainers.image.title":    p.name,
				"org.opencontainers.image.version":  p.tag.TagStr(),
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return nil, err
	}
	for _, entries := range [][]entry{publicCAs(), {{path: p.name, mode: 0o755, content: binary}}} {
		var files bytes.Buffer
		if err := writeTar(&files, entries); err != nil {
			return nil, err
		}
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil }
		layer, err := tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return image, nil
}

// publicCAs come from a pinned module and not from this machine, which may trust more.
func publicCAs() []entry {
	var certificates []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a PEM file cannot say "distrusted after"
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return []entry{
		{path: "etc", mode: fs.ModeDir}, {path: "etc/ssl", mode: fs.ModeDir}, {path: "etc/ssl/certs", mode: fs.ModeDir},
		{path: bundlePath, content: certificates},
	}
}

func saveImages(programs []*program, dir string, report io.Writer) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, p := range programs {
		for _, b := range p.builds {
			image, err := p.image(b)
			if err != nil {
				return err
			}
			path := filepath.Join(dir, p.name+"-"+b.arch+".tar")
			if err := tarball.WriteToFile(path, p.tag, image); err != nil {
				return err
			}
			fmt.Fprintln(report, "Saved", p.tag, "as", path)
		}
	}
	return nil
}

func pushImages(ctx context.Context, programs []*program, report io.Writer) error {
	for _, p := range programs {
		// The library reads a bare "localhost/" as a Docker Hub account.
		if strings.HasPrefix(p.tag.String(), "localhost/") {
			return fmt.Errorf("%s names no registry to push to; set REGISTRY, such as to registry.example.com/billet", p.tag)
		}
		index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
		for _, b := range p.builds {
			image, err := p.image(b)
			if err != nil {
				return err
			}
			platform := &v1.Platform{OS: "linux", Architecture: b.arch}
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
		}
		if err := remote.WriteIndex(p.tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return fmt.Errorf("pushing %s: %w; if it wants credentials, use docker login or set DOCKER_CONFIG", p.tag, err)
		}
		digest, err := index.Digest()
		if err != nil {
			return err
		}
		fmt.Fprintf(report, "Pushed %s@%s\n", p.tag, digest)
	}
	return nil
}
