// Package field names the part of a request that is wrong.
package field

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/billet-project/billet/internal/spelling"
)

// Path is a place in a request, such as gameServerSelectors[0].matchLabels["mode"]. The empty Path is the whole request.
type Path string

// Child is a field of the message at p.
func (p Path) Child(name string) Path {
	if p == "" {
		return Path(name)
	}
	return p + "." + Path(name)
}

// Index is an item of the list at p.
func (p Path) Index(i int) Path { return p + "[" + Path(strconv.Itoa(i)) + "]" }

// Key is an entry of the map at p.
func (p Path) Key(key string) Path { return p + "[" + Path(spelling.Quote(key)) + "]" }

// Errorf says what is wrong at p.
func (p Path) Errorf(format string, args ...any) error { return New(p, format, args...) }

// New is Errorf for callers that go on to change the error.
func New(at Path, format string, args ...any) *Error {
	return &Error{Path: at, Problem: fmt.Sprintf(format, args...), format: format}
}

// Error is a mistake in a request.
type Error struct {
	Path Path
	// Problem gives the cause and the cure.
	Problem string
	// Offset is how much of the JSON had been read, if the mistake was found while decoding it.
	Offset int64

	// format is the Problem without what was filled in.
	format string
}

func (e *Error) Error() string {
	if e.Path == "" {
		return "request: " + e.Problem
	}
	return string(e.Path) + ": " + e.Problem
}

var verbs = regexp.MustCompile(`%[-+#.\d\[\]]*[a-zA-Z]`)

// Outline is the error for readers who may not see the request. It names fields, even unknown ones, and leaves out values and map keys.
func (e *Error) Outline() string {
	outline := Error{Path: e.Path, Problem: verbs.ReplaceAllString(e.format, "…")}
	if before, _, keyed := strings.Cut(string(e.Path), `["`); keyed {
		outline.Path = Path(before + "[…]")
	}
	switch {
	case strings.HasPrefix(e.format, "unknown field "):
		outline.Problem = e.Problem
	case strings.Trim(outline.Problem, "…:; ") == "":
		outline.Problem = "is not valid"
	}
	return outline.Error()
}
