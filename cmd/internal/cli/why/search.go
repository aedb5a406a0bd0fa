// Package why finds allocations' lines in logs, and tells them in plain words.
package why

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/billet-project/billet/internal/allocationlog"
	"github.com/billet-project/billet/internal/keys"
	"github.com/billet-project/billet/internal/logging"
	"github.com/billet-project/billet/internal/textfile"
)

const (
	// MaxFound bounds a search's result. The latest lines are kept.
	MaxFound = 1000
	// reach is the longest that a line may be, with its quoting and whatever a store has added to it.
	reach = 16 * allocationlog.MaxSize
	// stride is how much of a log is searched at a time.
	stride = 4 * reach
)

// Query says which lines are wanted. One of Key, Server and TraceID is needed, and a line must match all that is set.
type Query struct {
	Key, Server, TraceID string
	Namespace            string
	Since                time.Time
}

// Found is one allocation.
type Found struct {
	allocationlog.Line
	// Source is the Pod or the file that had it.
	Source string `json:"source"`
}

// Search gathers the lines of several logs, which may be read at the same time.
type Search struct {
	Query

	mu    sync.Mutex
	found map[identity]Found
	// cut means that more than MaxFound matched.
	cut   bool
	clues clues
}

// identity tells requests apart. Exports often hold a line twice: as text, and as the fields parsed from it.
type identity struct {
	started                   int64
	duration                  float64
	keyDigest, server, result string
}

// clues are what a search saw of why it may have found nothing.
type clues struct {
	logs int
	// anyLine, dropped and notText say that some log held an allocation's line, a notice of dropped lines, or zero bytes.
	anyLine, dropped, notText bool
	// unreadable means that what was sought is there, but not in a line that could be read.
	unreadable bool
	// otherNamespace and earlier are from lines that match but for Namespace, or Since.
	otherNamespace string
	earlier        time.Time
}

// Read searches one log, of any size.
func (s *Search) Read(source string, log io.Reader) error {
	s.note(func(c *clues) { c.logs++ })
	text, window := textfile.NewReader(log), make([]byte, reach+stride+reach)
	for held, from := 0, 0; ; held, from = copy(window, window[len(window)-2*reach:]), reach {
		n, err := fill(text, window[held:])
		if err == nil {
			s.scan(source, window, from, len(window)-reach)
			continue
		}
		s.scan(source, window[:held+n], from, held+n)
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	}
}

// fill is io.ReadFull, but tells a short log from a connection that was cut, whose error is io.ErrUnexpectedEOF.
func fill(text io.Reader, buffer []byte) (n int, err error) {
	for n < len(buffer) && err == nil {
		var more int
		more, err = text.Read(buffer[n:])
		n += more
	}
	return n, err
}

// scan decodes only the lines whose sought field begins in text[from:to] and has the sought value.
func (s *Search) scan(source string, text []byte, from, to int) {
	field, sought := s.sought(text)
	eachValue(text, from, to, field, func(value []byte, at int) {
		if !sought[string(value)] {
			return
		}
		start := max(0, at-reach)
		line, ok := lineAround(text[start:min(at+reach, len(text))], at-start)
		if ok && s.matches(&line) {
			s.add(Found{Line: line, Source: source})
		} else if s.Key != "" && (!ok || line.KeyDigest != string(value)) { // other kinds of line name servers and traces too
			s.note(func(c *clues) { c.unreadable = true })
		}
	})
	s.note(func(c *clues) {
		c.anyLine = c.anyLine || bytes.Contains(text, []byte("duration_ms"))
		c.dropped = c.dropped || bytes.Contains(text, []byte(logging.DroppedMessage))
		c.notText = c.notText || from == 0 && bytes.IndexByte(text, 0) >= 0
	})
}

// sought returns the field to look for, and its values. A key has another digest in each namespace that the text names.
func (s *Search) sought(text []byte) (field string, values map[string]bool) {
	switch {
	case s.Key == "" && s.TraceID != "":
		return "trace_id", map[string]bool{s.TraceID: true}
	case s.Key == "":
		return "server", map[string]bool{s.Server: true}
	}
	values = map[string]bool{keys.Digest("", s.Key).String(): true}
	seen := map[string]bool{}
	eachValue(text, 0, len(text), "namespace", func(namespace []byte, _ int) {
		if !seen[string(namespace)] {
			seen[string(namespace)], values[keys.Digest(string(namespace), s.Key).String()] = true, true
		}
	})
	return "key_digest", values
}

func (q Query) matches(line *allocationlog.Line) bool {
	return (q.Key == "" || line.KeyDigest == keys.Digest(line.Namespace, q.Key).String()) &&
		(q.Server == "" || line.Server == q.Server) && (q.TraceID == "" || line.TraceID == q.TraceID)
}

func (s *Search) note(change func(*clues)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.clues)
}

func (s *Search) add(f Found) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.Namespace != "" && f.Namespace != s.Namespace:
		s.clues.otherNamespace = f.Namespace
		return
	case f.Started.Before(s.Since):
		s.clues.earlier = f.Started
		return
	case s.found == nil:
		s.found = map[identity]Found{}
	}
	id := identity{f.Started.UnixNano(), f.DurationMS, f.KeyDigest, f.Server, f.Result}
	if _, twice := s.found[id]; !twice {
		s.found[id] = f
	}
	if len(s.found) == 2*MaxFound {
		s.keepLatest()
	}
}

// keepLatest cuts the lines to MaxFound, and returns them in the order that their requests began.
func (s *Search) keepLatest() (kept []Found) {
	ids := slices.SortedFunc(maps.Keys(s.found), func(a, b identity) int {
		return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.duration, b.duration), cmp.Compare(a.keyDigest, b.keyDigest))
	})
	for i, id := range ids {
		if i < len(ids)-MaxFound {
			delete(s.found, id)
			s.cut = true
		} else {
			kept = append(kept, s.found[id])
		}
	}
	return kept
}

// Report is what a search found.
type Report struct {
	Allocations []Found `json:"allocations"`
	// Truncated means that there are earlier ones, beyond MaxFound.
	Truncated bool `json:"truncated,omitempty"`
	// LinesDropped means that an allocator could not write all of its log.
	LinesDropped bool `json:"lines_dropped,omitempty"`
	// Unread says why each log that could not be read was not.
	Unread []string `json:"unread,omitempty"`
}

// Report returns what has been found, once every Read has returned.
func (s *Search) Report() Report {
	found := s.keepLatest()
	return Report{Allocations: found, Truncated: s.cut, LinesDropped: s.clues.dropped}
}
