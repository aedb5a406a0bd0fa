// Package trustdir keeps a federation's CA and identities in one directory, and installs them in clusters.
// No key is ever overwritten or deleted: one that is replaced moves to retired/.
package trustdir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/billet-project/billet/internal/certs"
	"github.com/billet-project/billet/internal/textfile"
)

// The CA that signs, and those that are only trusted while it is being replaced.
const (
	signingCA  = "ca"
	nextCA     = "ca-next"
	previousCA = "ca-previous"
	retired    = "retired"
)

// Dir is a trust directory.
type Dir struct {
	path string
}

// Init creates the directory and its CA.
func Init(path string) (Dir, error) {
	d := Dir{path}
	if d.has(signingCA) || d.has(previousCA) {
		return d, fmt.Errorf("%s already holds a CA, which is never overwritten; go on with `billet trust region`, or choose another --dir", path)
	}
	if entries, _ := os.ReadDir(path); len(entries) > 0 {
		return d, fmt.Errorf("%s is not empty; choose a new --dir", path)
	}
	if err := d.createCA(signingCA); err != nil {
		return d, err
	}
	return d, d.write(".gitignore", []byte("# Private keys are kept here.\n*\n"))
}

// Open finds a directory that Init made.
func Open(path string) (Dir, error) {
	d := Dir{path}
	if !d.has(signingCA) && !d.has(previousCA) {
		return d, fmt.Errorf("%s holds no CA; run `billet trust init`, or pass --dir", path)
	}
	return d, nil
}

func (d Dir) join(name string) string { return filepath.Join(d.path, name) }

func (d Dir) has(name string) bool {
	_, err := os.Lstat(d.join(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (d Dir) createCA(name string) error {
	authority, err := certs.NewAuthority("Billet CA " + time.Now().UTC().Format(time.DateTime))
	if err != nil {
		return err
	}
	return d.put(name, certs.Bundle{CertPEM: authority.CertPEM(), KeyPEM: authority.KeyPEM(), CAPEM: authority.CertPEM()})
}

func (d Dir) authority() (*certs.Authority, error) {
	bundle, err := ReadBundle(d.join(signingCA))
	if err != nil {
		return nil, err
	}
	authority, err := certs.ParseAuthority(bundle.CertPEM, bundle.KeyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.join(signingCA), err)
	}
	return authority, nil
}

// trusted is what every identity's ca.crt should hold. The order stays the same throughout a rotation.
func (d Dir) trusted() ([]byte, error) {
	var all []byte
	for _, name := range []string{previousCA, signingCA, nextCA} {
		if !d.has(name) {
			continue
		}
		cert, err := readFile(d.join(name), certs.CertFile)
		if err != nil {
			return nil, err
		}
		all = append(all, cert...)
	}
	return all, nil
}

// put makes name a directory that holds the whole bundle, and retires what was there.
func (d Dir) put(name string, bundle certs.Bundle) error {
	if err := os.MkdirAll(filepath.Dir(d.join(name)), 0o700); err != nil {
		return err
	}
	staged, err := os.MkdirTemp(d.path, ".new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	if err := bundle.WriteDir(staged); err != nil {
		return err
	}
	if err := d.retire(name); err != nil {
		return err
	}
	return os.Rename(staged, d.join(name))
}

func (d Dir) retire(name string) error {
	if !d.has(name) {
		return nil
	}
	shelf := d.join(filepath.Join(retired, name))
	if err := os.MkdirAll(shelf, 0o700); err != nil {
		return err
	}
	return os.Rename(d.join(name), filepath.Join(shelf, time.Now().UTC().Format("20060102T150405.000000000Z")))
}

// write replaces a file that holds no key, all at once.
func (d Dir) write(name string, content []byte) error {
	staged, err := os.CreateTemp(d.path, ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	_, err = staged.Write(content)
	if err = errors.Join(err, staged.Close()); err != nil {
		return err
	}
	return os.Rename(staged.Name(), d.join(name))
}

// ReadBundle reads the three files of an identity.
func ReadBundle(dir string) (bundle certs.Bundle, err error) {
	if bundle.CertPEM, err = readFile(dir, certs.CertFile); err != nil {
		return bundle, err
	}
	if bundle.KeyPEM, err = readFile(dir, certs.KeyFile); err != nil {
		return bundle, err
	}
	bundle.CAPEM, err = readFile(dir, certs.CAFile)
	return bundle, err
}

func readFile(dir, name string) ([]byte, error) {
	text, err := textfile.Read(filepath.Join(dir, name))
	return withLF(text), err
}

// withLF lets PEM be compared byte for byte after Git on Windows has changed its line ends.
func withLF(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")) }
