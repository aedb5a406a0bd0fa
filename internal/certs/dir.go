package certs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"time"
)

// Polling sees what file notifications miss: swapped symbolic links, replaced directories and network mounts.
const pollInterval = 500 * time.Millisecond

// fileSet holds files' contents by name.
type fileSet = map[string][]byte

// WatchDir follows tls.crt, tls.key and ca.crt in dir until ctx ends. The identity or the CAs may be absent, but not both.
func WatchDir(ctx context.Context, dir string, log *slog.Logger) (*Source, error) {
	s := NewSource(dir, log)
	read := func() (fileSet, error) {
		files := fileSet{}
		for _, name := range []string{CertFile, KeyFile, CAFile} {
			content, err := readFile(filepath.Join(dir, name))
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err != nil {
				return nil, err
			}
			files[name] = content
		}
		if len(files) == 0 {
			return nil, fmt.Errorf("found no %s, %s or %s: %w", CertFile, KeyFile, CAFile, fs.ErrNotExist)
		}
		return files, nil
	}
	apply := func(files fileSet) error { return s.Set(files[CertFile], files[KeyFile], files[CAFile]) }
	files, err := read()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	if err := apply(files); err != nil {
		return nil, err
	}
	go s.poll(ctx, files, read, apply)
	return s, nil
}

// WatchCADir follows every *.crt and *.pem directly in dir until ctx ends. Broken files are logged and skipped.
func WatchCADir(ctx context.Context, dir string, log *slog.Logger) (*Source, error) {
	s := NewSource(dir, log)
	read := func() (fileSet, error) {
		entries, err := os.ReadDir(dir)
		files := fileSet{}
		for _, entry := range entries {
			if entry.IsDir() || !isCAFile(entry.Name()) {
				continue
			}
			// SetCAs reports an unreadable file, which is listed here without content.
			if content, err := readFile(filepath.Join(dir, entry.Name())); !errors.Is(err, fs.ErrNotExist) {
				files[entry.Name()] = content
			}
		}
		return files, err
	}
	files, err := read()
	if err != nil {
		return nil, err
	}
	apply := func(files fileSet) error { return s.SetCAs(files) }
	_ = apply(files) // logged, and the good files are in use
	go s.poll(ctx, files, read, apply)
	return s, nil
}

// poll applies a change once two reads in a row agree, so that a copy in progress is not taken for the result.
func (s *Source) poll(ctx context.Context, applied fileSet, read func() (fileSet, error), apply func(fileSet) error) {
	const settle = 50 * time.Millisecond
	previous := applied
	for wait := pollInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		wait = pollInterval
		switch files, err := read(); {
		case err != nil:
			applied, previous = nil, nil
			_ = s.Fail(err) // logged
		case !sameFiles(files, previous):
			previous, wait = files, settle
		case !sameFiles(files, applied):
			applied = files
			_ = apply(files) // logged
		}
	}
}

func sameFiles(a, b fileSet) bool { return b != nil && maps.EqualFunc(a, b, bytes.Equal) }

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxPEMBytes+1))
}
