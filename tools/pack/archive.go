package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"
)

// entry is a file or folder, without the owners and times that differ between machines.
type entry struct {
	path    string
	mode    fs.FileMode
	content []byte
}

func writeTar(w io.Writer, entries []entry) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		header := &tar.Header{Name: e.path, Mode: 0o644, Size: int64(len(e.content)), ModTime: time.Unix(0, 0)}
		if e.mode.IsDir() {
			header.Name, header.Typeflag = e.path+"/", tar.TypeDir
		}
		if e.mode.IsDir() || e.mode&0o100 != 0 {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(e.content); err != nil {
			return err
		}
	}
	return archive.Close()
}

// writeArchive packs dir so that it unpacks into one folder of the same name.
func writeArchive(out, dir string) error {
	var entries []entry
	tree := os.DirFS(dir)
	err := fs.WalkDir(tree, ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := found.Info()
		if err != nil {
			return err
		}
		e := entry{path: path.Join(filepath.Base(dir), name), mode: info.Mode()}
		if !found.IsDir() {
			e.content, err = fs.ReadFile(tree, name)
		}
		entries = append(entries, e)
		return err
	})
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	if err := errors.Join(writeTar(zipper, entries), zipper.Close()); err != nil {
		return err
	}
	return os.WriteFile(out, packed.Bytes(), 0o644)
}
