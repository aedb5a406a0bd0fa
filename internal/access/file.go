package access

import (
	"bytes"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/billet-project/billet/internal/textfile"
)

// File holds the last good rules of a file. The zero File has no rules.
type File struct {
	path  string
	log   *slog.Logger
	rules atomic.Pointer[Rules]
	// replaced is closed when other rules come into force.
	replaced atomic.Pointer[chan struct{}]

	// loaded and seen are the content in use and the content of the latest read.
	loaded, seen []byte
	problem      string
}

// Open reads the rules at path. An empty path means no rules.
func Open(path string, log *slog.Logger) (*File, error) {
	f := &File{path: path, log: log}
	if path == "" {
		return f, nil
	}
	content, err := textfile.Read(f.path)
	if err == nil {
		err = f.load(content)
	}
	if err != nil {
		return nil, fmt.Errorf("access rules in %s: %w", path, err)
	}
	return f, nil
}

// Rules returns the rules in force.
func (f *File) Rules() *Rules { return f.rules.Load() }

// Changed is closed when the rules next change. It is nil if there is no file.
func (f *File) Changed() <-chan struct{} {
	if replaced := f.replaced.Load(); replaced != nil {
		return *replaced
	}
	return nil
}

// Reload takes up a change once two calls in a row have seen it, since half a file can be valid and refuse real callers.
// Only one goroutine may call it.
func (f *File) Reload() {
	if f.path == "" {
		return
	}
	content, err := textfile.Read(f.path)
	settled := bytes.Equal(content, f.seen)
	f.seen = content
	if err == nil && settled && !bytes.Equal(content, f.loaded) {
		err = f.load(content)
	}
	if err == nil {
		f.problem = ""
	} else if f.problem != err.Error() {
		f.problem = err.Error()
		f.log.Warn("access rules cannot be used; the last good ones stay", "file", f.path, "error", f.problem)
	}
}

func (f *File) load(content []byte) error {
	rules, err := Parse(content)
	if err != nil {
		return err
	}
	f.rules.Store(rules)
	if last := f.replaced.Swap(new(make(chan struct{}))); last != nil {
		close(*last)
	}
	f.loaded = content
	f.log.Info("access rules loaded", "file", f.path, "rules", len(rules.rules))
	return nil
}
