// Package field names the part of a request that is wrong.
package field

import (
	"fmt"
	"strconv"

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
func (p Path) Errorf(format string, args ...any) error {
	return &Error{Path: p, Problem: fmt.Sprintf(format, args...)}
}

// Error is a mistake in a request.
type Error struct {
	Path Path
	// Problem gives the cause and the cure.
	Problem string
	// Offset is how much of the JSON had been read, if the mistake was found while decoding it.
	Offset int64
}

func (e *Error) Error() string {
	if e.Path == "" {
		return "request: " + e.Problem
	}
	return string(e.Path) + ": " + e.Problem
}
