// Package scratch manages the sandbox's folders: temporary ones, and the per-user cache.
package scratch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	prefix   = "billet-sandbox-"
	lockName = "in-use"
)

// Dir is a private temporary folder, locked for as long as its process lives.
type Dir struct {
	Path string
	lock *os.File
}

// New makes a folder, and removes those that killed processes left behind.
func New() (*Dir, error) {
	sweep()
	path, err := os.MkdirTemp("", prefix)
	if err != nil {
		return nil, err
	}
	// The lock gets its name only once held, or a sweep could take the new folder for a stale one.
	lock, err := os.CreateTemp(path, "")
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(path))
	}
	dir := &Dir{Path: path, lock: lock}
	if err := errors.Join(tryLock(lock), os.Rename(lock.Name(), filepath.Join(path, lockName))); err != nil {
		dir.Remove()
		return nil, err
	}
	return dir, nil
}

// Remove deletes the folder.
func (d *Dir) Remove() {
	_ = os.RemoveAll(d.Path) // nothing depends on it
	_ = d.lock.Close()
}

func sweep() {
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if ours, _ := filepath.Match(prefix+"[0-9]*", entry.Name()); !ours || !entry.IsDir() {
			continue
		}
		path := filepath.Join(os.TempDir(), entry.Name())
		lock, err := os.Open(filepath.Join(path, lockName))
		if err != nil {
			continue
		}
		if tryLock(lock) == nil {
			_ = os.RemoveAll(path)
		}
		_ = lock.Close()
	}
}

// Cache returns a folder in the per-user cache, making it if need be.
func Cache(name string) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("finding the cache folder: %w", err)
	}
	path := filepath.Join(root, "billet", name)
	return path, os.MkdirAll(path, 0o700)
}

// Lock waits until no other process holds the folder, calling waiting once if it has to wait.
func Lock(ctx context.Context, dir string, waiting func()) (unlock func(), err error) {
	lock, err := os.OpenFile(filepath.Join(dir, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		if err = tryLock(lock); err == nil {
			return func() { _ = lock.Close() }, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", dir, err), lock.Close())
		}
		if first {
			waiting()
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), lock.Close())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func tryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}
