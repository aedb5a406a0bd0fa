package certs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// The names of an identity's parts, in a directory or a Secret.
const (
	CertFile = "tls.crt"
	KeyFile  = "tls.key"
	CAFile   = "ca.crt"
)

// Bundle is an identity as PEM, with the CAs it trusts.
type Bundle struct {
	CertPEM, KeyPEM, CAPEM []byte
}

// String keeps the key out of logs.
func (Bundle) String() string { return "certificate bundle" }

// Files returns the parts by name, as a Secret's data holds them.
func (b Bundle) Files() map[string][]byte {
	return map[string][]byte{CertFile: b.CertPEM, KeyFile: b.KeyPEM, CAFile: b.CAPEM}
}

// WriteDir creates the three files, readable by their owner alone.
// It overwrites nothing, and on failure leaves none of them behind.
func (b Bundle) WriteDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var written []string
	for _, name := range []string{KeyFile, CertFile, CAFile} {
		path := filepath.Join(dir, name)
		if err := create(path, b.Files()[name]); err != nil {
			for _, path := range written {
				err = errors.Join(err, os.Remove(path))
			}
			return err
		}
		written = append(written, path)
	}
	return nil
}

func create(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists and is never overwritten; move it away or choose another directory", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
